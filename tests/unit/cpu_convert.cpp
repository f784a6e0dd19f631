// Conversions, against tables of values that are built from each format's definition.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "epilogue/convert.hpp"

namespace einfuse::device {
namespace {

constexpr f32 kInfinity = std::numeric_limits<f32>::infinity();
constexpr f32 kNaN = std::numeric_limits<f32>::quiet_NaN();

template <class T, int MantissaBits, int Bias, u32 LargestCode>
struct Definition {
  using Type = T;
  static constexpr u32 kLargestCode = LargestCode;
  static constexpr u32 kSign = 1U << (8 * sizeof(T) - 1);
  static constexpr u32 kOverflowCode = sizeof(T) == 1 ? LargestCode : LargestCode + 1;

  static T from_code(u32 code) { return T{static_cast<decltype(T::bits)>(code)}; }
  static f64 value_of(u32 code) {
    const int exponent = static_cast<int>(code >> MantissaBits);
    const u32 mantissa = code % (1U << MantissaBits) + (exponent > 0 ? 1U << MantissaBits : 0);
    return std::ldexp(mantissa, std::max(exponent, 1) - Bias - MantissaBits);
  }
};

template <class>
class Minifloat : public testing::Test {};
using Definitions = testing::Types<Definition<f16, 10, 15, 0x7bff>, Definition<bf16, 7, 127, 0x7f7f>,
                                   Definition<e4m3, 3, 7, 0x7e>, Definition<e5m2, 2, 15, 0x7b>>;
TYPED_TEST_SUITE(Minifloat, Definitions);

TYPED_TEST(Minifloat, EveryCodeWidensToItsValueAndComesBack) {
  using T = typename TypeParam::Type;
  for (u32 code = 0; code < 2 * TypeParam::kSign; ++code) {
    const u32 magnitude = code % TypeParam::kSign;
    const f32 wide = convert<f32>(TypeParam::from_code(code));
    ASSERT_EQ(std::signbit(wide), code >= TypeParam::kSign) << code;
    if (magnitude <= TypeParam::kLargestCode) {
      ASSERT_EQ(std::abs(wide), TypeParam::value_of(magnitude)) << code;
      ASSERT_EQ(convert<T>(wide).bits, code);
    } else if (magnitude == TypeParam::kLargestCode + 1 && !kSame<T, e4m3>) {
      ASSERT_TRUE(std::isinf(wide)) << code;
    } else {
      ASSERT_TRUE(std::isnan(wide)) << code;
    }
  }
}

template <class Defined, class From>
void expect_ties_to_even() {
  using T = typename Defined::Type;
  for (u32 code = 0; code <= Defined::kLargestCode; ++code) {
    const auto tie = static_cast<From>((Defined::value_of(code) + Defined::value_of(code + 1)) / 2);
    const u32 next = std::min(code + 1, Defined::kOverflowCode);
    ASSERT_EQ(convert<T>(std::nextafter(tie, From{0})).bits, code);
    ASSERT_EQ(convert<T>(tie).bits, code % 2 == 0 ? code : next);
    ASSERT_EQ(convert<T>(-std::nextafter(tie, From{kInfinity})).bits, next + Defined::kSign);
  }
  EXPECT_EQ(convert<T>(std::numeric_limits<From>::max()).bits, Defined::kOverflowCode);
  EXPECT_EQ(convert<T>(From{-kInfinity}).bits, Defined::kOverflowCode + Defined::kSign);
  EXPECT_EQ(convert<T>(std::numeric_limits<From>::denorm_min()).bits, 0);
  EXPECT_TRUE(std::isnan(convert<f32>(convert<T>(From{kNaN}))));
}

TYPED_TEST(Minifloat, EveryTieRoundsOnceToEven) {
  expect_ties_to_even<TypeParam, f32>();
  expect_ties_to_even<TypeParam, f64>();
}

TEST(Convert, RoundsLargeIntegersOnce) {
  EXPECT_EQ(convert<f64>(convert<bf16>((1 << 30) + (1 << 22) + 1)), 0x1.02p30);
  EXPECT_EQ(convert<f64>(convert<bf16>((1LL << 62) + (1LL << 54))), 0x1p62);
  EXPECT_EQ(convert<f64>(convert<bf16>((1LL << 62) + (1LL << 54) + 1)), 0x1.02p62);
  EXPECT_EQ(convert<f64>(convert<bf16>(-(1LL << 62) - (1LL << 54) - 1)), -0x1.02p62);
  EXPECT_EQ(convert<f64>(convert<bf16>(-(1LL << 62) - 3 * (1LL << 54) + 1)), -0x1.02p62);
}

template <class From>
void expect_integers_to_round_and_saturate() {
  const From values[] = {2.5, 3.5, From(-2.7), 300, -300, kNaN, kInfinity, -kInfinity, 126.5};
  const int as_i8[] = {2, 4, -3, 127, -128, 0, 127, -128, 126};
  const int as_u8[] = {2, 4, 0, 255, 0, 0, 255, 0, 126};
  for (std::size_t i = 0; i < std::size(values); ++i) {
    EXPECT_EQ(convert<i8>(values[i]), as_i8[i]) << values[i];
    EXPECT_EQ(convert<u8>(values[i]), as_u8[i]) << values[i];
  }
  EXPECT_EQ(convert<i32>(From{0x1p31}), std::numeric_limits<i32>::max());
  EXPECT_EQ(convert<i32>(From{2147483520.0}), 2147483520);
  EXPECT_EQ(convert<i32>(From{-0x1p40}), std::numeric_limits<i32>::min());
  EXPECT_EQ(convert<i64>(From{0x1p63}), std::numeric_limits<i64>::max());
  EXPECT_EQ(convert<i64>(From{-kInfinity}), std::numeric_limits<i64>::min());
  EXPECT_EQ(convert<i64>(From{kNaN}), 0);
}

TEST(Convert, RoundsAndSaturatesToIntegers) {
  expect_integers_to_round_and_saturate<f32>();
  expect_integers_to_round_and_saturate<f64>();
  EXPECT_EQ(convert<i8>(u8{200}), 127);
  EXPECT_EQ(convert<u8>(i8{-1}), 0);
  EXPECT_EQ(convert<u8>(256), 255);
  EXPECT_EQ(convert<i32>(-(1LL << 40)), std::numeric_limits<i32>::min());
  EXPECT_EQ(convert<i64>(i8{-5}), -5);
}

TEST(Convert, TreatsBoolAsNotZero) {
  EXPECT_TRUE(convert<bool>(0.25F));
  EXPECT_TRUE(convert<bool>(kNaN));
  EXPECT_TRUE(convert<bool>(1LL << 40));
  EXPECT_FALSE(convert<bool>(f16{0x8000}));
  EXPECT_EQ(convert<f16>(true).bits, 0x3c00);
  EXPECT_EQ(convert<i8>(true), 1);
}

TEST(Convert, PacksAPairLowFirst) {
  EXPECT_EQ(convert_pair<f16>(1, -2), 0xc0003c00U);
  EXPECT_EQ(convert_pair<bf16>(1, -2), 0xc0003f80U);
  EXPECT_EQ(convert_pair<e4m3>(1, -2), 0xc038U);
}

}  // namespace
}  // namespace einfuse::device
