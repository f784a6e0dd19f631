// The real functions in f32. None branches or calls: a call in a kernel serialises its tensor-core instructions, and
// a branch keeps the CPU's loops from vectorising. The constants come from scripts/fit_functions.py.
#pragma once

#include "ptx/math.hpp"
#include "shared/base.hpp"

namespace einfuse::device {
namespace series {

inline constexpr f32 kLog2E = 1.44269504F;
inline constexpr f32 kLn2 = 0.693147182F;
inline constexpr f32 kLn2Rest = -1.90465430e-9F;
inline constexpr u32 kSignBit = 0x80000000U;

/// The coefficients start at the lowest power.
template <class... Higher>
EF_DEVICE f32 polynomial([[maybe_unused]] f32 x, f32 lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return lowest;
  } else {
    return ptx::fma(polynomial(x, higher...), x, lowest);
  }
}

/// The coefficients give log2 of the normal distribution's tail. The last is negative, so large |x| needs no clamp.
template <class... Coefficients>
EF_DEVICE f32 normal_cdf(f32 x, Coefficients... coefficients) {
  const f32 tail = ptx::exp2(polynomial(ptx::abs(x), -1.0F, coefficients...));
  return x > 0 ? 1 - tail : tail;
}

EF_DEVICE f32 infinity() { return bit_cast<f32>(0x7f800000U); }
EF_DEVICE f32 not_a_number() { return bit_cast<f32>(0x7fc00000U); }

/// A positive, finite number as 2^exponent * (1 + rest), with |rest| at most 1/3.
struct Scaled {
  EF_DEVICE explicit Scaled(f32 x) {
    const bool subnormal = x < 0x1p-126F;
    const u32 bits = bit_cast<u32>(subnormal ? x * 0x1p23F : x);
    constexpr u32 kTwoThirds = 0x3f2aaaabU;
    const u32 exponent_field = (bits - kTwoThirds) & 0xff800000U;
    rest = bit_cast<f32>(bits - exponent_field) - 1;
    exponent = ptx::fma(static_cast<f32>(static_cast<i32>(exponent_field)), 0x1p-23F, subnormal ? -23.0F : 0.0F);
  }

  [[nodiscard]] EF_DEVICE f32 log_of_rest() const {
    const f32 curve = polynomial(rest, -0.5F, 0.33333224F, -0.24999689F, 0.20010033F, -0.16685474F, 0.14011076F,
                                 -0.121150166F, 0.13961747F, -0.13192125F);
    return ptx::fma(curve * rest, rest, rest);
  }

  /// Of the whole number, to 36 bits, by the series of 2 atanh(rest / (2 + rest)).
  [[nodiscard]] EF_DEVICE f64 precise_log2() const {
    const f64 rough = ptx::reciprocal(2 + rest);
    const f64 s = rest * rough * ptx::fma(-2.0 - rest, rough, 2.0);
    const f64 t = s * s;
    const f64 sum = 1 + t * (1.0 / 3 + t * (1.0 / 5 + t * (1.0 / 7 + t * (1.0 / 9 + t * (1.0 / 11 + t * (1.0 / 13))))));
    return exponent + 2 * 1.44269504088896340736 * s * sum;
  }

