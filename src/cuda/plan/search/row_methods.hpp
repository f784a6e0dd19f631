// The ways to run an epilogue's reductions in the product's kernel, without storing its sums.
#pragma once

#include <optional>

#include "cuda/plan/kernel/family.hpp"
#include "cuda/plan/rows/long_rows.hpp"

namespace einfuse::cuda::rows {

struct Method {
  Choice first;  ///< Its seconds are those of the whole method.
  Sequel sequel{};
};

/// The fastest method that the options allow; with batch_invariant, the first that applies.
std::optional<Method> best_method(const Problem& problem, const Family& family, const Context& context);

}  // namespace einfuse::cuda::rows
