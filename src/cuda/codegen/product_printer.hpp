// Prints the declarations of a product kernel.
#pragma once

#include "cuda/plan/product/search.hpp"

namespace einfuse::cuda {

Step print_product(const Choice& choice, const Context& context);

}  // namespace einfuse::cuda
