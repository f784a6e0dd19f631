// Counts the work of the memory-source kernels.
#pragma once

#include "cuda/plan/kernel/arrangement.hpp"
#include "cuda/types/work.hpp"

namespace einfuse::cuda {

/// They can compute a product too.
PassWork work_of(const Problem& problem);

/// The pass that ends a detour, when K is split so many ways. `whole` is its work with no split.
PassWork with_splits(PassWork whole, const Arrangement& arrangement, int splits);

}  // namespace einfuse::cuda
