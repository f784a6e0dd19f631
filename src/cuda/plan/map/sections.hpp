// Cuts a problem whose one kernel would be slow to compile into sections.
#pragma once

#include <vector>

#include "problem/problem.hpp"

namespace einfuse::cuda::map {

/// For a pruned problem: others that run in turn, and hand on their values through temporaries. Only the last writes
/// the outputs. It is empty if the problem is short enough.
std::vector<Problem> sections_of(const Problem& problem, Buffers& buffers);

}  // namespace einfuse::cuda::map
