// Plans with the options that tuning has stored.
#pragma once

#include "cuda/tuning/key.hpp"

namespace einfuse::cuda {

/// The plan of the program's entry in the tuning file. It is the planner's own if there are overrides, if the program
/// is batch invariant, or if there is no entry that can be used. Faults of the file fail no call: they are warnings.
Steps preferred_plan(Program program, const Gpu& gpu, const Overrides& overrides);

}  // namespace einfuse::cuda
