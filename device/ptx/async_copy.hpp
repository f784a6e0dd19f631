// Asynchronous copies of a few bytes per thread from global to shared memory (cp.async, sm_80).
#pragma once

#include "shared/parameters.hpp"

namespace einfuse::device::ptx {

/// Writes kBytes (4, 8 or 16): the first `source_bytes` from `from`, then zeros. Both addresses are multiples of
/// kBytes.
template <int kBytes>
EF_DEVICE void copy_async(SharedAddress to, GlobalAddress from, u32 source_bytes = kBytes) {
  // Only the 16-byte form can pass L1 by.
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(source_bytes) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(kBytes), "r"(source_bytes)
                 : "memory");
  }
}

EF_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until all but the calling thread's last kPending groups are complete. Other threads need a barrier as well.
template <int kPending>
EF_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

/// Arrives on the mbarrier once the caller's copies so far are complete. The barrier's count includes this arrival.
EF_DEVICE void arrive_after_copies(SharedAddress barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

}  // namespace einfuse::device::ptx
