// Elastic kernels take a tile's width, the cluster's shape and the layout of shared memory at run time. So the planner
// can fit a matrix product's tiles to its extents, and still compile only a few kernels for all of them.
#pragma once

#include "cuda/plan/kernel/family.hpp"

namespace einfuse::cuda::sm90 {

/// Whether it is one product of matrices, or a batch of them, with a pointwise epilogue.
bool is_matrix_product(const Arrangement& arrangement);
/// Whether TMA also reads both.
bool may_be_elastic(const Arrangement& arrangement, const Loaders& loaders, const Context& context);

/// The widths for which an elastic configuration's kernel has an instruction.
std::vector<int> elastic_widths(const Tiling& tiling);

/// The best configuration of each kernel, the fastest first.
std::vector<Tiling> elastic_shapes(const Arrangement& arrangement, const Loaders& loaders, int depth,
                                   const Context& context);

/// How an operand is loaded. See ElasticLoader in device/pipeline/tma_loader.hpp.
struct Slices {
  struct Load {
    int pieces = 0;
    int bytes = 0;
  };

  int lines = 0;  ///< In each block's slice of a panel.
  int piece = 0;  ///< Rows or columns.
  Load whole;
  Load edge;
  std::int64_t edge_start = 0;
  int last_piece = 0;
};

/// There are none if the blocks that share the operand cannot each take whole periods of the swizzle.
std::optional<Slices> slices_of(const Problem& problem, const KernelSpec& spec, Side side);

/// The same tile from an elastic kernel, if there is one for it.
Tiling made_elastic(Tiling tiling);
/// The same tile from a kernel of less capacity, or else from one that is not elastic.
Tiling with_fewer_registers(Tiling tiling);

}  // namespace einfuse::cuda::sm90
