// Prints an epilogue that reduces along a tile's rows, as device/rows/reducer.hpp describes it.
#pragma once

#include <span>
#include <string>

#include "cuda/plan/product/family.hpp"

namespace einfuse::cuda::rows {

/// Adds `Graph` and `Rows` to the kernel's configuration. Tensors' strides are listed along `modes`.
void declare_rows(const Choice& choice, Printing& printing, std::span<const int> modes);

/// For `explain`.
std::string describe_rows(const Choice& choice);

}  // namespace einfuse::cuda::rows
