// The tensor memory accelerator (sm_90): asynchronous copies of boxes between global and shared memory.
#pragma once

#include "shared/parameters.hpp"

namespace einfuse::device::ptx {

// Issues `instruction(dimensions, coordinates)` for the rank of `at`. The coordinates are operands 0 to 4.
#define EF_TMA_ANY_RANK(instruction, ...)                                                          \
  const int x = at[0], y = at[1 % kRank], z = at[2 % kRank], v = at[3 % kRank], w = at[4 % kRank]; \
  EF_TMA_IF(1, instruction("1d", "{%0}"), __VA_ARGS__)                                             \
  EF_TMA_IF(2, instruction("2d", "{%0, %1}"), __VA_ARGS__)                                         \
  EF_TMA_IF(3, instruction("3d", "{%0, %1, %2}"), __VA_ARGS__)                                     \
  EF_TMA_IF(4, instruction("4d", "{%0, %1, %2, %3}"), __VA_ARGS__)                                 \
  EF_TMA_IF(5, instruction("5d", "{%0, %1, %2, %3, %4}"), __VA_ARGS__)
#define EF_TMA_IF(rank, text, ...) \
  if constexpr (kRank == rank) asm volatile(text::"r"(x), "r"(y), "r"(z), "r"(v), "r"(w), __VA_ARGS__ : "memory");

#define EF_TMA_LOAD(dimensions, coordinates)                                                                        \
  "cp.async.bulk.tensor." dimensions ".shared::cluster.global.mbarrier::complete_tx::bytes [%5], [%6, " coordinates \
  "], [%7];"
#define EF_TMA_MULTICAST(dimensions, coordinates) \
  "cp.async.bulk.tensor." dimensions              \
  ".shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%5], [%6, " coordinates "], [%7], %8;"
#define EF_TMA_STORE(dimensions, coordinates) \
  "cp.async.bulk.tensor." dimensions ".global.shared::cta.bulk_group [%6, " coordinates "], [%5];"

/// Copies the box at these coordinates and counts its bytes on the barrier.
template <int kRank>
EF_DEVICE void tma_load(SharedAddress to, const TensorMap* map, const int (&at)[kRank], SharedAddress barrier) {
  EF_TMA_ANY_RANK(EF_TMA_LOAD, "r"(to), "l"(map), "r"(barrier))
}

/// The same, to the same places in every block of the cluster whose bit is set in `ranks`.
template <int kRank>
EF_DEVICE void tma_multicast(SharedAddress to, const TensorMap* map, const int (&at)[kRank], SharedAddress barrier,
                             u16 ranks) {
  EF_TMA_ANY_RANK(EF_TMA_MULTICAST, "r"(to), "l"(map), "r"(barrier), "h"(ranks))
}

/// Adds a store of the box to the calling thread's open group.
template <int kRank>
EF_DEVICE void tma_store(SharedAddress from, const TensorMap* map,
                         const int (&at)[kRank]){EF_TMA_ANY_RANK(EF_TMA_STORE, "r"(from), "l"(map))}
#undef EF_TMA_STORE
#undef EF_TMA_MULTICAST
#undef EF_TMA_LOAD
#undef EF_TMA_IF
#undef EF_TMA_ANY_RANK

EF_DEVICE void tma_commit_stores() {
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/// Waits until all but the calling thread's last kPending groups have read their shared memory.
template <int kPending>
EF_DEVICE void tma_wait_until_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

/// Orders the caller's ordinary accesses to shared memory before later ones by TMA or wgmma.
EF_DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// Fetches a descriptor, which lies in the kernel's parameter, into its cache.
EF_DEVICE void tma_prefetch_map(const TensorMap* map) { asm volatile("prefetch.tensormap [%0];" ::"l"(map)); }

}  // namespace einfuse::device::ptx
