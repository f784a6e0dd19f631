// Finds the arrangement and the design that the cost model expects to be fastest.
#pragma once

#include <optional>

#include "cuda/plan/product/design.hpp"

namespace einfuse::cuda {

struct Choice {
  Arrangement arrangement;
  Design design;
  double seconds = 0;
};

/// There is none if no design fits the problem and the options.
std::optional<Choice> search(const Problem& problem, const Context& context);

std::string_view name_of(Schedule schedule);

}  // namespace einfuse::cuda
