// The CUDA back end.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cuda/plan/search/planner.hpp"
#include "problem/executable.hpp"

namespace einfuse::cuda {

/// Gives programs that will probably run soon, such as the backward pass of those being prepared.
using Forecast = std::function<std::vector<Program>()>;

/// Plans each program for GPU `device`, then compiles all their kernels side by side and loads them. The forecast is
/// asked only if something must be compiled, and its kernels then compile beside the others.
std::vector<std::unique_ptr<Executable>> prepare(std::vector<Program> programs, int device, const Options& options,
                                                 const Forecast& forecast = {});

/// Compiles and loads the kernels of steps that were planned for GPU `device`.
std::unique_ptr<Executable> load(Steps steps, int device);

/// One line per step.
std::string explain(const Steps& steps);

}  // namespace einfuse::cuda
