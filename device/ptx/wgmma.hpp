// Warpgroup matrix multiplication (sm_90a): sums[64 x kColumns] (+)= A[64 x 32 bytes] B[kColumns x 32 bytes].
//
// An instruction names each of its registers, so the kernel's source defines these lists for its one shape:
//   EF_WGMMA_SHAPE            "m64n16k16.f32.bf16.bf16"
//   EF_WGMMA_SUMS             "%0, %1, ..."
//   EF_WGMMA_BIND(as, sums)   as(sums[0]), as(sums[1]), ...
//   EF_WGMMA_NEXT0 to 5       the operand numbers that follow, such as "%8"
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

/// Keeps the compiler from moving an access to this register across the wgmma calls around it.
template <class Value>
EF_DEVICE void pin(Value& value) {
  if constexpr (kSame<Value, f32>) {
    asm volatile("" : "+f"(value)::"memory");
  } else {
    asm volatile("" : "+r"(value)::"memory");
  }
}

#define EF_WGMMA(add, operands)                                                                               \
  "{.reg .pred p; setp.ne.b32 p, " add ", 0; wgmma.mma_async.sync.aligned." EF_WGMMA_SHAPE " {" EF_WGMMA_SUMS \
  "}, " operands ";}"

/// A and B are element types; f32 is multiplied as TF32. Only 16-bit operands may be transposed (MN-major).
/// Without `add` the sums' old values are ignored.
template <class A, class B, int kColumns, bool kTransposeA, bool kTransposeB, class Sum>
EF_DEVICE void wgmma(Sum (&sums)[kColumns / 2], u64 a_descriptor, u64 b_descriptor, bool add) {
#define EF_WGMMA_SHARED(as, suffix)                                                      \
  asm volatile(EF_WGMMA(EF_WGMMA_NEXT2, EF_WGMMA_NEXT0 ", " EF_WGMMA_NEXT1 ", p" suffix) \
               : EF_WGMMA_BIND(as, sums)                                                 \
               : "l"(a_descriptor), "l"(b_descriptor), "r"(int{add}), "n"(int{kTransposeA}), "n"(int{kTransposeB}))
  if constexpr (kSame<Sum, i32>) {
    EF_WGMMA_SHARED("+r", "");
  } else if constexpr (sizeof(A) == 2) {
    EF_WGMMA_SHARED("+f", ", 1, 1, " EF_WGMMA_NEXT3 ", " EF_WGMMA_NEXT4);
  } else {
    EF_WGMMA_SHARED("+f", ", 1, 1");
  }
#undef EF_WGMMA_SHARED
}

/// The TF32 form with A in registers, which stay untouched until the instruction's group is complete.
template <int kColumns>
EF_DEVICE void wgmma_from_registers(f32 (&sums)[kColumns / 2], const u32 (&a)[4], u64 b_descriptor, bool add) {
  asm volatile(EF_WGMMA(EF_WGMMA_NEXT5, "{" EF_WGMMA_NEXT0 ", " EF_WGMMA_NEXT1 ", " EF_WGMMA_NEXT2 ", " EF_WGMMA_NEXT3
                                        "}, " EF_WGMMA_NEXT4 ", p, 1, 1")
               : EF_WGMMA_BIND("+f", sums)
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b_descriptor), "r"(int{add}));
}

#undef EF_WGMMA

}  // namespace einfuse::device::ptx
