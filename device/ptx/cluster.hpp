// Clusters of blocks (sm_90). Grids have one dimension, so a block's rank is its index modulo the cluster's size.
#pragma once

#include "shared/parameters.hpp"

namespace einfuse::device::ptx {

/// The two halves of a barrier over every thread of the cluster that has not exited. They alternate in each thread.
EF_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
EF_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/// Writes 16 bytes to the same place in block `rank`, and counts them on that block's barrier.
EF_DEVICE void send_to_block(u32 rank, SharedAddress address, const Vector<u32, 4>& bits, SharedAddress barrier) {
  asm volatile(
      "{.reg .b32 to, flag; mapa.shared::cluster.u32 to, %1, %0; mapa.shared::cluster.u32 flag, %2, %0;"
      " st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [to], {%3, %4, %5, %6}, [flag];}" ::"r"(rank),
      "r"(address), "r"(barrier), "r"(bits.elements[0]), "r"(bits.elements[1]), "r"(bits.elements[2]),
      "r"(bits.elements[3])
      : "memory");
}

}  // namespace einfuse::device::ptx
