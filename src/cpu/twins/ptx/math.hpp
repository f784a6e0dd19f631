// The host's twin of device/ptx/math.hpp, which documents each function. Loops over the f32 functions vectorise.
#pragma once

#include "shared/base.hpp"

namespace einfuse::device::ptx {

inline f32 fma(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }
inline f64 fma(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }
inline f64 rounded_product(f64 a, f64 b) { return fma(a, b, 0.0); }
inline u64 wide_product(u32 a, u32 b) { return u64{a} * b; }
inline f32 abs(f32 x) { return __builtin_fabsf(x); }
inline f64 abs(f64 x) { return __builtin_fabs(x); }
inline f32 round(f32 x) { return __builtin_rintf(x); }
inline f64 round(f64 x) { return __builtin_rint(x); }
inline f32 with_sign_of(f32 magnitude, f32 sign) { return __builtin_copysignf(magnitude, sign); }

inline f32 saturate(f32 x) {
  const f32 positive = x > 0 ? x : 0.0F;
  return positive < 1 ? positive : 1.0F;
}

inline f32 maximum(f32 a, f32 b) {
  const f32 larger = b > a ? b : a;
  return __builtin_isnan(b) != 0 ? b : larger;
}

inline f32 minimum(f32 a, f32 b) {
  const f32 smaller = b < a ? b : a;
  return __builtin_isnan(b) != 0 ? b : smaller;
}

inline f32 exp2(f32 x) {
  // Adding this rounds to an integer, which appears in the sum's low bits.
  constexpr f32 kRounder = 0x1.8p23F;
  // Arguments outside the range take no part, since subnormal arithmetic is slow.
  const bool vanishes = x < -126;
  const f32 capped = x > 128 ? 128.0F : x;
  const f32 bounded = vanishes ? 0.0F : capped;
  const f32 shifted = bounded + kRounder;
  const f32 fraction = bounded - (shifted - kRounder);
  f32 power = fma(0.00015326463F, fraction, 0.0013390806F);
  power = fma(power, fraction, 0.009618506F);
  power = fma(power, fraction, 0.0555036F);
  power = fma(power, fraction, 0.24022648F);
  power = fma(power, fraction, 0.6931472F);
  power = fma(power, fraction, 1.0F);
  const f32 scaled = bit_cast<f32>(bit_cast<u32>(power) + (bit_cast<u32>(shifted) << 23));
  const f32 result = vanishes ? 0.0F : scaled;
  return __builtin_isnan(x) != 0 ? x : result;
}

inline f32 reciprocal(f32 x) { return 1 / x; }
inline f32 divide(f32 a, f32 b) { return a / b; }
inline f32 sqrt(f32 x) { return __builtin_sqrtf(x); }
inline f32 rsqrt(f32 x) { return 1 / sqrt(x); }

inline f64 divide(f64 a, f64 b) { return a / b; }
inline f64 sqrt(f64 x) { return __builtin_sqrt(x); }
inline f64 rsqrt(f64 x) { return 1 / sqrt(x); }
inline f64 log(f64 x) { return __builtin_log(x); }
inline f64 log1p(f64 x) { return __builtin_log1p(x); }
inline f64 exp2(f64 x) { return __builtin_exp2(x); }
inline f64 log2(f64 x) { return __builtin_log2(x); }
inline f64 expm1(f64 x) { return __builtin_expm1(x); }
inline f64 pow(f64 x, f64 y) { return __builtin_pow(x, y); }
inline f64 tanh(f64 x) { return __builtin_tanh(x); }
inline f64 erf(f64 x) { return __builtin_erf(x); }
inline f64 erfc(f64 x) { return __builtin_erfc(x); }
inline f64 sin(f64 x) { return __builtin_sin(x); }
inline f64 cos(f64 x) { return __builtin_cos(x); }

/// The library's exp would not vectorise, and softmax spends its time here.
inline f64 exp(f64 x) {
  constexpr f64 kRounder = 0x1.8p52;
  const bool vanishes = x < -746;
  const f64 capped = x > 710 ? 710.0 : x;
  const f64 bounded = vanishes ? 0.0 : capped;
  const f64 exponent = round(bounded * 1.44269504088896340736);
  const f64 rest = fma(exponent, -0x1.abc9e3b39803fp-56, fma(exponent, -0x1.62e42fefa39efp-1, bounded));
  // Taylor's series, from 1/13! down.
  f64 factorial = 6227020800;
  f64 power = 1 / factorial;
#pragma GCC unroll 13
  for (int order = 13; order > 0; --order) {
    factorial /= order;
    power = fma(power, rest, 1 / factorial);
  }
  // Two factors reach the subnormal numbers and infinity.
  const auto two_to = [](f64 whole) { return bit_cast<f64>(bit_cast<u64>(whole + (kRounder + 1023)) << 52); };
  const f64 half = round(exponent / 2);
  const f64 result = power * two_to(half) * two_to(exponent - half);
  return vanishes ? 0.0 : result;
}

// The host converts every type by bit arithmetic, so nothing calls these.
template <class T>
inline constexpr bool kConverts = false;
template <class To>
u32 pair_from_f32(f32 low, f32 high) = delete;
template <class To>
To from_f32(f32 x) = delete;
template <class From>
f32 to_f32(From x) = delete;

}  // namespace einfuse::device::ptx
