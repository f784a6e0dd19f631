// The emulator's twin of device/ptx/tma.hpp, which documents each function.
#pragma once

#include "instructions.hpp"

namespace einfuse::device::ptx {

template <int kRank>
void tma_load(SharedAddress to, const TensorMap* map, const int (&at)[kRank], SharedAddress barrier) {
  machine::tma_load(to, map, at, kRank, barrier);
}

template <int kRank>
void tma_multicast(SharedAddress to, const TensorMap* map, const int (&at)[kRank], SharedAddress barrier, u16 ranks) {
  machine::tma_multicast(to, map, at, kRank, barrier, ranks);
}

template <int kRank>
void tma_store(SharedAddress from, const TensorMap* map, const int (&at)[kRank]) {
  machine::tma_store(from, map, at, kRank);
}

inline void tma_commit_stores() { machine::tma_commit_stores(); }

template <int kPending>
void tma_wait_until_read() {
  machine::tma_wait_until_read(kPending);
}

inline void fence_async_proxy() { machine::fence_async_proxy(); }
inline void tma_prefetch_map(const TensorMap* map) { machine::tma_prefetch_map(map); }

}  // namespace einfuse::device::ptx
