// Running totals over the threads of a block.
#pragma once

#include "ptx/memory.hpp"
#include "ptx/thread.hpp"

namespace einfuse::device::map {

/// Merges the values of all threads up to the caller, itself included. 0 must be neutral to `merge`. Every thread of
/// the block calls it; `mailbox` has a word for each warp.
template <class Merge>
EF_DEVICE u32 scan(u32 value, SharedAddress mailbox, Merge merge) {
  const int lane = ptx::thread_index() % 32;
  const int warp = ptx::thread_index() / 32;
  EF_UNROLL
  for (int distance = 1; distance < 32; distance *= 2) {
    const u32 earlier = ptx::shuffle(value, (lane - distance) & 31);
    if (lane >= distance) value = merge(earlier, value);
  }
  ptx::store_shared(mailbox + 4 * warp, value, lane == 31);
  ptx::sync_block();
  for (int before = 0; before < warp; ++before) value = merge(ptx::load_shared<u32>(mailbox + 4 * before), value);
  ptx::sync_block();
  return value;
}

EF_DEVICE u32 running_sum(u32 value, SharedAddress mailbox) {
  return scan(value, mailbox, [](u32 x, u32 y) EF_LAMBDA { return x + y; });
}

EF_DEVICE u32 running_maximum(u32 value, SharedAddress mailbox) {
  return scan(value, mailbox, [](u32 x, u32 y) EF_LAMBDA { return x < y ? y : x; });
}

/// How many of the first `length` items are at most `value`, if they rise.
template <class Item>
EF_DEVICE u32 count_up_to(u32 value, u32 length, Item item) {
  u32 count = 0;
  while (length > 0) {
    const u32 half = length / 2;
    const bool is_within = item(count + half) <= value;
    count += is_within ? half + 1 : 0;
    length = is_within ? length - half - 1 : half;
  }
  return count;
}

}  // namespace einfuse::device::map
