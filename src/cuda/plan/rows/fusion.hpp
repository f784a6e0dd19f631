// What a product kernel that reduces along its columns asks of the search and of the spec.
#pragma once

#include <vector>

#include "cuda/plan/kernel/spec.hpp"

namespace einfuse::cuda::rows {

/// Makes the arrangement's kernel reduce as `request` says. False if the reduced mode is not among its columns.
bool fuse_rows(Arrangement& arrangement, const RowRequest& request);

/// Gives the tiling the blocks side by side that a whole row needs. False if it cannot reduce the arrangement's rows.
bool span_rows(const Arrangement& arrangement, bool has_clusters, Tiling& tiling);

/// The one box that the tile's columns may have.
Box columns_of(const Arrangement& arrangement, int length);

/// Whether the output may be the input's own memory.
bool may_alias(const Tensor& output, const Tensor& input);

}  // namespace einfuse::cuda::rows
