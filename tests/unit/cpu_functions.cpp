// The error bounds of docs/numerics.md, and each function's special values.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "epilogue/functions.hpp"

namespace {

namespace device = einfuse::device;
using Exact = long double;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

Exact exact_sigmoid(Exact x) { return 1 / (1 + std::exp(-x)); }
Exact exact_silu(Exact x) { return x * exact_sigmoid(x); }
Exact exact_gelu(Exact x) { return x * std::erfc(-x / std::sqrt(2.0L)) / 2; }
Exact exact_gelu_tanh(Exact x) {
  return x * (1 + std::tanh(std::sqrt(2 / std::acos(-1.0L)) * (x + 0.044715L * x * x * x))) / 2;
}
Exact exact_hardswish(Exact x) { return x * std::clamp(x + 3, 0.0L, 6.0L) / 6; }
Exact exact_softplus(Exact x) { return x > 100 ? x : std::log1p(std::exp(x)); }
Exact exact_rsqrt(Exact x) { return 1 / std::sqrt(x); }
Exact exact_sqrt(Exact x) { return std::sqrt(x); }
Exact exact_exp(Exact x) { return std::exp(x); }
Exact exact_log(Exact x) { return std::log(x); }
Exact exact_exp2(Exact x) { return std::exp2(x); }
Exact exact_log2(Exact x) { return std::log2(x); }
Exact exact_expm1(Exact x) { return std::expm1(x); }
Exact exact_log1p(Exact x) { return std::log1p(x); }
Exact exact_sin(Exact x) { return std::sin(x); }
Exact exact_cos(Exact x) { return std::cos(x); }
Exact exact_erf(Exact x) { return std::erf(x); }
Exact exact_tanh(Exact x) { return std::tanh(x); }

struct Bound {
  const char* name;
  float (*single)(float);
  double (*wide)(double);
  Exact (*exact)(Exact);
  double ulps;
  double absolute = 0;  ///< Allowed besides the ulps.
  bool scales = false;  ///< Whether `absolute` is a multiple of |x|.
};

// Below this, exp2 and the reciprocal give 0.
constexpr double kFlushed = 0x1.01p-126;

const Bound kBounds[] = {
    {"exp", device::exp, device::exp, exact_exp, 3, kFlushed},
    {"log", device::log, device::log, exact_log, 1},
    {"exp2", device::exp2, device::exp2, exact_exp2, 2},
    {"log2", device::log2, device::log2, exact_log2, 2},
    {"expm1", device::expm1, device::expm1, exact_expm1, 5},
    {"log1p", device::log1p, device::log1p, exact_log1p, 4},
    {"sqrt", device::sqrt, device::sqrt, exact_sqrt, 0.5},
    {"rsqrt", device::rsqrt, device::rsqrt, exact_rsqrt, 1.5},
    {"sin", device::sin, device::sin, exact_sin, 2, 0x1p-47},
    {"cos", device::cos, device::cos, exact_cos, 2, 0x1p-47},
    {"erf", device::erf, device::erf, exact_erf, 1.5},
    {"tanh", device::tanh, device::tanh, exact_tanh, 2},
    {"sigmoid", device::sigmoid, device::sigmoid, exact_sigmoid, 4, kFlushed},
    {"silu", device::silu, device::silu, exact_silu, 5, kFlushed, true},
    {"softplus", device::softplus, device::softplus, exact_softplus, 4, kFlushed},
    {"hardswish", device::hardswish, device::hardswish, exact_hardswish, 3},
    {"gelu", device::gelu, device::gelu, exact_gelu, 2, 0x1p-24, true},
    {"gelu_tanh", device::gelu_tanh, device::gelu_tanh, exact_gelu_tanh, 3, 0x1p-24, true},
    {"narrow_exp", device::narrow::exp, device::narrow::exp, exact_exp, 128, kFlushed},
    {"narrow_sigmoid", device::narrow::sigmoid, device::narrow::sigmoid, exact_sigmoid, 128, kFlushed},
    {"narrow_silu", device::narrow::silu, device::narrow::silu, exact_silu, 128, kFlushed, true},
    {"narrow_hardswish", device::narrow::hardswish, device::narrow::hardswish, exact_hardswish, 2, 0x1p-25, true},
    {"narrow_gelu", device::narrow::gelu, device::narrow::gelu, exact_gelu, 320, 0x1p-23, true},
};

/// Numbers of every exponent, a fine grid where activations bend, and the special values.
const std::vector<float>& arguments() {
  static const std::vector<float> values = [] {
    std::vector<float> list{0.0F, kInfinity, kNaN, std::numeric_limits<float>::max(), 1.0F, 3.0F, 13.24F, 40.0F};
    for (std::uint32_t bits = 1; bits < 0x7f800000U; bits += 65521) list.push_back(std::bit_cast<float>(bits));
    for (int step = 0; step < 32768; ++step) list.push_back(static_cast<float>(step) * 0.00025F);
    for (int turn = 1; turn < 1000; ++turn) list.push_back(static_cast<float>(turn * std::acos(0.0L)));
    for (std::size_t i = list.size(); i-- > 0;) list.push_back(-list[i]);
    return list;
  }();
  return values;
}

template <class Real>
Exact ulp_of(Exact value) {
  using Limits = std::numeric_limits<Real>;
  return std::ldexp(1.0L, std::max(std::ilogb(value), Limits::min_exponent - 1) - (Limits::digits - 1));
}

/// The error in ulps beyond `allowed`; infinite where a special value is wrong.
template <class Real>
Exact ulps_between(Real got, Exact exact, Exact allowed) {
  const auto nearest = static_cast<Real>(exact);
  if (std::isnan(nearest)) return std::isnan(got) ? 0 : kInfinity;
  if (got == nearest) return 0;
  if (!std::isfinite(got) || !std::isfinite(nearest)) return kInfinity;
  return (std::abs(got - exact) - allowed) / ulp_of<Real>(exact);
}

class Function : public testing::TestWithParam<Bound> {};

TEST_P(Function, StaysWithinItsBoundInF32) {
  const Bound& bound = GetParam();
  Exact worst = 0;
  float worst_at = 0;
  for (const float x : arguments()) {
    const Exact allowed = bound.absolute * (bound.scales ? std::abs(x) : 1);
    const Exact error = ulps_between(bound.single(x), bound.exact(x), allowed);
    if (error > worst) {
      worst = error;
      worst_at = x;
    }
  }
  EXPECT_LE(worst, bound.ulps) << "at " << worst_at;
}

TEST_P(Function, StaysWithinItsBoundInF64) {
  const Bound& bound = GetParam();
  for (std::size_t i = 0; i < arguments().size(); i += i < 8 ? 1 : 7) {
    const double x = arguments()[i] * (1 + 0x1p-30);
    const Exact allowed = bound.scales ? 0x1p-53 * std::abs(x) : 0x1p-1022;
    ASSERT_LE(ulps_between(bound.wide(x), bound.exact(x), allowed), 4) << "at " << x;
  }
}

INSTANTIATE_TEST_SUITE_P(, Function, testing::ValuesIn(kBounds), [](const auto& info) { return info.param.name; });

TEST(Functions, RaiseToAPowerAsCDoes) {
  for (const float y :
       {0.0F, 0.5F, 1.0F, 2.0F, 3.0F, 0.01F, 7.3F, 55.0F, 1001.0F, 8388609.0F, 1e10F, kInfinity, kNaN}) {
    for (const float x : arguments()) {
      for (const float signed_y : {y, -y}) {
        const float power = device::pow(x, signed_y);
        const auto exact = static_cast<Exact>(std::pow(static_cast<double>(x), static_cast<double>(signed_y)));
        ASSERT_LE(ulps_between(power, exact, 0), 2) << x << " to " << signed_y;
        ASSERT_TRUE(std::isnan(power) || std::signbit(power) == std::signbit(exact)) << x << " to " << signed_y;
      }
    }
  }
}

TEST(Functions, AreExactAtPowersOfTwo) {
  for (int exponent = -149; exponent < 128; ++exponent) {
    const float power = std::ldexp(1.0F, exponent);
    EXPECT_EQ(device::exp2(static_cast<float>(exponent)), power);
    EXPECT_EQ(device::pow(2.0F, static_cast<float>(exponent)), power);
    EXPECT_EQ(device::log2(power), exponent);
  }
}

TEST(Functions, TellTheTwoGelusApart) {
  EXPECT_NEAR(device::gelu(-2.7F), -0.0093608, 1e-7);
  EXPECT_NEAR(device::gelu_tanh(-2.7F), -0.0088876, 1e-7);
  EXPECT_EQ(device::gelu(32.0F), 32);
  EXPECT_EQ(device::gelu_tanh(40.0F), 40);
}

TEST(Functions, AreExactWhereUsersCompareForEquality) {
  EXPECT_EQ(device::exp(0.0F), 1);
  EXPECT_EQ(device::exp(-kInfinity), 0);
  EXPECT_EQ(device::log(1.0F), 0);
  EXPECT_EQ(device::cos(0.0F), 1);
  EXPECT_EQ(device::sigmoid(0.0F), 0.5F);
  EXPECT_EQ(device::erf(-kInfinity), -1);
  EXPECT_EQ(device::tanh(kInfinity), 1);
  EXPECT_EQ(device::hardswish(-3.0F), 0);
  EXPECT_EQ(device::hardswish(3.0F), 3);
  EXPECT_TRUE(std::signbit(device::sin(-0.0F)));
  EXPECT_TRUE(std::signbit(device::tanh(-0.0F)));
  EXPECT_EQ(device::round(2.5F), 2);
  EXPECT_EQ(device::round(-3.5), -4);
}

template <class Real>
void expect_nan_to_propagate() {
  const Real nan = kNaN;
  EXPECT_TRUE(std::isnan(device::relu(nan)));
  for (const Real other : {Real{-kInfinity}, Real{1}, Real{kInfinity}}) {
    EXPECT_TRUE(std::isnan(device::maximum(nan, other)));
    EXPECT_TRUE(std::isnan(device::maximum(other, nan)));
    EXPECT_TRUE(std::isnan(device::minimum(nan, other)));
    EXPECT_TRUE(std::isnan(device::minimum(other, nan)));
  }
}

TEST(Functions, PropagateNaN) {
  expect_nan_to_propagate<float>();
  expect_nan_to_propagate<double>();
}

TEST(Functions, WrapIntegers) {
  using Limits = std::numeric_limits<device::i64>;
  EXPECT_EQ(device::add(Limits::max(), 1LL), Limits::min());
  EXPECT_EQ(device::subtract(Limits::min(), 1LL), Limits::max());
  EXPECT_EQ(device::negate(Limits::min()), Limits::min());
  EXPECT_EQ(device::multiply(65536, 65537), 65536);
  EXPECT_EQ(device::abs(-7), 7);
  EXPECT_EQ(device::relu(-7), 0);
}

}  // namespace
