// Finds the arrangement and the kernel that the cost model expects to be fastest.
#pragma once

#include <optional>

#include "cuda/plan/search/kernel_search.hpp"

namespace einfuse::cuda {

/// There is none if no kernel fits the problem and the options, or none reaches the goal.
std::optional<Choice> search(const Problem& problem, const Family& family, const Context& context, Goal goal = {});

}  // namespace einfuse::cuda
