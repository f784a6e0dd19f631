// Warpgroup matrix multiplication (sm_90a): sums[64 x kColumns] (+)= A[64 x 32 bytes] B[kColumns x 32 bytes].
//
// An instruction names each of its registers, so the kernel's source lists the shapes that it uses.
// EF_WGMMA_SHAPES(form) expands to one `form(columns, shape, numbers, bind, next...)` for each:
//   shape      "m64n16k16.f32.bf16.bf16"
//   numbers    "%0, %1, ..."
//   bind       a macro such that bind(as, sums) is as(sums[0]), as(sums[1]), ...
//   next       the six operand numbers that follow, such as "%8"
#pragma once

#include "shared/parameters.hpp"

namespace einfuse::device::ptx {

EF_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
EF_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits until all but the warpgroup's last kPending groups are complete.
template <int kPending>
EF_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

#define EF_WGMMA(shape, numbers, add, operands) \
  "{.reg .pred p; setp.ne.b32 p, " add ", 0; wgmma.mma_async.sync.aligned." shape " {" numbers "}, " operands ";}"

/// A and B are element types; f32 is multiplied as TF32. Only 16-bit operands may be transposed (MN-major).
/// It touches the first kColumns / 2 sums. Without `add` their old values are ignored.
template <class A, class B, int kColumns, bool kTransposeA, bool kTransposeB, class Sum>
EF_DEVICE void wgmma(Sum* sums, u64 a_descriptor, u64 b_descriptor, bool add) {
#define EF_WGMMA_SHARED(shape, numbers, bind, as, a, b, flag, suffix) \
  asm volatile(EF_WGMMA(shape, numbers, flag, a ", " b ", p" suffix)  \
               : bind(as, sums)                                       \
               : "l"(a_descriptor), "l"(b_descriptor), "r"(int{add}), "n"(int{kTransposeA}), "n"(int{kTransposeB}))
#define EF_WGMMA_FORM(columns, shape, numbers, bind, a, b, flag, transpose_a, transpose_b, unused)    \
  if constexpr (kColumns == columns && kSame<Sum, i32>) {                                             \
    EF_WGMMA_SHARED(shape, numbers, bind, "+r", a, b, flag, "");                                      \
  } else if constexpr (kColumns == columns && sizeof(A) == 2) {                                       \
    EF_WGMMA_SHARED(shape, numbers, bind, "+f", a, b, flag, ", 1, 1, " transpose_a ", " transpose_b); \
  } else if constexpr (kColumns == columns) {                                                         \
    EF_WGMMA_SHARED(shape, numbers, bind, "+f", a, b, flag, ", 1, 1");                                \
  }
  EF_WGMMA_SHAPES(EF_WGMMA_FORM)
#undef EF_WGMMA_FORM
#undef EF_WGMMA_SHARED
}

/// The TF32 and 16-bit forms with A in registers, which stay untouched until the instruction's group is complete.
template <class Element, int kColumns, bool kTransposeB>
EF_DEVICE void wgmma_from_registers(f32* sums, const u32 (&a)[4], u64 b_descriptor, bool add) {
#define EF_WGMMA_REGISTERS(shape, numbers, bind, a0, a1, a2, a3, b, flag, suffix)                        \
  asm volatile(EF_WGMMA(shape, numbers, flag, "{" a0 ", " a1 ", " a2 ", " a3 "}, " b ", p, 1, 1" suffix) \
               : bind("+f", sums)                                                                        \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b_descriptor), "r"(int{add}))
#define EF_WGMMA_FORM(columns, shape, numbers, bind, a0, a1, a2, a3, b, flag) \
  if constexpr (kColumns == columns && sizeof(Element) == 4) {                \
    EF_WGMMA_REGISTERS(shape, numbers, bind, a0, a1, a2, a3, b, flag, "");    \
  } else if constexpr (kColumns == columns && kTransposeB) {                  \
    EF_WGMMA_REGISTERS(shape, numbers, bind, a0, a1, a2, a3, b, flag, ", 1"); \
  } else if constexpr (kColumns == columns) {                                 \
    EF_WGMMA_REGISTERS(shape, numbers, bind, a0, a1, a2, a3, b, flag, ", 0"); \
  }
  EF_WGMMA_SHAPES(EF_WGMMA_FORM)
#undef EF_WGMMA_FORM
#undef EF_WGMMA_REGISTERS
}

#undef EF_WGMMA

}  // namespace einfuse::device::ptx
