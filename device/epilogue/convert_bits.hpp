// Conversions of the narrow floating types by bit arithmetic, for machines that have no instruction for them.
#pragma once

#include "shared/base.hpp"

namespace einfuse::device::minifloat {

/// Codes are without the sign.
struct Format {
  int mantissa_bits;
  int bias;
  u32 largest_finite;
  u32 overflow;  ///< What values beyond the range become.
  bool has_infinity;
};

template <class T>
EF_DEVICE constexpr Format format_of() {
  if constexpr (kSame<T, f16>) {
    return {.mantissa_bits = 10, .bias = 15, .largest_finite = 0x7bff, .overflow = 0x7c00, .has_infinity = true};
  } else if constexpr (kSame<T, bf16>) {
    return {.mantissa_bits = 7, .bias = 127, .largest_finite = 0x7f7f, .overflow = 0x7f80, .has_infinity = true};
  } else if constexpr (kSame<T, e5m2>) {
    return {.mantissa_bits = 2, .bias = 15, .largest_finite = 0x7b, .overflow = 0x7b, .has_infinity = true};
  } else {
    static_assert(kSame<T, e4m3>);
    return {.mantissa_bits = 3, .bias = 7, .largest_finite = 0x7e, .overflow = 0x7e, .has_infinity = false};
  }
}

inline constexpr u32 kF32Infinity = 0x7f800000;
inline constexpr u32 kF32NaN = 0x7fc00000;

EF_DEVICE f32 power_of_two(int exponent) { return bit_cast<f32>(static_cast<u32>(127 + exponent) << 23); }

template <class To>
EF_DEVICE To encode(f32 x) {
  constexpr Format kFormat = format_of<To>();
  constexpr int kDropped = 23 - kFormat.mantissa_bits;
  constexpr u32 kRebias = static_cast<u32>(127 - kFormat.bias) << 23;
  constexpr u32 kSign = 1U << (8 * sizeof(To) - 1);

  const u32 magnitude = bit_cast<u32>(x) & 0x7fffffffU;
  const u32 to_nearest_even = (1U << (kDropped - 1)) - 1 + ((magnitude >> kDropped) & 1);
  u32 code = (magnitude - kRebias + to_nearest_even) >> kDropped;
  if constexpr (kRebias != 0) {
    // The last bit of this sum is the smallest subnormal, so the addition itself rounds.
    const f32 rounder = power_of_two(1 - kFormat.bias + kDropped);
    const u32 subnormal = bit_cast<u32>(bit_cast<f32>(magnitude) + rounder) - bit_cast<u32>(rounder);
    code = magnitude < kRebias + (1U << 23) ? subnormal : code;
  }
  code = code < kFormat.overflow ? code : kFormat.overflow;
  code = magnitude > kF32Infinity ? kSign - 1 : code;
  return To{static_cast<decltype(To::bits)>(code | ((bit_cast<u32>(x) >> (32 - 8 * sizeof(To))) & kSign))};
}

template <class From>
EF_DEVICE f32 decode(From x) {
  constexpr Format kFormat = format_of<From>();
  constexpr u32 kRebias = static_cast<u32>(127 - kFormat.bias) << 23;
  constexpr u32 kSign = 1U << (8 * sizeof(From) - 1);

  const u32 bits = x.bits;
  if constexpr (kRebias == 0) {
    return bit_cast<f32>(bits << 16);
  } else {
    const u32 code = bits & (kSign - 1);
    const f32 subnormal =
        static_cast<f32>(static_cast<i32>(code)) * power_of_two(1 - kFormat.bias - kFormat.mantissa_bits);
    u32 magnitude = (code << (23 - kFormat.mantissa_bits)) + kRebias;
    magnitude = code < (1U << kFormat.mantissa_bits) ? bit_cast<u32>(subnormal) : magnitude;
    magnitude = code > kFormat.largest_finite ? kF32NaN : magnitude;
    if constexpr (kFormat.has_infinity) magnitude = code == kFormat.largest_finite + 1 ? kF32Infinity : magnitude;
    return bit_cast<f32>(magnitude | ((bits & kSign) << (32 - 8 * sizeof(From))));
  }
}

}  // namespace einfuse::device::minifloat
