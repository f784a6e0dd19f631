// Elastic kernels take a tile's width, the cluster's shape, and the count and offsets of their stages at run time. So
// the planner can fit a matrix product's tiles to its extents, and still compile only a few kernels for all of them.
#pragma once

#include "cuda/plan/kernel/family.hpp"

namespace einfuse::cuda::sm90 {

/// Whether it is one product of matrices, or a batch of them.
bool is_matrix_product(const Arrangement& arrangement);

/// Whether elastic kernels serve the product well enough that the menu needs no others. Beside matrix products, they
/// serve those of two matrices whose result interleaves the modes, as an attention layer's projections do.
bool suits_elastic_kernels(const Arrangement& arrangement, const Gpu& gpu);

/// Those kernels, each at its capacity. TMA must read both operands.
std::vector<Tiling> elastic_kernels(const Arrangement& arrangement, const Loaders& loaders, Breadth breadth,
                                    const Options& options);

/// How an operand is loaded. See SliceLoader in device/pipeline/tma_loader.hpp.
struct Slices {
  struct Load {
    int pieces = 0;
    int last_piece = 0;  ///< Its rows or columns.
    int bytes = 0;
  };

  int count = 1;
  int lines = 0;  ///< In each slice of a panel.
  int piece = 0;  ///< Rows or columns.
  int plane_bytes = 0;
  Load whole;
  Load edge;
  std::int64_t edge_start = 0;
};

Slices slices_of(const Problem& problem, const KernelSpec& spec, Side side);

}  // namespace einfuse::cuda::sm90
