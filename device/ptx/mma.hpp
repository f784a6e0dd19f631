// Matrix multiplication by one warp (mma.sync, sm_80), and the loads that feed it. The whole warp calls each.
//
// Lane 4g + t holds sums[i] of row g + 8 (i / 2) and column 2t + i % 2. Along K, a register is a unit of 4 bytes, or
// one f64: a[i] is unit t + 4 (i / 2) of row g + 8 (i % 2), and b[i] is unit t + 4i of column g.
#pragma once

#include "shared/parameters.hpp"

namespace einfuse::device::ptx {

/// ldmatrix: loads kCount (1, 2 or 4) 8x8 matrices of 16-bit elements, one into each register. Lane 8i + r gives the
/// address of row r of matrix i. Lane 4g + t gets elements 2t and 2t + 1 of row g, or of column g if transposed.
/// NVRTC 13.0 can crash for sm_90a if the address is a compile-time constant.
template <int kCount, bool kTransposed>
EF_DEVICE void load_matrices(SharedAddress address, u32 (&registers)[kCount]) {
#define EF_LOAD_MATRICES(form)                                                                                        \
  if constexpr (kCount == 4) {                                                                                        \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];"                           \
                 : "=r"(registers[0]), "=r"(registers[1]), "=r"(registers[2]), "=r"(registers[3])                     \
                 : "r"(address));                                                                                     \
  } else if constexpr (kCount == 2) {                                                                                 \
    asm volatile("ldmatrix.sync.aligned.m8n8.x2" form ".shared.b16 {%0, %1}, [%2];"                                   \
                 : "=r"(registers[0]), "=r"(registers[1])                                                             \
                 : "r"(address));                                                                                     \
  } else {                                                                                                            \
    asm volatile("ldmatrix.sync.aligned.m8n8.x1" form ".shared.b16 {%0}, [%1];" : "=r"(registers[0]) : "r"(address)); \
  }
  if constexpr (kTransposed) {
    EF_LOAD_MATRICES(".trans")
  } else {
    EF_LOAD_MATRICES("")
  }
#undef EF_LOAD_MATRICES
}

/// sums[16 x 8] += A[16 x 32 bytes] B[8 x 32 bytes]. A and B are element types: both f16, both bf16, both f32
/// (truncated to TF32), any two of i8 and u8 (the i32 sums wrap), or any two of e4m3 and e5m2 (sm_89).
template <class A, class B, class Sum>
EF_DEVICE void mma(Sum (&sums)[4], const u32 (&a)[4], const u32 (&b)[2]) {
#define EF_MMA_IF(TypeA, TypeB, as, form)                                                                    \
  if constexpr (kSame<A, TypeA> && kSame<B, TypeB>) {                                                        \
    asm volatile("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : as(sums[0]), as(sums[1]), as(sums[2]), as(sums[3])                                        \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));                        \
  }
  EF_MMA_IF(f16, f16, "+f", "m16n8k16.row.col.f32.f16.f16.f32")
  EF_MMA_IF(bf16, bf16, "+f", "m16n8k16.row.col.f32.bf16.bf16.f32")
  EF_MMA_IF(f32, f32, "+f", "m16n8k8.row.col.f32.tf32.tf32.f32")
  EF_MMA_IF(i8, i8, "+r", "m16n8k32.row.col.s32.s8.s8.s32")
  EF_MMA_IF(i8, u8, "+r", "m16n8k32.row.col.s32.s8.u8.s32")
  EF_MMA_IF(u8, i8, "+r", "m16n8k32.row.col.s32.u8.s8.s32")
  EF_MMA_IF(u8, u8, "+r", "m16n8k32.row.col.s32.u8.u8.s32")
  EF_MMA_IF(e4m3, e4m3, "+f", "m16n8k32.row.col.f32.e4m3.e4m3.f32")
  EF_MMA_IF(e4m3, e5m2, "+f", "m16n8k32.row.col.f32.e4m3.e5m2.f32")
  EF_MMA_IF(e5m2, e4m3, "+f", "m16n8k32.row.col.f32.e5m2.e4m3.f32")
  EF_MMA_IF(e5m2, e5m2, "+f", "m16n8k32.row.col.f32.e5m2.e5m2.f32")
#undef EF_MMA_IF
}

/// sums[8 x 8] += A[8 x 4] B[8 x 4].
EF_DEVICE void mma_f64_8x8(f64 (&sums)[2], f64 a, f64 b) {
  asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
               : "+d"(sums[0]), "+d"(sums[1])
               : "d"(a), "d"(b));
}

/// sums[16 x 8] += A[16 x kDepth] B[8 x kDepth], for a depth of 4, 8 or 16 (sm_90).
template <int kDepth>
EF_DEVICE void mma_f64_16x8(f64 (&sums)[4], const f64 (&a)[kDepth / 2], const f64 (&b)[kDepth / 4]) {
#define EF_MMA(shape, operands, ...)                                                                                  \
  asm volatile("mma.sync.aligned." shape ".row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, " operands ", {%0, %1, %2, %3};" \
               : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])                                           \
               : __VA_ARGS__)
  if constexpr (kDepth == 4) {
    EF_MMA("m16n8k4", "{%4, %5}, {%6}", "d"(a[0]), "d"(a[1]), "d"(b[0]));
  } else if constexpr (kDepth == 8) {
    EF_MMA("m16n8k8", "{%4, %5, %6, %7}, {%8, %9}", "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
  } else {
    EF_MMA("m16n8k16", "{%4, %5, %6, %7, %8, %9, %10, %11}, {%12, %13, %14, %15}", "d"(a[0]), "d"(a[1]), "d"(a[2]),
           "d"(a[3]), "d"(a[4]), "d"(a[5]), "d"(a[6]), "d"(a[7]), "d"(b[0]), "d"(b[1]), "d"(b[2]), "d"(b[3]));
  }
#undef EF_MMA
}

/// The bits of the nearest TF32 number, ties to even, as a TFLOAT32 tensor map gives them.
EF_DEVICE u32 round_to_tf32(f32 value) {
#if __CUDA_ARCH__ >= 900
  u32 bits;
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
#else
  // The conversion that older GPUs have rounds ties away from zero.
  const u32 bits = bit_cast<u32>(value);
  return (value != value ? 0x7FFFFFFF : bits + 0xFFF + (bits >> 13 & 1)) & 0xFFFFE000;
#endif
}

}  // namespace einfuse::device::ptx
