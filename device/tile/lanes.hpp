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
template <class Value>
EF_DEVICE void swap_across_lanes(Value& low, Value& high, bool is_upper, int bit) {
  using Bits = Vector<u32, sizeof(Value) / 4>;
  auto lows = bit_cast<Bits>(low);
  auto highs = bit_cast<Bits>(high);
  EF_UNROLL
  for (u32 i = 0; i < sizeof(Value) / 4; ++i) {
    const u32 first = lows.elements[i];
    const u32 second = highs.elements[i];
    const u32 received = ptx::shuffle_xor(is_upper ? first : second, bit);
    lows.elements[i] = is_upper ? received : first;
    highs.elements[i] = is_upper ? second : received;
  }
  low = bit_cast<Value>(lows);
  high = bit_cast<Value>(highs);
}

}  // namespace einfuse::device
