// Barriers in shared memory that count arrivals and bytes (sm_90). Each takes 8 bytes.
#pragma once

#include "shared/parameters.hpp"

namespace einfuse::device::ptx {

EF_DEVICE void mbarrier_init(SharedAddress barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

/// Orders the caller's initialisations before the next block or cluster barrier, for the copy engine too.
EF_DEVICE void mbarrier_publish() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

/// Waits until the phase of this parity is complete. A new barrier counts parity 1 as complete.
EF_DEVICE void mbarrier_wait(SharedAddress barrier, u32 parity) {
  asm volatile(
      "{.reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra AGAIN;}" ::"r"(
          barrier),
      "r"(parity)
      : "memory");
}

/// As mbarrier_wait, where other blocks of the cluster complete the phase with data of theirs. Their stores release at
/// the cluster's scope, and pair only with a wait of that scope.
EF_DEVICE void mbarrier_wait_for_cluster(SharedAddress barrier, u32 parity) {
  asm volatile(
      "{.reg .pred done; AGAIN: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], %1;"
      " @!done bra AGAIN;}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

EF_DEVICE void mbarrier_arrive(SharedAddress barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/// Arrives, and makes the phase also wait for so many more bytes of asynchronous copies.
EF_DEVICE void mbarrier_arrive_expecting(SharedAddress barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

/// Arrives on the barrier at the same place in the cluster's block `rank`. It publishes none of the caller's writes to
/// that block: a release at the cluster's scope would cost a fence over all memory.
EF_DEVICE void mbarrier_arrive_in(u32 rank, SharedAddress barrier) {
  asm volatile(
      "{.reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
      " mbarrier.arrive.shared::cluster.b64 _, [remote];}" ::"r"(barrier),
      "r"(rank)
      : "memory");
}

}  // namespace einfuse::device::ptx
