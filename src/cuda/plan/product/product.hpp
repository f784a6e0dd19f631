// Plans a problem that has a product.
#pragma once

#include "cuda/plan/context.hpp"

namespace einfuse::cuda {

void plan_product(const Problem& problem, Context& context);

}  // namespace einfuse::cuda
