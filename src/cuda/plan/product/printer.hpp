// Prints the declarations of a product kernel.
#pragma once

#include <span>

#include "cuda/plan/product/family.hpp"

namespace einfuse::cuda {

Step print_product(const Choice& choice, const Context& context);

// Types of device/tile/shared_layout.hpp.
std::string print_axes(const Printing& printing, const SharedLayout& layout);
std::string print_dimensions(KernelBuilder& kernel, const TmaPlan& plan, std::span<const int> modes);
std::string print_copy(const TmaCopy& copy, int map, int offset, int issuer);

}  // namespace einfuse::cuda
