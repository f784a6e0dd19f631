// The CUDA back end.
#pragma once

#include <memory>

#include "cuda/plan/planner.hpp"
#include "problem/executable.hpp"

namespace einfuse::cuda {

/// Plans the program for GPU `device`, then compiles and loads its kernels.
std::unique_ptr<Executable> prepare(Program program, int device, const Overrides& overrides);

}  // namespace einfuse::cuda
