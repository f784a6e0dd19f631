// The emulator's twin of device/ptx/pairs.hpp, which documents each function.
#pragma once

#include "epilogue/convert.hpp"

namespace einfuse::device::ptx {

inline u32 pick_bytes(u32 low, u32 high, u32 selector) {
  const u64 bytes = u64{high} << 32 | low;
  u32 result = 0;
  for (int byte = 0; byte < 4; ++byte) {
    const u32 digit = selector >> 4 * byte & 15;
    if (digit > 7) __builtin_trap();
    result |= static_cast<u32>(bytes >> 8 * digit & 255) << 8 * byte;
  }
  return result;
}

inline u32 masked_xor(u32 x, u32 mask, u32 flips) { return (x & mask) ^ flips; }

template <class Element>
u32 fma_pairs(u32 a, u32 b, u32 c) {
  u32 result = 0;
  for (int shift = 0; shift < 32; shift += 16) {
    const auto half = [shift](u32 pair) { return convert<f64>(Element{static_cast<u16>(pair >> shift)}); };
    result |= u32{convert<Element>(fma(half(a), half(b), half(c))).bits} << shift;
  }
  return result;
}

template <class Code>
u32 pair_from(u16 two) = delete;

}  // namespace einfuse::device::ptx
