// Prints an epilogue that reduces along a tile's rows, as device/rows/reducer.hpp describes it.
#pragma once

#include <span>
#include <string>

#include "cuda/plan/kernel/family.hpp"

namespace einfuse::cuda::rows {

/// See DeclareRows.
std::string declare_rows(const Choice& choice, Printing& printing, std::span<const int> modes);

}  // namespace einfuse::cuda::rows
