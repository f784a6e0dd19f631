// The one definition of each pointwise operation, for the CPU and the GPU. docs/numerics.md gives the error bounds.
#pragma once

#include "epilogue/codes.hpp"
#include "epilogue/functions_f32.hpp"
#include "epilogue/random.hpp"
#include "ptx/math.hpp"
#include "shared/base.hpp"

namespace einfuse::device {

/// The same value in a type whose arithmetic wraps.
template <class T>
EF_DEVICE auto wrapping(T x) {
  if constexpr (kSame<T, i32>) {
    return static_cast<u32>(x);
  } else if constexpr (kSame<T, i64>) {
    return static_cast<u64>(x);
  } else {
    return x;
  }
}

// clang-format off
template <class T> EF_DEVICE T add(T x, T y) { return static_cast<T>(wrapping(x) + wrapping(y)); }
template <class T> EF_DEVICE T subtract(T x, T y) { return static_cast<T>(wrapping(x) - wrapping(y)); }
template <class T> EF_DEVICE T multiply(T x, T y) { return static_cast<T>(wrapping(x) * wrapping(y)); }
template <class T> EF_DEVICE T negate(T x) { return static_cast<T>(-wrapping(x)); }
template <class T> EF_DEVICE bool less(T x, T y) { return x < y; }
template <class T> EF_DEVICE bool less_equal(T x, T y) { return x <= y; }
template <class T> EF_DEVICE bool equal(T x, T y) { return x == y; }
template <class T> EF_DEVICE bool not_equal(T x, T y) { return x != y; }
template <class T> EF_DEVICE T where(bool condition, T x, T y) { return condition ? x : y; }
// clang-format on

EF_DEVICE bool logical_and(bool x, bool y) { return x && y; }
EF_DEVICE bool logical_or(bool x, bool y) { return x || y; }
EF_DEVICE bool logical_not(bool x) { return !x; }

template <class T>
EF_DEVICE T minimum(T x, T y) {
  if constexpr (kSame<T, f32>) {
    return ptx::minimum(x, y);
  } else {
    const T smaller = y < x ? y : x;
    return equal(y, y) ? smaller : y;
  }
}

template <class T>
EF_DEVICE T maximum(T x, T y) {
  if constexpr (kSame<T, f32>) {
    return ptx::maximum(x, y);
  } else {
    const T larger = y > x ? y : x;
    return equal(y, y) ? larger : y;
  }
}

template <class T>
EF_DEVICE T abs(T x) {
  if constexpr (kSame<T, f32> || kSame<T, f64>) {
    return ptx::abs(x);
  } else {
    return x < T{0} ? negate(x) : x;
  }
}

template <class T>
EF_DEVICE T round(T x) {
  if constexpr (kSame<T, f32> || kSame<T, f64>) {
    return ptx::round(x);
  } else {
    return x;
  }
}

template <class T>
EF_DEVICE T relu(T x) {
  return maximum(x, T{0});
}

EF_DEVICE f64 divide(f64 x, f64 y) { return ptx::divide(x, y); }
EF_DEVICE f64 sqrt(f64 x) { return ptx::sqrt(x); }
EF_DEVICE f64 rsqrt(f64 x) { return ptx::rsqrt(x); }
EF_DEVICE f64 exp(f64 x) { return ptx::exp(x); }
EF_DEVICE f64 log(f64 x) { return ptx::log(x); }
EF_DEVICE f64 exp2(f64 x) { return ptx::exp2(x); }
EF_DEVICE f64 log2(f64 x) { return ptx::log2(x); }
EF_DEVICE f64 expm1(f64 x) { return ptx::expm1(x); }
EF_DEVICE f64 log1p(f64 x) { return ptx::log1p(x); }
EF_DEVICE f64 pow(f64 x, f64 y) { return ptx::pow(x, y); }
EF_DEVICE f64 sin(f64 x) { return ptx::sin(x); }
EF_DEVICE f64 cos(f64 x) { return ptx::cos(x); }
EF_DEVICE f64 erf(f64 x) { return ptx::erf(x); }
EF_DEVICE f64 tanh(f64 x) { return ptx::tanh(x); }
EF_DEVICE f64 sigmoid(f64 x) { return 1 / (1 + exp(-x)); }
EF_DEVICE f64 silu(f64 x) { return x / (1 + exp(-x)); }
EF_DEVICE f64 softplus(f64 x) { return relu(x) + ptx::log1p(exp(-abs(x))); }
EF_DEVICE f64 hardswish(f64 x) { return x * minimum(relu(x + 3) * (1.0 / 6), 1.0); }
EF_DEVICE f64 normal_cdf(f64 x) { return 0.5 * ptx::erfc(x * -0.70710678118654752440); }
EF_DEVICE f64 gelu(f64 x) { return x * normal_cdf(x); }
EF_DEVICE f64 gelu_tanh(f64 x) { return x * sigmoid(1.59576912160573071176 * x * (1 + 0.044715 * x * x)); }

/// The same operations for results of 16 bits or fewer. Those that differ take fewer instructions.
namespace narrow {

using device::abs;
using device::add;
using device::cos;
using device::decode_e2m1;
using device::decode_e8m0;
using device::decode_i4;
using device::decode_u4;
using device::divide;
using device::equal;
using device::erf;
using device::exp2;
using device::expm1;
using device::gelu_tanh;
using device::less;
using device::less_equal;
using device::log;
using device::log1p;
using device::log2;
using device::logical_and;
using device::logical_not;
using device::logical_or;
using device::maximum;
using device::minimum;
using device::multiply;
using device::negate;
using device::not_equal;
using device::pow;
using device::relu;
using device::round;
using device::rsqrt;
using device::sin;
using device::softplus;
using device::sqrt;
using device::subtract;
using device::tanh;
using device::uniform;
using device::where;

/// The error grows with |x|, so it also vanishes in an f32 sum of exp(x - maximum).
EF_DEVICE f32 exp(f32 x) { return ptx::exp2(x * series::kLog2E); }
EF_DEVICE f32 sigmoid(f32 x) { return ptx::reciprocal(1 + exp(-x)); }
EF_DEVICE f32 silu(f32 x) { return x * sigmoid(x); }
EF_DEVICE f32 hardswish(f32 x) { return x * ptx::saturate(ptx::fma(x, 1.0F / 6, 0.5F)); }
EF_DEVICE f32 normal_cdf(f32 x) {
  return series::normal_cdf(x, -1.150879F, -0.46008176F, -0.05157844F, 0.0069471984F, -0.00045096554F);
}
EF_DEVICE f32 gelu(f32 x) { return x * normal_cdf(x); }

EF_DEVICE f64 exp(f64 x) { return device::exp(x); }
EF_DEVICE f64 sigmoid(f64 x) { return device::sigmoid(x); }
EF_DEVICE f64 silu(f64 x) { return device::silu(x); }
EF_DEVICE f64 hardswish(f64 x) { return device::hardswish(x); }
EF_DEVICE f64 normal_cdf(f64 x) { return device::normal_cdf(x); }
EF_DEVICE f64 gelu(f64 x) { return device::gelu(x); }

}  // namespace narrow
}  // namespace einfuse::device
