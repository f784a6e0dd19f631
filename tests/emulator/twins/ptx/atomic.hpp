// The emulator's twin of device/ptx/atomic.hpp, which documents each function.
#pragma once

#include "ptx/memory.hpp"

namespace einfuse::device::ptx {

/// Threads change places only at barriers, so nothing comes between the load and the store.
inline u64 compare_and_swap(GlobalAddress address, u64 expected, u64 desired) {
  const u64 found = load_global<u64>(address);
  store_global(address, desired, found == expected);
  return found;
}

}  // namespace einfuse::device::ptx
