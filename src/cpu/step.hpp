// One Problem, prepared for the CPU.
#pragma once

#include <optional>
#include <string>

#include "cpu/multiplier.hpp"
#include "cpu/sweep.hpp"
#include "cpu/tiling.hpp"

namespace einfuse::cpu {

struct Step {
  explicit Step(Problem rewritten_problem);

  Problem problem;
  Space space;
  Epilogue epilogue;
  Tiling tiling;
  std::optional<ProductPlan> product;

  /// A panel's statistics form one array. Per merged reduction, where its own start, and their strides.
  std::vector<std::int64_t> statistic_offsets;
  std::vector<Strides> statistic_strides;
  std::int64_t statistic_count = 0;
  /// Where panels are too few to occupy the threads, a panel's blocks fall into groups with statistics of their own.
  std::int64_t groups = 1;
  std::int64_t blocks_together = 1;  ///< A group takes a multiple of so many, since it must not split an invariant row.
  int useful_threads = 1;

  [[nodiscard]] std::string explain() const;
};

}  // namespace einfuse::cpu
