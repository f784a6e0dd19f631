// The plans that are worth timing.
#pragma once

#include <vector>

#include "cuda/plan/search/planner.hpp"

namespace einfuse::cuda {

struct Contender {
  Options options;
  Steps steps;
};

/// The planner's own choice, then up to `count - 1` other distinct plans in the order of the cost model's estimates.
/// It needs no GPU.
std::vector<Contender> contenders_of(const Program& program, const Gpu& gpu, int count);

}  // namespace einfuse::cuda
