// Finds activations that an epilogue spells out, as PyTorch's decompositions do.
#pragma once

#include "problem/problem.hpp"

namespace einfuse::cuda {

/// Where a result has 16 bits, the sigmoid, SiLU and GELU replace their longer spellings.
Problem with_whole_activations(Problem problem);

}  // namespace einfuse::cuda
