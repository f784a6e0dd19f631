// Fills stages with the operands' scales, from the producer warpgroup's last three warps.
#pragma once

#include "ptx/mbarrier.hpp"
#include "tile/scales.hpp"

namespace einfuse::device {

/// The warps take turns, so that three stages' loads are on their way at once. Each keeps to stages of its own: a
/// barrier's parity says nothing to a warp that misses one of its phases.
template <class Config>
class ScaleWarp : public ScaleLoaders<Config, 32> {
 public:
  static constexpr int kArrivals = kHasScales<Config> ? 32 : 0;

  EF_DEVICE ScaleWarp(Words words, u32 warp, Lane lane)
      : ScaleLoaders<Config, 32>(words, lane.lane()), stages_(warp == 0 ? 0 : 0x49249249U << (warp - 1)) {}

  template <class Ring>
  [[nodiscard]] EF_DEVICE bool fills(const Ring& ring) const {
    return kHasScales<Config> && (stages_ >> ring.stage() & 1) != 0;
  }

  /// The stage must be empty.
  EF_DEVICE void fill(SharedAddress stage, SharedAddress filled) {
    this->deposit(stage);
    ptx::mbarrier_arrive(filled);
  }

 private:
  u32 stages_;  ///< A bit for each of its own.
};

}  // namespace einfuse::device
