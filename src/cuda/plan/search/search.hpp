// Finds the arrangement and the design that the cost model expects to be fastest.
#pragma once

#include <optional>

#include "cuda/plan/kernel/family.hpp"

namespace einfuse::cuda {

/// There is none if no design fits the problem and the options.
std::optional<Choice> search(const Problem& problem, const Family& family, const Context& context,
                             const std::optional<RowRequest>& rows = std::nullopt);

}  // namespace einfuse::cuda
