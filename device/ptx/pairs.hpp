// Instructions on the bytes of a register, and on two 16-bit numbers in one.
#pragma once

#include "shared/base.hpp"

namespace einfuse::device::ptx {

/// Each of the selector's four low digits, from 0 to 7, names a byte of `low` and `high`.
EF_DEVICE u32 pick_bytes(u32 low, u32 high, u32 selector) {
  u32 result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
}

/// (x & mask) ^ flips. The compiler would make two instructions of it where both are constants.
EF_DEVICE u32 masked_xor(u32 x, u32 mask, u32 flips) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0x6A;" : "=r"(result) : "r"(x), "r"(mask), "r"(flips));
  return result;
}

/// a * b + c on pairs of f16 or bf16, rounded once. Subnormal numbers count.
template <class Element>
EF_DEVICE u32 fma_pairs(u32 a, u32 b, u32 c) {
  u32 result;
  if constexpr (kSame<Element, f16>) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  }
  return result;
}

/// Two e4m3 numbers as f16. It exists where kConverts<Code> holds.
template <class Code>
EF_DEVICE u32 pair_from(u16 two) {
  static_assert(kSame<Code, e4m3>);
  u32 result;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(result) : "h"(two));
  return result;
}

}  // namespace einfuse::device::ptx
