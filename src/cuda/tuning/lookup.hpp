// Plans with the options that tuning has stored.
#pragma once

#include "cuda/tuning/file.hpp"

namespace einfuse::cuda {

/// Covers the GPU's model and the program's structure, types, extents, strides and alignments, but no value.
TuningFile::Key tuning_key(const Program& program, const Gpu& gpu);

/// The plan of the program's entry in the tuning file, with a line that says so. It is the planner's own if there are
/// overrides, if the program is batch invariant, or if the file or the entry cannot be used.
Steps preferred_plan(Program program, const Gpu& gpu, const Overrides& overrides);

}  // namespace einfuse::cuda
