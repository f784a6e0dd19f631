// Makes one complex tensor of the two that hold its parts, so that a kernel moves whole numbers.
#pragma once

#include "problem/problem.hpp"

namespace einfuse::cuda {

/// Each leaves out the tensors that are not aligned to a whole number.
Problem with_complex_inputs(Problem problem, const Buffers& buffers);
Problem with_complex_outputs(Problem problem, const Buffers& buffers);

}  // namespace einfuse::cuda
