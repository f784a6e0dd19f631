// Turns a Program into kernel launches: a pure function of the program and a description of the GPU.
#pragma once

#include "cuda/plan/context.hpp"

namespace einfuse::cuda {

Steps plan(Program program, const Gpu& gpu, const Options& options, Survey* survey = nullptr);

/// The ways to compute the program's products, the fastest first. It lists at least those that the cost model expects
/// to take less than `slack` times as long as the best.
std::vector<Candidate> survey(const Program& program, const Gpu& gpu, const Options& options, Breadth breadth,
                              double slack);

}  // namespace einfuse::cuda
