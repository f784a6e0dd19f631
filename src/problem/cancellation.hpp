// Reorders arithmetic that would cancel.
#pragma once

#include "problem/problem.hpp"

namespace einfuse {

/// A logsumexp is a maximum plus a small logarithm, which a large maximum absorbs. In the result, a difference with one
/// subtracts the large terms first, and the logarithm of a softmax is its log_softmax, which does not underflow.
/// Each back end does this for itself: tuning files name programs as they come.
Problem with_exact_differences(Problem problem);

}  // namespace einfuse
