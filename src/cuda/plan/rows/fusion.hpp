// What a product kernel that reduces along its columns asks of the search and of the spec.
#pragma once

#include <vector>

#include "cuda/plan/kernel/spec.hpp"

namespace einfuse::cuda::rows {

/// Makes the arrangement's kernel reduce as `request` says. False if the reduced mode is not among its columns.
bool fuse_rows(Arrangement& arrangement, const RowRequest& request);

/// Those of a family's shapes that can reduce the arrangement's rows, with the clusters that whole rows need.
std::vector<Tiling> fitted_shapes(const Arrangement& arrangement, const std::vector<Tiling>& shapes);

/// The one box that the tile's columns may have.
Box columns_of(const Arrangement& arrangement, int length);

/// Whether the output may be the input's own memory.
bool may_alias(const Tensor& output, const Tensor& input);

}  // namespace einfuse::cuda::rows
