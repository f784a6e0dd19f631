// Prints the declarations of a product kernel.
#pragma once

#include <span>

#include "cuda/plan/kernel/family.hpp"

namespace einfuse::cuda {

/// Adds `Graph` and `Rows` to the Config of a kernel that reduces, and returns its share of the explanation. Tensors'
/// strides are listed along `modes`.
using DeclareRows = std::string (*)(const Choice& choice, Printing& printing, std::span<const int> modes);

/// Adds what the kernel needs of workspace to the plan's buffers. A product with groups has their table.
Step print_product(const Choice& choice, DeclareRows declare_rows, std::optional<Address> table, Context& context);

/// What a warpgroup leaves in the workspace under stream-K. See device/sm90/stream_sum.hpp.
int segment_bytes_of(const Choice& choice);

// Types of device/tile/shared_layout.hpp.
Code print_axes(const Printing& printing, const SharedLayout& layout);
Code print_dimensions(KernelBuilder& kernel, const TmaPlan& plan, std::span<const int> modes);
Code print_copy(const TmaCopy& copy, int map, int offset, int issuer);

}  // namespace einfuse::cuda
