// The one atomic operation. It counts arrivals; no sum is ever added atomically.
#pragma once

#include "shared/parameters.hpp"

namespace einfuse::device::ptx {

/// Replaces the word by `desired` if it is `expected`, and returns what it was. It releases the writes that the thread
/// has made or seen to the whole GPU, and acquires those that earlier calls on the word have released.
EF_DEVICE u64 compare_and_swap(GlobalAddress address, u64 expected, u64 desired) {
  u64 found;
  asm volatile("atom.acq_rel.gpu.global.cas.b64 %0, [%1], %2, %3;"
               : "=l"(found)
               : "l"(address), "l"(expected), "l"(desired)
               : "memory");
  return found;
}

}  // namespace einfuse::device::ptx
