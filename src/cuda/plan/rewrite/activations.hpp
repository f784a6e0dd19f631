// Finds activations that an epilogue spells out, as PyTorch's decompositions and the derivative of GELU do.
#pragma once

#include "problem/problem.hpp"

namespace einfuse::cuda {

/// Where a result has 16 bits, the sigmoid, SiLU and the normal distribution replace their longer spellings.
Problem with_whole_activations(Problem problem);

}  // namespace einfuse::cuda
