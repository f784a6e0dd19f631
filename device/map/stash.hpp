// Keeps the chunks that a sweep's first phase has loaded in shared memory, so that its later phases need not load them
// again. Each thread reads only what it has written itself, so nothing synchronises.
#pragma once

#include "ptx/memory.hpp"
#include "ptx/thread.hpp"

namespace einfuse::device::map {

/// It keeps the chunks of the inputs kSlots, which are all of one size, for each thread's first Steps steps. They lie
/// from kOffset bytes on.
template <int kThreads, int kOffset, class Steps, int... kSlots>
struct Stash {
  template <int kSlot>
  static EF_DEVICE bool holds([[maybe_unused]] Words words, [[maybe_unused]] u32 step) {
    if constexpr (((kSlot == kSlots) || ...)) return step < Steps::get(words);
    return false;
  }

  template <int kSlot, class Held>
  static EF_DEVICE void put(Words words, u32 step, const Held& held) {
    if constexpr (((kSlot == kSlots) || ...)) {
      ptx::store_shared(address<kSlot, sizeof(held.bits())>(step), held.bits(), holds<kSlot>(words, step));
    }
  }

  template <int kSlot, class Held>
  static EF_DEVICE void take([[maybe_unused]] u32 step, Held& held) {
    if constexpr (((kSlot == kSlots) || ...)) {
      held.assign(ptx::load_shared<decltype(held.bits())>(address<kSlot, sizeof(held.bits())>(step)));
    }
  }

 private:
  template <int kSlot, u32 kChunkBytes>
  static EF_DEVICE SharedAddress address(u32 step) {
    constexpr u32 kBefore = ((kSlots < kSlot ? 1 : 0) + ...);
    const u32 chunk = (step * u32{sizeof...(kSlots)} + kBefore) * kThreads + ptx::thread_index();
    return ptx::shared_base() + kOffset + chunk * kChunkBytes;
  }
};

}  // namespace einfuse::device::map
