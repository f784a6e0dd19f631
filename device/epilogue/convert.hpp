// Conversions between all real element types. Each rounds once, to nearest even. Integers saturate and turn NaN into
// 0; FP8 saturates, infinities too, and keeps NaN; bool is "not zero".
#pragma once

#include "epilogue/convert_bits.hpp"
#include "ptx/math.hpp"
#include "shared/base.hpp"

namespace einfuse::device {

template <class T>
inline constexpr bool kIsInteger = kSame<T, i8> || kSame<T, u8> || kSame<T, i32> || kSame<T, i64>;
template <class T>
inline constexpr bool kIsMinifloat = kSame<T, f16> || kSame<T, bf16> || kSame<T, e4m3> || kSame<T, e5m2>;

namespace conversion {

template <class T>
inline constexpr T kLargest = kSame<T, u8> ? T(255) : static_cast<T>(~0ULL >> (65 - 8 * sizeof(T)));
template <class T>
inline constexpr T kSmallest = kSame<T, u8> ? T(0) : static_cast<T>(-kLargest<T> - 1);

/// An f32 that rounds to any narrower type as `x` itself does: an inexact value is truncated and made odd.
template <class From>
EF_DEVICE f32 round_to_odd(From x) {
  if constexpr (kSame<From, f64>) {
    const f32 nearest = static_cast<f32>(x);
    const f64 magnitude = ptx::abs(static_cast<f64>(nearest));
    const u32 above = magnitude > ptx::abs(x) ? 1 : 0;
    const u32 below = magnitude < ptx::abs(x) ? 1 : 0;
    return bit_cast<f32>((bit_cast<u32>(nearest) - above) | above | below);
  } else if constexpr (kSame<From, i64>) {
    constexpr i64 kExactLimit = 1LL << 53;
    constexpr i64 kLost = 0x7ff;
    const i64 sticky = (x | ((x & kLost) + kLost)) & ~kLost;
    return round_to_odd(static_cast<f64>(x > kExactLimit || x < -kExactLimit ? sticky : x));
  } else if constexpr (kSame<From, i32>) {
    return round_to_odd(static_cast<f64>(x));
  } else {
    return static_cast<f32>(x);
  }
}

template <class To, class From>
EF_DEVICE To real_to_integer(From x) {
  if constexpr (kSame<From, f32> && ptx::kConverts<To>) {
    return ptx::from_f32<To>(x);
  } else {
    // The largest integer may round up to one that To cannot hold, so it is selected and never converted.
    constexpr auto kLow = static_cast<From>(kSmallest<To>);
    constexpr auto kHigh = static_cast<From>(kLargest<To>);
    const From rounded = ptx::round(x);
    const From bounded = rounded < kLow ? kLow : rounded;
    const To inside = static_cast<To>(bounded < kHigh ? bounded : From{0});
    return bounded >= kHigh ? kLargest<To> : inside;
  }
}

template <class To, class From>
EF_DEVICE To integer_to_integer(From x) {
  if constexpr (sizeof(To) > sizeof(From)) {
    return static_cast<To>(x);
  } else {
    const auto wide = +x;
    const auto bounded = wide < kSmallest<To> ? kSmallest<To> : wide;
    return static_cast<To>(bounded > kLargest<To> ? kLargest<To> : bounded);
  }
}

}  // namespace conversion

template <class To, class From>
EF_DEVICE To convert(From from) {
  if constexpr (kSame<To, From>) {
    return from;
  } else if constexpr (kIsMinifloat<From> && ptx::kConverts<From>) {
    return convert<To>(ptx::to_f32(from));
  } else if constexpr (kIsMinifloat<From>) {
    return convert<To>(minifloat::decode(from));
  } else if constexpr (kIsMinifloat<To> && ptx::kConverts<To>) {
    return ptx::from_f32<To>(conversion::round_to_odd(from));
  } else if constexpr (kIsMinifloat<To>) {
    return minifloat::encode<To>(conversion::round_to_odd(from));
  } else if constexpr (kIsInteger<To> && kIsInteger<From>) {
    return conversion::integer_to_integer<To>(from);
  } else if constexpr (kIsInteger<To> && !kSame<From, bool>) {
    return conversion::real_to_integer<To>(from);
  } else {
    static_assert(kSame<To, f32> || kSame<To, f64> || kSame<To, bool> || kSame<From, bool>);
    return static_cast<To>(from);
  }
}

/// The value that `from` has once it is stored as a Storage.
template <class To, class Storage, class From>
EF_DEVICE To rounded(From from) {
  if constexpr (kSame<Storage, bf16> && kSame<From, f32> && ptx::kConverts<bf16>) {
    return convert<To>(bit_cast<f32>(ptx::pair_from_f32<bf16>(0, from)));
  } else {
    return convert<To>(convert<Storage>(from));
  }
}

/// Two values of f16, bf16 or an FP8 type side by side, the first in the lowest bits.
template <class To>
EF_DEVICE u32 convert_pair(f32 low, f32 high) {
  if constexpr (ptx::kConverts<To>) {
    return ptx::pair_from_f32<To>(low, high);
  } else {
    return convert<To>(low).bits | (static_cast<u32>(convert<To>(high).bits) << (8 * sizeof(To)));
  }
}

}  // namespace einfuse::device
