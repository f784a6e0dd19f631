// Turns a Program into kernel launches: a pure function of the program and a description of the GPU.
#pragma once

#include "cuda/plan/context.hpp"

namespace einfuse::cuda {

Steps plan(Program program, const Gpu& gpu, const Options& options);

}  // namespace einfuse::cuda
