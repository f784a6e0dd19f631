// Bounds a call's workspace, by cutting its problems into slabs that take turns in the same memory.
#pragma once

#include <cstdint>

#include "cuda/plan/context.hpp"

namespace einfuse::cuda {

/// What the plan of each of the program's problems may add to the program's own temporaries.
std::int64_t workspace_budget(const Program& program, const Options& options);

/// Plans the problem whole if that keeps to the budget, or if no cut would help. Its temporaries are free afterwards.
void plan_within(std::int64_t budget, const Problem& problem, Context& context);

}  // namespace einfuse::cuda
