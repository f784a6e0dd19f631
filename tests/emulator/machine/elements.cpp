#include "machine/elements.hpp"

#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "machine/fault.hpp"

namespace einfuse::emulator {
namespace {

constexpr u32 kTf32Bits = 0xFFFFE000;

/// The value of every bit pattern. A type without infinities keeps only its largest pattern for NaN.
std::vector<f32> float_table(int exponent_bits, int mantissa_bits, bool infinities) {
  const int top = (1 << exponent_bits) - 1;
  const int unit = 1 << mantissa_bits;
  const int patterns = (top + 1) * unit;
  std::vector<f32> table(std::size_t{2} * patterns);
  for (int bits = 0; bits < patterns; ++bits) {
    const int exponent = bits / unit;
    const int significand = bits % unit + (exponent > 0 ? unit : 0);
    f32 value = std::ldexp(static_cast<f32>(significand), std::max(exponent, 1) - top / 2 - mantissa_bits);
    if (infinities ? exponent == top : bits == patterns - 1) {
      value = significand == unit ? std::numeric_limits<f32>::infinity() : std::numeric_limits<f32>::quiet_NaN();
    }
    table[bits] = value;
    table[patterns + bits] = -value;
  }
  return table;
}

template <class Bits, class Convert>
void decode_as(const void* elements, int bytes, f32* values, int stride, Convert convert) {
  for (int byte = 0; byte < bytes; byte += sizeof(Bits), values += stride) {
    Bits bits{};
    std::memcpy(&bits, static_cast<const u8*>(elements) + byte, sizeof(bits));
    *values = convert(bits);
  }
}

const std::vector<f32> kF16Values = float_table(5, 10, true);
const std::vector<f32> kE4m3Values = float_table(4, 3, false);
const std::vector<f32> kE5m2Values = float_table(5, 2, true);

}  // namespace

int size_of(Element type) { return std::array{2, 2, 4, 1, 1, 1, 1}[static_cast<int>(type)]; }

std::string_view name_of(Element type) {
  return std::array{"f16", "bf16", "tf32", "e4m3", "e5m2", "s8", "u8"}[static_cast<int>(type)];
}

void require_pair(Element a, Element b) {
  if (a == b || (size_of(a) == 1 && size_of(b) == 1 && is_integer(a) == is_integer(b))) return;
  fail("no instruction multiplies ", name_of(a), " by ", name_of(b));
}

void decode(Element type, const void* elements, int bytes, f32* values, int stride) {
  using device::bit_cast;
  switch (type) {
    case Element::kF16:
      return decode_as<u16>(elements, bytes, values, stride, [](u16 bits) { return kF16Values[bits]; });
    case Element::kBf16:
      return decode_as<u16>(elements, bytes, values, stride, [](u32 bits) { return bit_cast<f32>(bits << 16); });
    case Element::kTf32:
      return decode_as<u32>(elements, bytes, values, stride, [](u32 bits) { return bit_cast<f32>(bits & kTf32Bits); });
    case Element::kE4m3:
      return decode_as<u8>(elements, bytes, values, stride, [](u8 bits) { return kE4m3Values[bits]; });
    case Element::kE5m2:
      return decode_as<u8>(elements, bytes, values, stride, [](u8 bits) { return kE5m2Values[bits]; });
    case Element::kI8:
      return decode_as<device::i8>(elements, bytes, values, stride, [](f32 value) { return value; });
    case Element::kU8:
      return decode_as<u8>(elements, bytes, values, stride, [](f32 value) { return value; });
  }
}

u32 instructions::round_to_tf32(u32 bits) {
  if (std::isnan(device::bit_cast<f32>(bits))) return 0x7FFFFFFF & kTf32Bits;
  return (bits + 0xFFF + (bits >> 13 & 1)) & kTf32Bits;
}

}  // namespace einfuse::emulator
