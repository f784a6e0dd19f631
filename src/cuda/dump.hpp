// Plans as text, to show that a change to the planner leaves them as they were. scripts/dump-plans.sh uses it.
#pragma once

#include <string>

#include "cuda/plan/planner.hpp"

namespace einfuse::cuda {

/// All that the launcher would get for the program on each GPU model, with a checksum for each kernel's source; or
/// the planner's refusal.
std::string dump_on_every_model(const Program& program, const Overrides& options);

}  // namespace einfuse::cuda
