// Plans a routed product on the memory-source kernel: lookups of rows, their sums, and whatever no tile suits.
#pragma once

#include "cuda/plan/context.hpp"

namespace einfuse::cuda {

/// The epilogue is pointwise, and no input varies along groups that are contracted.
void plan_routed_sums(const Problem& problem, Context& context);

}  // namespace einfuse::cuda
