// The detour for coded operands that a product cannot read as they are: passes that store their values.
#pragma once

#include <vector>

#include "problem/problem.hpp"

namespace einfuse {

/// Problems that write the codes' values to `to`. All tensors lie along the modes of `space`, of which only the extents
/// and names count.
std::vector<Problem> decoding_of(const Problem& space, const Tensor& codes, const Coding& coding, const Tensor& to,
                                 Buffers& buffers);

/// The type that holds the values as a product of that operand type takes them.
DType decoded_type_of(const Coding& coding, DType operand_type);

/// Problems that decode the product's operands into temporaries, and then one that reads those.
std::vector<Problem> without_codings(Problem problem, Buffers& buffers);

/// `sliced` may cut the mode only at multiples of this, so that no block and no byte is divided.
std::int64_t slicing_unit_of(const Problem& problem, int mode);

}  // namespace einfuse
