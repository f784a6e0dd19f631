// Fills stages with the operands' scales, from the producer warpgroup's last three warps.
#pragma once

#include "ptx/mbarrier.hpp"
#include "tile/scales.hpp"

namespace einfuse::device {

/// The warps take turns, so that three stages' loads are on their way at once. Each keeps to stages of its own: a
/// barrier's parity says nothing to a warp that misses one of its phases.
template <class Config>
class ScaleWarp {
 public:
  static constexpr int kArrivals = kHasScales<Config> ? 32 : 0;

  EF_DEVICE ScaleWarp(Words words, u32 warp, Lane lane) : warp_(warp), loaders_(words, lane.lane()) {}

  template <class Ring>
  [[nodiscard]] EF_DEVICE bool fills(const Ring& ring) const {
    return kHasScales<Config> && ring.stage() % 3 + 1 == warp_;
  }

  template <class Corner>
  EF_DEVICE void fetch(const Corner& corner) {
    loaders_.fetch(corner);
  }

  /// The stage must be empty.
  EF_DEVICE void deposit(SharedAddress stage, SharedAddress filled) {
    loaders_.deposit(stage);
    ptx::mbarrier_arrive(filled);
  }

 private:
  u32 warp_;
  ScaleLoaders<Config, 32> loaders_;
};

}  // namespace einfuse::device
