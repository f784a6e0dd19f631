// The name under which a program stands in the tuning file.
#pragma once

#include "cuda/tuning/file.hpp"

namespace einfuse::cuda {

/// Covers the GPU's model and the program's structure, types, extents, strides and alignments, but no value. It is part
/// of the file's format: a call keeps its key in every release, so the front end must keep making the same Program.
TuningFile::Key tuning_key(const Program& program, const Gpu& gpu);

}  // namespace einfuse::cuda
