// The emulator's twin of device/ptx/mma.hpp, which documents each function.
#pragma once

#include "instructions.hpp"

namespace einfuse::device::ptx {

template <int kCount, bool kTransposed>
void load_matrices(SharedAddress address, u32 (&registers)[kCount]) {
  static_assert(kCount == 1 || kCount == 2 || kCount == 4);
  machine::load_matrices(address, registers, kCount, kTransposed);
}

template <class A, class B, class Sum>
void mma(Sum (&sums)[4], const u32 (&a)[4], const u32 (&b)[2]) {
  static_assert(kSame<Sum, Select<kSame<A, i8> || kSame<A, u8>, i32, f32>>);
  constexpr emulator::Element kA = emulator::element_of<A>();
  constexpr emulator::Element kB = emulator::element_of<B>();
  machine::mma(kA, kB, sums, a, b);
}

inline void mma_f64_8x8(f64 (&sums)[2], f64 a, f64 b) { machine::mma_f64(8, 4, sums, &a, &b); }

template <int kDepth>
void mma_f64_16x8(f64 (&sums)[4], const f64 (&a)[kDepth / 2], const f64 (&b)[kDepth / 4]) {
  static_assert(kDepth == 4 || kDepth == 8 || kDepth == 16);
  machine::mma_f64(16, kDepth, sums, a, b);
}

inline u32 round_to_tf32(f32 value) { return machine::round_to_tf32(bit_cast<u32>(value)); }

}  // namespace einfuse::device::ptx
