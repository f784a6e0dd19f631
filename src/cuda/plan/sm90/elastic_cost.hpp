// The cost model of the elastic kernels. It needs no KernelSpec, so it can rank hundreds of tiles for each call.
#pragma once

#include "cuda/plan/cost/cost.hpp"

namespace einfuse::cuda::sm90 {

class ElasticCost {
 public:
  ElasticCost(const Arrangement& arrangement, const Loaders& loaders, const Gpu& gpu);

  /// The configuration has its boxes and splits. Of one that cannot beat `to_beat` it may give only a lower bound.
  /// One that leaves no room for two stages takes forever.
  [[nodiscard]] double seconds(const Tiling& tiling, double to_beat) const;

  [[nodiscard]] const Staging& typical_staging() const { return staging_; }

 private:
  struct Operand {
    bool mn_major = false;
    std::int64_t extent = 0;     ///< Along its side of the tile.
    std::int64_t alignment = 0;  ///< Of its lines, in bytes.
    double bytes = 0;
  };
  struct Wave;
  struct Loads;

  void add_loads(const Tiling& tiling, const Wave& wave, bool is_a, Loads& loads) const;
  [[nodiscard]] double stages_of(const Tiling& tiling) const;
  [[nodiscard]] double inbox_bytes_of(const Tiling& tiling) const;
  [[nodiscard]] double chunks_of(const Tiling& tiling) const;
  [[nodiscard]] double store_bytes_of(const Tiling& tiling) const;
  [[nodiscard]] double epilogue_clocks_of(const Tiling& tiling, double store_bytes) const;
  [[nodiscard]] double fixed_clocks_of(const Tiling& tiling, const Schedule& schedule) const;

  const Arrangement& arrangement_;
  const Gpu& gpu_;
  int element_bytes_;
  bool waits_;  ///< For the tensor cores, after every step.
  bool is_light_;
  double instructions_;  ///< Of the epilogue's arithmetic, for an element.
  std::int64_t depth_;
  Operand a_;
  Operand b_;
  Staging staging_;
  EpilogueWork epilogue_;
  std::int64_t output_alignment_ = 0;  ///< Of the first output's lines.
  double input_bytes_ = 0;
  double output_bytes_ = 0;
  double operations_;
};

}  // namespace einfuse::cuda::sm90