  f32 rest;
  f32 exponent;
};

/// `logarithm` is right only where x is positive and finite.
EF_DEVICE f32 logarithm_or_limit(f32 x, f32 logarithm) {
  const f32 outside = x == 0 ? -infinity() : not_a_number();
  const f32 inside = x < infinity() ? logarithm : x;
  return x > 0 ? inside : outside;
}

/// sin(|x| + quadrant * pi / 2).
EF_DEVICE f32 sine(f32 x, u32 quadrant) {
  // A large x is a multiple of a large power of two, so the leading bits of 2/pi give only whole turns. Without them,
  // two doubles reach far enough below the point.
  const f32 magnitude = ptx::abs(x);
  const auto by_size = [&](f64 small, f64 large, f64 larger, f64 largest) EF_LAMBDA {
    const f64 lower = magnitude < 0x1p55F ? small : large;
    const f64 upper = magnitude < 0x1p119F ? larger : largest;
    return magnitude < 0x1p87F ? lower : upper;
  };
  const f64 high = by_size(0x1.45f306dc9c883p-1, 0x1.27220a94fe13bp-31, 0x1.fc2757d1f534ep-64, 0x1.f534ddc0db629p-96);
  const f64 low =
      by_size(-0x1.6b01ec5417056p-55, -0x1.05c1596447e49p-85, -0x1.1f924eb53361ep-119, 0x1.664f10e4107f9p-150);
  const f64 wide = magnitude;
  const f64 product = ptx::rounded_product(wide, high);
  const f64 rest = ptx::fma(wide, low, ptx::fma(wide, high, -product));
  const f64 quarter_turns = ptx::fma(ptx::round(product * 0.25), -4.0, product) + rest;

  // Adding this rounds to an integer, which appears in the sum's low bits.
  constexpr f64 kRounder = 0x1.8p52;
  const f64 shifted = quarter_turns + kRounder;
  quadrant += static_cast<u32>(bit_cast<u64>(shifted));
  const auto angle = static_cast<f32>((quarter_turns - (shifted - kRounder)) * 1.57079632679489661923);

  const f32 square = angle * angle;
  const f32 odd = ptx::fma(polynomial(square, -0.16666655F, 0.008332188F, -0.00019517995F) * square, angle, angle);
  const f32 even = polynomial(square, 1.0F, -0.5F, 0.041666646F, -0.0013887301F, 2.4430661e-05F);
  return bit_cast<f32>(bit_cast<u32>((quadrant & 1) != 0 ? even : odd) ^ ((quadrant << 30) & kSignBit));
}

}  // namespace series

EF_DEVICE f32 divide(f32 x, f32 y) { return ptx::divide(x, y); }
EF_DEVICE f32 sqrt(f32 x) { return ptx::sqrt(x); }
EF_DEVICE f32 rsqrt(f32 x) { return ptx::rsqrt(x); }

EF_DEVICE f32 exp(f32 x) {
  // The clamp keeps the correction finite; the power is already 0 or infinite there.
  const f32 above = x < -100 ? -100.0F : x;
  const f32 bounded = above > 100 ? 100.0F : above;
  const f32 exponent = bounded * series::kLog2E;
  const f32 lost = ptx::fma(exponent, -series::kLn2Rest, ptx::fma(exponent, -series::kLn2, bounded));
  return ptx::exp2(exponent) * (1 + lost);
}

EF_DEVICE f32 exp2(f32 x) {
  const bool subnormal = x < -126;
  return ptx::exp2(subnormal ? x + 24 : x) * (subnormal ? 0x1p-24F : 1.0F);
}

EF_DEVICE f32 log(f32 x) {
  const series::Scaled scaled(x);
  return series::logarithm_or_limit(x, ptx::fma(scaled.exponent, series::kLn2, scaled.log_of_rest()));
}

EF_DEVICE f32 log2(f32 x) {
  const series::Scaled scaled(x);
  return series::logarithm_or_limit(x, ptx::fma(scaled.log_of_rest(), series::kLog2E, scaled.exponent));
}

/// log(u) / (u - 1) is smooth, so it forgives the rounding of u.
EF_DEVICE f32 log1p(f32 x) {
  const f32 u = 1 + x;
  const f32 result = log(u) * (u < 0x1p24F ? divide(x, u - 1) : 1.0F);
  return u == 1 ? x : result;
}

EF_DEVICE f32 expm1(f32 x) {
  // Taylor's series.
  const f32 curve = series::polynomial(x, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040,
                                       1.0F / 40320, 1.0F / 362880, 1.0F / 3628800);
  const f32 far = exp(x) - 1;
  return ptx::abs(x) < 0.75F ? ptx::with_sign_of(ptx::fma(curve * x, x, x), x) : far;
}

