// Fills stages with the operands that TMA cannot read, from all threads of the producer warpgroup.
#pragma once

#include "ptx/mbarrier.hpp"
#include "tile/gather.hpp"

namespace einfuse::device {

/// Each thread arrives once on a stage's barrier for each gathered operand. This form is for one that TMA loads.
template <class Operand, int kTileRank, bool kGathered = Operand::kGathered>
struct GatherLoader {
  static constexpr int kArrivals = 0;
  static constexpr bool kLooksUp = false;

  EF_DEVICE GatherLoader(Words, Lane) {}
  EF_DEVICE void start(const Tile<kTileRank>&) {}
  template <class Corner>
  EF_DEVICE void seek(const Corner&) {}
  EF_DEVICE void load(SharedAddress, SharedAddress, bool) {}
};

template <class Operand, int kTileRank>
struct GatherLoader<Operand, kTileRank, true> : Gather<Operand, kTileRank, Lane::kWarpgroupThreads> {
  using Base = Gather<Operand, kTileRank, Lane::kWarpgroupThreads>;
  static constexpr int kArrivals = Lane::kWarpgroupThreads;

  EF_DEVICE GatherLoader(Words words, Lane lane) : Base(words, lane.thread) {}

  /// Call `seek` first. Without `copies`, the stage already holds the operand.
  EF_DEVICE void load(SharedAddress stage, SharedAddress filled, bool copies) {
    // The producer has few registers for elements on their way.
    constexpr int kPortions = Base::kAsynchronous ? 1 : (Base::kCopies + 15) / 16;
    if (copies) {
      for_each(Range<kPortions>{}, [&]<int kPortion>() EF_LAMBDA { this->template copy<kPortion, kPortions>(stage); });
    }
    if constexpr (Base::kAsynchronous) {
      ptx::arrive_after_copies(filled);
    } else {
      ptx::mbarrier_arrive(filled);
    }
  }
};

}  // namespace einfuse::device
