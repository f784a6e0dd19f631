// Rewrites of a Program that spare the rest of the CPU back end its special cases.
#pragma once

#include "problem/problem.hpp"

namespace einfuse::cpu {

/// Whether a caller may pass the same view for both.
bool may_be_same_view(const Tensor& output, const Tensor& input);
bool may_overwrite_input(const Problem& problem, const Tensor& output);

/// In the result, every product has matrices worth the name and no addends, and an output that may be an input has
/// every mode.
Program without_special_cases(Program program);

}  // namespace einfuse::cpu