/// As in C, a finite negative x takes only whole exponents, and pow(1, y) and pow(x, 0) are 1 even for NaN.
EF_DEVICE f32 pow(f32 x, f32 y) {
  const f32 base = ptx::abs(x);
  const bool is_ordinary = base > 0 && base < series::infinity();
  const f32 limit = base == 0 ? -series::infinity() : base;
  const f64 exponent = y * (is_ordinary ? series::Scaled(base).precise_log2() : limit);
  // The power is already 0 or infinite at these bounds. Two factors reach it, and the subnormal numbers.
  const f64 above = exponent < -200 ? -200.0 : exponent;
  const f64 bounded = above > 200 ? 200.0 : above;
  const f64 whole = ptx::round(bounded);
  const f32 half = ptx::round(0.5F * static_cast<f32>(whole));
  const f32 magnitude =
      ptx::exp2(static_cast<f32>(bounded - whole)) * ptx::exp2(half) * ptx::exp2(static_cast<f32>(whole) - half);

  const bool is_whole = ptx::round(y) == y;
  const bool is_odd = is_whole && 2 * ptx::round(0.5F * y) != y;
  const f32 result = is_odd ? ptx::with_sign_of(magnitude, x) : magnitude;
  const f32 checked = x < 0 && is_ordinary && !is_whole ? series::not_a_number() : result;
  return y == 0 || x == 1 || (base == 1 && ptx::abs(y) == series::infinity()) ? 1.0F : checked;
}

EF_DEVICE f32 sin(f32 x) {
  return bit_cast<f32>(bit_cast<u32>(series::sine(x, 0)) ^ (bit_cast<u32>(x) & series::kSignBit));
}
EF_DEVICE f32 cos(f32 x) { return series::sine(x, 1); }

EF_DEVICE f32 erf(f32 x) {
  const f32 near = ptx::fma(series::polynomial(x * x, 0.12837917F, -0.3761263F, 0.11283618F, -0.026855126F,
                                               0.005190734F, -0.00080307614F, 7.920368e-05F),
                            x, x);
  const f32 bounded = ptx::abs(x) < 4 ? ptx::abs(x) : 4.0F;
  const f32 tail = ptx::exp2(series::polynomial(bounded, -0.00051030907F, -1.625975F, -0.9207652F, -0.14865123F,
                                                0.031458244F, -0.0042408993F, 0.0002677198F));
  const f32 far = ptx::with_sign_of(1 - tail, x);
  return ptx::abs(x) >= 1 ? far : near;
}

EF_DEVICE f32 tanh(f32 x) {
  const f32 magnitude = ptx::abs(x);
  const f32 square = x * x;
  const f32 curve = series::polynomial(square, -0.333333F, 0.13331936F, -0.053784598F, 0.020797668F, -0.005896135F);
  const f32 near = ptx::fma(curve * square, magnitude, magnitude);
  const f32 far = ptx::fma(ptx::reciprocal(1 + ptx::exp2(magnitude * (2 * series::kLog2E))), -2.0F, 1.0F);
  return ptx::with_sign_of(magnitude >= 0.6F ? far : near, x);
}

EF_DEVICE f32 sigmoid(f32 x) { return ptx::reciprocal(1 + exp(-x)); }
EF_DEVICE f32 silu(f32 x) { return x * sigmoid(x); }
EF_DEVICE f32 hardswish(f32 x) { return x * ptx::saturate((x + 3) * (1.0F / 6)); }

EF_DEVICE f32 softplus(f32 x) {
  const f32 small = exp(-ptx::abs(x));
  const f32 curve = series::polynomial(small, -0.4999994F, 0.33330756F, -0.2496128F, 0.19709702F, -0.15397435F,
                                       0.107525714F, -0.058380075F, 0.020586912F, -0.0034034045F);
  return (x > 0 ? x : 0.0F) + ptx::fma(curve * small, small, small);
}

EF_DEVICE f32 normal_cdf(f32 x) {
  return series::normal_cdf(x, -1.1511052F, -0.45920852F, -0.052495245F, 0.0070621124F, -0.00013595799F, -0.0001865781F,
                            3.946019e-05F, -2.8417107e-06F);
}
EF_DEVICE f32 gelu(f32 x) { return x * normal_cdf(x); }

/// x * sigmoid(2u), which equals x * (1 + tanh(u)) / 2 and neither cancels nor overflows into NaN.
EF_DEVICE f32 gelu_tanh(f32 x) {
  constexpr f64 kScale = -1.59576912160573071176 * 1.44269504088896340736;
  const f32 exponent = x * ptx::fma(x * x, static_cast<f32>(kScale * 0.044715), static_cast<f32>(kScale));
  return x * ptx::reciprocal(1 + ptx::exp2(exponent));
}

}  // namespace einfuse::device
