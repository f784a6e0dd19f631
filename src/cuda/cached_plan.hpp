// Plans for a process that may not compile.
#pragma once

#include "cuda/plan/search/planner.hpp"

namespace einfuse::cuda {

/// The planner's own choice if all its kernels are cached; otherwise one with the shapes of product kernels that
/// are. Throws a DeviceError that names what to prepare if there is none.
Steps plan_from_cache(const Program& program, const Gpu& gpu, const Options& options);

}  // namespace einfuse::cuda
