// Plans a problem on tensor-core tiles and the memory-source kernels.
#pragma once

#include <string_view>

#include "cuda/plan/context.hpp"

namespace einfuse::cuda {

/// As `plan_problem`, for one that has no complex operands.
void plan_real(const Problem& problem, std::string_view purpose, Context& context);

/// False, with nothing added, if no tile kernel fits or the memory-source kernels would be faster.
bool plan_on_tiles(const Problem& problem, Context& context);

/// The memory-source kernels add up a product's terms as an epilogue would.
void plan_terms(const Problem& problem, Context& context);

}  // namespace einfuse::cuda
