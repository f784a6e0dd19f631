// Plans the kernels that take their values from memory and use no tensor core.
#pragma once

#include <string_view>

#include "cuda/plan/context.hpp"

namespace einfuse::cuda {

/// Appends the steps of any problem that has no product. `purpose` opens their descriptions: "pack A".
void plan_map(const Problem& problem, std::string_view purpose, Context& context);

/// The same problem with its product written out in the graph, as sums of products of inputs.
Problem without_product(const Problem& problem);

}  // namespace einfuse::cuda
