// The CUDA back end.
#pragma once

#include <memory>
#include <string>

#include "cuda/plan/search/planner.hpp"
#include "problem/executable.hpp"

namespace einfuse::cuda {

/// Plans the program for GPU `device`, then compiles and loads its kernels.
std::unique_ptr<Executable> prepare(Program program, int device, const Options& options);

/// Compiles and loads the kernels of steps that were planned for GPU `device`.
std::unique_ptr<Executable> load(Steps steps, int device);

/// One line per step.
std::string explain(const Steps& steps);

}  // namespace einfuse::cuda
