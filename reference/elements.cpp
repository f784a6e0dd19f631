#include "reference/elements.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

namespace einfuse::reference {
namespace {

using enum DType;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Format {
  int bytes = 0;
  int fraction_bits = 0;  ///< 0 for integers.
  int bias = 0;
  double lowest = 0;
  double highest = 0;
};

/// In the order of DType, without the complex types.
constexpr std::array<Format, 11> kFormats{{
    {.bytes = 1, .lowest = 0, .highest = 1},
    {.bytes = 1, .lowest = -128, .highest = 127},
    {.bytes = 1, .lowest = 0, .highest = 255},
    {.bytes = 4, .lowest = -0x1p31, .highest = 0x1p31 - 1},
    {.bytes = 8, .lowest = -0x1p63, .highest = 0x1.fffffffffffffp62},
    {.bytes = 1, .fraction_bits = 3, .bias = 7, .highest = 448},
    {.bytes = 1, .fraction_bits = 2, .bias = 15, .highest = 57344},
    {.bytes = 2, .fraction_bits = 10, .bias = 15, .highest = 65504},
    {.bytes = 2, .fraction_bits = 7, .bias = 127, .highest = 0x1.fep127},
    {.bytes = 4, .fraction_bits = 23, .bias = 127, .highest = 0x1.fffffep127},
    {.bytes = 8, .fraction_bits = 52, .bias = 1023, .highest = std::numeric_limits<double>::max()},
}};

const Format& format_of(DType type) { return kFormats.at(static_cast<std::size_t>(part_of(type))); }

/// The exponent of a finite number's leading bit; subnormal numbers share that of the smallest normal one.
int exponent_of(const Format& format, double value) {
  return std::max(static_cast<int>(std::bit_cast<std::uint64_t>(std::abs(value)) >> 52) - 1023, 1 - format.bias);
}

double power_of_two(int exponent) { return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52); }

unsigned sign_bit(const Format& format) { return 1U << (8 * format.bytes - 1); }
unsigned infinity_bits(const Format& format) { return (2U * format.bias + 1) << format.fraction_bits; }

unsigned narrow_bits(const Format& format, double rounded) {
  if (std::isnan(rounded)) return sign_bit(format) - 1;
  const unsigned sign = std::signbit(rounded) ? sign_bit(format) : 0;
  if (std::isinf(rounded)) return sign | infinity_bits(format);
  const int exponent = exponent_of(format, rounded);
  // A normal number's leading bit carries into the exponent field.
  const auto significand = static_cast<unsigned>(std::abs(rounded) * power_of_two(format.fraction_bits - exponent));
  return sign | ((static_cast<unsigned>(exponent + format.bias - 1) << format.fraction_bits) + significand);
}

double narrow_value(DType type, unsigned bits) {
  const Format& format = format_of(type);
  const unsigned magnitude = bits & (sign_bit(format) - 1);
  const int field = std::max(static_cast<int>(magnitude >> format.fraction_bits), 1);
  const unsigned significand = magnitude - (static_cast<unsigned>(field - 1) << format.fraction_bits);
  double value = significand * power_of_two(field - format.bias - format.fraction_bits);
  if (value > format.highest) value = magnitude == infinity_bits(format) ? kInfinity : std::nan("");
  return magnitude == bits ? value : -value;
}

template <class Stored, class Value>
void put(Value value, std::byte* element) {
  const auto stored = static_cast<Stored>(value);
  std::memcpy(element, &stored, sizeof stored);
}

template <class Stored>
Stored get(const std::byte* element) {
  Stored stored{};
  std::memcpy(&stored, element, sizeof stored);
  return stored;
}

}  // namespace

int bytes_of(DType type) { return format_of(type).bytes * (is_complex(type) ? 2 : 1); }
bool is_integer(DType type) { return format_of(type).fraction_bits == 0; }
bool is_complex(DType type) { return type == kC64 || type == kC128; }
bool is_fp8(DType type) { return type == kE4M3 || type == kE5M2; }

DType part_of(DType type) {
  if (!is_complex(type)) return type;
  return type == kC64 ? kF32 : kF64;
}

double unit_roundoff(DType type) { return is_integer(type) ? 0 : std::ldexp(0.5, -format_of(type).fraction_bits); }

double smallest_step(DType type) {
  const Format& format = format_of(type);
  return is_integer(type) ? 1 : std::ldexp(1.0, 1 - format.bias - format.fraction_bits);
}

double round_to(DType type, double value) {
  const Format& format = format_of(type);
  if (type == kBool) return value != 0 ? 1 : 0;
  if (is_integer(type)) return std::isnan(value) ? 0 : std::clamp(std::rint(value), format.lowest, format.highest);
  if (format.bytes == 8 || std::isnan(value)) return value;
  if (std::isfinite(value)) {
    const int step = exponent_of(format, value) - format.fraction_bits;
    value = std::rint(value * power_of_two(-step)) * power_of_two(step);
  }
  if (std::abs(value) <= format.highest) return value;
  return std::copysign(is_fp8(type) ? format.highest : kInfinity, value);
}

void encode(DType type, double value, std::byte* element) {
  const double rounded = round_to(type, value);
  switch (type) {
    case kBool:
    case kU8:
      return put<std::uint8_t>(rounded, element);
    case kI8:
      return put<std::int8_t>(rounded, element);
    case kI32:
      return put<std::int32_t>(rounded, element);
    case kI64:
      return put<std::int64_t>(rounded, element);
    case kE4M3:
    case kE5M2:
      return put<std::uint8_t>(narrow_bits(format_of(type), rounded), element);
    case kF16:
    case kBF16:
      return put<std::uint16_t>(narrow_bits(format_of(type), rounded), element);
    case kF32:
      return put<float>(rounded, element);
    default:
      return put<double>(rounded, element);
  }
}

double decode(DType type, const std::byte* element) {
  switch (type) {
    case kBool:
    case kU8:
      return get<std::uint8_t>(element);
    case kI8:
      return get<std::int8_t>(element);
    case kI32:
      return get<std::int32_t>(element);
    case kI64:
      return static_cast<double>(get<std::int64_t>(element));
    case kE4M3:
    case kE5M2:
      return narrow_value(type, get<std::uint8_t>(element));
    case kF16:
    case kBF16:
      return narrow_value(type, get<std::uint16_t>(element));
    case kF32:
      return get<float>(element);
    default:
      return get<double>(element);
  }
}

}  // namespace einfuse::reference
