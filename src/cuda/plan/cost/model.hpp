// The cost model: the seconds that some work takes at a card's rates.
#pragma once

#include <vector>

#include "cuda/plan/cost/rates.hpp"
#include "cuda/types/work.hpp"

namespace einfuse::cuda {

class Model {
 public:
  Model(const Gpu& gpu, const Rates& rates) : gpu_(gpu), rates_(rates) {}
  explicit Model(const Gpu& gpu) : Model(gpu, rates_of(gpu)) {}

  [[nodiscard]] double seconds(const ProductWork& work) const;
  [[nodiscard]] double seconds(const PassWork& work) const;
  [[nodiscard]] double seconds(const SmallWork& work) const;
  [[nodiscard]] double seconds(const std::vector<Work>& work) const;

  /// A lower bound for any kernel whose busiest multiprocessor takes so many steps and finishes so many tiles.
  [[nodiscard]] double least_seconds(double operations, double operand_bytes, const StepWork& step, double steps,
                                     double tiles) const;
  /// What stream-K must add to that, for tiles of so many sums.
  [[nodiscard]] double least_streaming_seconds(double sums) const;

 private:
  const Gpu& gpu_;
  const Rates& rates_;
};

}  // namespace einfuse::cuda
