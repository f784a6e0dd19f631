// Chooses between the product kernels and the memory-source kernels, and adds the steps.
#pragma once

#include "cuda/plan/context.hpp"

namespace einfuse::cuda {

/// Appends the steps of any problem. `purpose` opens their descriptions if it has no product.
void plan_problem(const Problem& problem, std::string_view purpose, Context& context);

}  // namespace einfuse::cuda
