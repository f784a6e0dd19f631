// Rewrites a product with a norm: its kernel stores the norm's argument in 16 bits, and a row pass normalises that.
//
// A norm's result is its argument times a factor, so it keeps the argument's relative error. Two cases need more. Each
// part of a row is stored less its own mean where LayerNorm would cancel, and over its own magnitude where the type is
// f16, whose range the argument may leave.
#pragma once

#include <optional>

#include "cuda/plan/kernel/arrangement.hpp"
#include "cuda/plan/rows/norm.hpp"

namespace einfuse::cuda::rows {

struct NarrowRows {
  Problem kernel;
  std::optional<RowRequest> request;  ///< For the parts' means and magnitudes.
  Problem pass;
};

/// There is no result unless the norm's outputs have one type of 16 bits. Where parts are needed, `width` must divide a
/// row.
std::optional<NarrowRows> narrow_rows(const Problem& problem, const Norm& norm, int width, Buffers& buffers);

}  // namespace einfuse::cuda::rows
