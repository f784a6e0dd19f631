// The instructions and library functions under the epilogue's arithmetic. No f32 function here branches or calls.
// The host's twin is src/cpu/twins/ptx/math.hpp.
#pragma once

#include "shared/base.hpp"

namespace einfuse::device::ptx {

EF_DEVICE f32 fma(f32 a, f32 b, f32 c) { return __fmaf_rn(a, b, c); }
EF_DEVICE f64 fma(f64 a, f64 b, f64 c) { return __fma_rn(a, b, c); }
/// A product that the compiler does not fuse into a following sum.
EF_DEVICE f64 rounded_product(f64 a, f64 b) { return __dmul_rn(a, b); }
/// The compiler would make two instructions of a product by a constant.
EF_DEVICE u64 wide_product(u32 a, u32 b) {
  u64 result;
  asm("mul.wide.u32 %0, %1, %2;" : "=l"(result) : "r"(a), "r"(b));
  return result;
}
EF_DEVICE f32 abs(f32 x) { return ::fabsf(x); }
EF_DEVICE f64 abs(f64 x) { return ::fabs(x); }
/// To the nearest integer, ties to even.
EF_DEVICE f32 round(f32 x) { return ::rintf(x); }
EF_DEVICE f64 round(f64 x) { return ::rint(x); }
EF_DEVICE f32 with_sign_of(f32 magnitude, f32 sign) { return ::copysignf(magnitude, sign); }
/// Clamps to [0, 1]; NaN becomes 0. It costs nothing after a sum or a product.
EF_DEVICE f32 saturate(f32 x) { return __saturatef(x); }

/// NaN if either argument is.
EF_DEVICE f32 maximum(f32 a, f32 b) {
  f32 result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

EF_DEVICE f32 minimum(f32 a, f32 b) {
  f32 result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

/// Within 2 ulps; a subnormal result becomes 0.
EF_DEVICE f32 exp2(f32 x) {
  f32 result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

/// Within 1 ulp; a subnormal argument or result may become 0.
EF_DEVICE f32 reciprocal(f32 x) {
  f32 result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

/// Within 2 ulps.
EF_DEVICE f32 rsqrt(f32 x) {
  f32 result;
  asm("rsqrt.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

/// Within 1 ulp, and exact where a normal quotient can be. The IEEE instruction would bring a call into the kernel.
EF_DEVICE f32 divide(f32 a, f32 b) {
  // The scale keeps the divisor and its reciprocal normal.
  const f32 scale = abs(b) > 0x1p126F ? 0.25F : (abs(b) < 0x1p-126F ? 0x1p24F : 1.0F);
  a *= scale;
  b *= scale;
  const f32 inverse = reciprocal(b);
  const f32 rough = a * inverse;
  const f32 refined = fma(fma(-rough, b, a), inverse, rough);
  // Refinement turns infinities into NaN and loses the sign of zero.
  return abs(refined) > 0 ? refined : rough;
}

/// Within 1 ulp, and exact for squares. The IEEE instruction would bring a call into the kernel.
EF_DEVICE f32 sqrt(f32 x) {
  const f32 inverse = rsqrt(x);
  const f32 rough = x * inverse;
  const f32 refined = fma(fma(-rough, rough, x), 0.5F * inverse, rough);
  return x == 0 || inverse == 0 ? x : refined;
}

EF_DEVICE f64 divide(f64 a, f64 b) { return a / b; }
EF_DEVICE f64 sqrt(f64 x) { return ::sqrt(x); }
EF_DEVICE f64 rsqrt(f64 x) { return ::rsqrt(x); }
EF_DEVICE f64 exp(f64 x) { return ::exp(x); }
EF_DEVICE f64 log(f64 x) { return ::log(x); }
EF_DEVICE f64 log1p(f64 x) { return ::log1p(x); }
EF_DEVICE f64 exp2(f64 x) { return ::exp2(x); }
EF_DEVICE f64 log2(f64 x) { return ::log2(x); }
EF_DEVICE f64 expm1(f64 x) { return ::expm1(x); }
EF_DEVICE f64 pow(f64 x, f64 y) { return ::pow(x, y); }
EF_DEVICE f64 tanh(f64 x) { return ::tanh(x); }
EF_DEVICE f64 erf(f64 x) { return ::erf(x); }
EF_DEVICE f64 erfc(f64 x) { return ::erfc(x); }
EF_DEVICE f64 sin(f64 x) { return ::sin(x); }
EF_DEVICE f64 cos(f64 x) { return ::cos(x); }

/// Whether from_f32, pair_from_f32 and to_f32 exist for a type.
template <class T>
inline constexpr bool kConverts = kSame<T, f16> || kSame<T, bf16> || kSame<T, i8> || kSame<T, u8> || kSame<T, i32> ||
                                  (__CUDA_ARCH__ >= 890 && (kSame<T, e4m3> || kSame<T, e5m2>));

/// Two values of a 16-bit or 8-bit floating type, the first in the low bits.
template <class To>
EF_DEVICE u32 pair_from_f32(f32 low, f32 high) {
  u32 wide = 0;
  u16 half = 0;
  if constexpr (kSame<To, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(wide) : "f"(high), "f"(low));
  } else if constexpr (kSame<To, bf16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(wide) : "f"(high), "f"(low));
  } else if constexpr (kSame<To, e4m3>) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(half) : "f"(high), "f"(low));
  } else {
    static_assert(kSame<To, e5m2>);
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(half) : "f"(high), "f"(low));
  }
  return wide | half;
}

/// Rounds to nearest even. Integers saturate, and NaN becomes 0.
template <class To>
EF_DEVICE To from_f32(f32 x) {
  if constexpr (kSame<To, i32>) {
    return __float2int_rn(x);
  } else if constexpr (kSame<To, i8>) {
    i32 result;
    asm("cvt.rni.sat.s8.f32 %0, %1;" : "=r"(result) : "f"(x));
    return static_cast<i8>(result);
  } else if constexpr (kSame<To, u8>) {
    u32 result;
    asm("cvt.rni.sat.u8.f32 %0, %1;" : "=r"(result) : "f"(x));
    return static_cast<u8>(result);
  } else {
    return To{static_cast<decltype(To::bits)>(pair_from_f32<To>(x, 0))};
  }
}

template <class From>
EF_DEVICE f32 to_f32(From x) {
  if constexpr (kSame<From, bf16>) {
    return bit_cast<f32>(static_cast<u32>(x.bits) << 16);
  } else if constexpr (kSame<From, e5m2>) {
    return to_f32(f16{static_cast<u16>(x.bits << 8)});
  } else if constexpr (kSame<From, e4m3>) {
    u32 halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(static_cast<u16>(x.bits)));
    return to_f32(f16{static_cast<u16>(halves)});
  } else {
    f32 result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x.bits));
    return result;
  }
}

}  // namespace einfuse::device::ptx
