// Rewrites a product, a norm and a second product so that no pass normalises: a row's scale commutes with the second
// product, which applies it to its sums.
//
// The first product stores (x - c) * gamma, where c is 0 for RMSNorm. For LayerNorm it is a rough mean from a sample of
// the row, so that a large mean does not swamp the rounding. With W as the second weight, the second product's sums are
//
//   (sums - (mean - c) * (W gamma)) / deviation + W beta.
#pragma once

#include <optional>
#include <vector>

#include "cuda/plan/options.hpp"
#include "problem/problem.hpp"

namespace einfuse::cuda::rows {

/// The problems that take the place of the program's only two. There are none unless the first hands the second a norm
/// in bf16, whose range holds the values before they are scaled.
std::vector<Problem> folded(const std::vector<Problem>& problems, const Options& options, Buffers& buffers);

}  // namespace einfuse::cuda::rows
