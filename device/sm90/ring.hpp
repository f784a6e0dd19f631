// The ring of stages through which operands pass from the producer to the consumers.
#pragma once

#include "ptx/mbarrier.hpp"
#include "ptx/thread.hpp"
#include "ptx/tma.hpp"

namespace einfuse::device::sm90 {

/// One thread's place in the ring. In a cluster a stage is refilled by every block, so every block must release it.
/// With kGathers, threads write into the stages, which wgmma sees only past a proxy fence.
template <int kStages, int kStageBytes, int kCluster, bool kGathers>
class Ring {
 public:
  static constexpr int kBarrierBytes = 16 * kStages;

  EF_DEVICE Ring(SharedAddress stages, SharedAddress barriers) : stages_(stages), barriers_(barriers) {}

  /// `readers` counts the warps of one block that read each stage.
  EF_DEVICE void initialise(int writers, int readers) const {
    EF_UNROLL
    for (u32 slot = 0; slot < kStages; ++slot) {
      ptx::mbarrier_init(filled(slot), writers);
      ptx::mbarrier_init(emptied(slot), readers * kCluster);
    }
  }

  [[nodiscard]] EF_DEVICE u32 slot() const { return slot_; }
  [[nodiscard]] EF_DEVICE SharedAddress stage() const { return stages_ + slot_ * kStageBytes; }
  /// The barrier on which the current stage's copies are counted.
  [[nodiscard]] EF_DEVICE SharedAddress filled() const { return filled(slot_); }

  EF_DEVICE void wait_until_empty() const { ptx::mbarrier_wait(emptied(slot_), lap_ ^ 1); }
  EF_DEVICE void wait_until_filled() const {
    ptx::mbarrier_wait(filled(slot_), lap_);
    if constexpr (kGathers) ptx::fence_async_proxy();
  }

  /// Each reading warp calls it once its reads of the slot are complete.
  EF_DEVICE void release(u32 slot, int lane) const {
    if constexpr (kCluster == 1) {
      if (lane == 0) ptx::mbarrier_arrive(emptied(slot));
    } else {
      if (lane < kCluster) ptx::mbarrier_arrive_in(lane, emptied(slot));
    }
  }

  EF_DEVICE void advance() {
    if (++slot_ == kStages) {
      slot_ = 0;
      lap_ ^= 1;
    }
  }

  /// Passes over stages that another team reads.
  EF_DEVICE void skip(u32 count) {
    slot_ += count;
    lap_ ^= slot_ / kStages & 1;
    slot_ %= kStages;
  }

  /// The producer's last act: a block must outlive its peers' arrivals on its barriers.
  EF_DEVICE void close() {
    for (int slot = 0; kCluster > 1 && slot < kStages; ++slot, advance()) wait_until_empty();
  }

 private:
  [[nodiscard]] EF_DEVICE SharedAddress filled(u32 slot) const { return barriers_ + 8 * slot; }
  [[nodiscard]] EF_DEVICE SharedAddress emptied(u32 slot) const { return barriers_ + 8 * (kStages + slot); }

  SharedAddress stages_;
  SharedAddress barriers_;
  u32 slot_ = 0;
  u32 lap_ = 0;
};

/// Two teams of consumers take turns at the tensor cores: one multiplies while the other runs its epilogue.
class Turns {
 public:
  static constexpr int kBarrierBytes = 16;

  EF_DEVICE Turns(SharedAddress barriers, int team) : barriers_(barriers), team_(team), parity_(team == 0 ? 1 : 0) {}

  EF_DEVICE void initialise(int warps) const {
    ptx::mbarrier_init(barriers_, warps);
    ptx::mbarrier_init(barriers_ + 8, warps);
  }

  EF_DEVICE void take() {
    ptx::mbarrier_wait(barriers_ + 8 * team_, parity_);
    parity_ ^= 1;
  }

  EF_DEVICE void pass(int lane) const {
    if (lane == 0) ptx::mbarrier_arrive(barriers_ + 8 * (team_ ^ 1));
  }

 private:
  SharedAddress barriers_;
  int team_;
  u32 parity_;
};

}  // namespace einfuse::device::sm90
