// The vocabulary of device code. It is freestanding: NVRTC and the host compiler both read it, with no other header.
#pragma once

#ifdef __CUDACC__
#define EF_DEVICE __device__ __forceinline__
#define EF_CALLED __device__ __noinline__
#define EF_LAMBDA __attribute__((always_inline))
#define EF_UNROLL _Pragma("unroll")
#define EF_NO_UNROLL _Pragma("unroll 1")
#else
#define EF_DEVICE inline
#define EF_CALLED
#define EF_LAMBDA
#define EF_UNROLL
#define EF_NO_UNROLL
#endif

namespace einfuse::device {

using i8 = signed char;
using u8 = unsigned char;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

// Storage types: convert<> in epilogue/convert.hpp is the only arithmetic on them.
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
struct e4m3 {
  u8 bits;
};
struct e5m2 {
  u8 bits;
};

template <class Part>
struct Complex {
  Part real;
  Part imag;
};
using c64 = Complex<f32>;
using c128 = Complex<f64>;

template <class Value>
inline constexpr bool kIsComplex = false;
template <class Part>
inline constexpr bool kIsComplex<Complex<Part>> = true;

template <class A, class B>
inline constexpr bool kSame = false;
template <class A>
inline constexpr bool kSame<A, A> = true;

template <class To, class From>
EF_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
#ifdef __CUDACC__
  memcpy(&to, &from, sizeof(To));
#else
  __builtin_memcpy(&to, &from, sizeof(To));
#endif
  return to;
}

}  // namespace einfuse::device
