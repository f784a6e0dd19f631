// What a product kernel that reduces along its columns asks of the search and of the design.
#pragma once

#include <vector>

#include "cuda/plan/product/design.hpp"

namespace einfuse::cuda::rows {

/// Makes the arrangement's kernel reduce as `request` says. False if the reduced mode is not among its columns.
bool fuse_rows(Arrangement& arrangement, const RowRequest& request);

/// Those of a family's shapes that can reduce the arrangement's rows, with the clusters that whole rows need.
std::vector<Config> fitted_shapes(const Arrangement& arrangement, const std::vector<Config>& shapes);

/// The one box that the tile's columns may have.
Box columns_of(const Arrangement& arrangement, int length);

/// How many parts of a row meet in the kernel.
int parts_of(const RowFusion& fusion, const Config& config);

/// The warpgroups of a block that hold different rows.
inline int inboxes_of(const Config& config) { return config.teams * config.group_rows; }

/// The shared memory of device/rows/exchange.hpp.
int exchange_bytes(const RowFusion& fusion, const Config& config);

/// Whether the output may be the input's own memory.
bool may_alias(const Tensor& output, const Tensor& input);

}  // namespace einfuse::cuda::rows
