// The emulator's twin of device/ptx/async_copy.hpp, which documents each function.
#pragma once

#include "instructions.hpp"

namespace einfuse::device::ptx {

template <int kBytes>
void copy_async(SharedAddress to, GlobalAddress from, u32 source_bytes = kBytes) {
  static_assert(kBytes == 4 || kBytes == 8 || kBytes == 16);
  machine::copy_async(to, from, kBytes, source_bytes);
}

inline void commit_copies() { machine::commit_copies(); }

template <int kPending>
void wait_for_copies() {
  machine::wait_for_copies(kPending);
}

inline void arrive_after_copies(SharedAddress barrier) { machine::arrive_after_copies(barrier); }

}  // namespace einfuse::device::ptx
