// Keeps a large product out of memory where all results are reductions, but no one kernel can run them all.
#pragma once

#include <array>
#include <optional>

#include "cuda/plan/options.hpp"
#include "problem/problem.hpp"

namespace einfuse::cuda::rows {

/// The workspace that suits a product whose sums reach the results only through reductions: a twentieth of those sums
/// in 16 bits, or an amount that is small anyway. Any other problem has none.
std::optional<std::int64_t> lean_workspace_of(const Problem& problem);

/// Whether the problem's sums would take more than that, or than the option `workspace`.
bool must_not_store_sums(const Problem& problem, const Options& options);

/// A problem that stores the first reductions, and one that reads them and runs the product again if it must. There
/// is none if all reductions of the sums are alike, and nothing reduces them further.
std::optional<std::array<Problem, 2>> peeled(const Problem& problem, Buffers& buffers);

}  // namespace einfuse::cuda::rows
