// Passes values of any type between the lanes of a warp.
#pragma once

#include "ptx/thread.hpp"

namespace einfuse::device {

/// The value of the lane whose number differs from this one's in the bits of `mask`. The whole warp calls it.
template <class Value>
EF_DEVICE Value from_other_lane(Value value, int mask) {
  if constexpr (kSame<Value, bool>) {
    return ptx::shuffle_xor(u32{value}, mask) != 0;
  } else {
    auto bits = bit_cast<Vector<u32, sizeof(Value) / 4>>(value);
    EF_UNROLL
    for (u32& word : bits.elements) word = ptx::shuffle_xor(word, mask);
    return bit_cast<Value>(bits);
  }
}

/// Of two lanes that differ in `bit`, the upper one's `low` and the lower one's `high` change places.
EF_DEVICE void swap_across_lanes(u32& low, u32& high, bool is_upper, int bit) {
  const u32 received = ptx::shuffle_xor(is_upper ? u32{low} : u32{high}, bit);
  low = is_upper ? received : u32{low};
  high = is_upper ? u32{high} : received;
}

}  // namespace einfuse::device
