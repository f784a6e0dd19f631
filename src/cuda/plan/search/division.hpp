// Chooses the extents of the slabs in which a problem keeps to a budget of workspace.
#pragma once

#include <cstdint>
#include <vector>

#include "cuda/plan/context.hpp"
#include "cuda/plan/search/trial.hpp"

namespace einfuse::cuda {

/// The extents of a slab, and what the whole problem costs in such slabs.
struct Division {
  std::vector<std::int64_t> lengths;
  std::int64_t bytes = 0;
  double seconds = 0;

  [[nodiscard]] ModeSet cut_modes(const Problem& problem) const;
};

inline ModeSet contracted_modes(const Problem& problem) { return problem.product ? problem.product->contracted : 0; }

/// The modes whose positions have nothing to do with each other.
ModeSet free_modes(const Problem& problem);

/// `whole` is the problem's plan with no slabs. The result may still pass the budget, and may cut nothing.
Division division_within(std::int64_t budget, const Problem& problem, const Trial& whole, const Context& context);

}  // namespace einfuse::cuda
