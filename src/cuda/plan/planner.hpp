// Turns a Program into kernel launches: a pure function of the program and a description of the GPU.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "cuda/types/gpu.hpp"
#include "cuda/types/step.hpp"
#include "problem/problem.hpp"

namespace einfuse::cuda {

/// Choices forced on the planner by tests, benchmarks and tuning, such as {"schedule", "pingpong"}.
using Overrides = std::map<std::string, std::string, std::less<>>;

Steps plan(Program program, const Gpu& gpu, const Overrides& overrides);

}  // namespace einfuse::cuda
