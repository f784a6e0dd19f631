// The cost model: estimated seconds, from the problem's structure and the GPU's description.
#pragma once

#include "cuda/plan/kernel/spec.hpp"

namespace einfuse::cuda {

constexpr double kLaunchSeconds = 2.0e-6;

double memory_seconds(double bytes, const Gpu& gpu);
double clock_seconds(double clocks, const Gpu& gpu);

/// Two limits that overlap well, but not perfectly.
double overlapped(double first, double second);

/// Every element of every tensor, once.
double traffic_bytes(const Problem& problem);

/// A pass by the memory-source kernels, or a product that they compute.
double map_seconds(const Problem& problem, const Gpu& gpu);

/// The passes before and after the product kernel.
double passes_seconds(const Arrangement& arrangement, int splits, const Gpu& gpu);

/// The clocks of one warpgroup's epilogue, while `sharers` warpgroups run theirs.
double epilogue_clocks(const Problem& problem, const KernelSpec& spec, int sharers);

/// The bytes that cross the memory bus, weighted by how scattered they are.
double scattered_bytes(const Arrangement& arrangement, const Tiling& tiling);

/// What the splits add to the pass that sums them.
double split_sums_seconds(const Arrangement& arrangement, int splits, const Gpu& gpu);

/// What the epilogue does, whatever the tile.
struct EpilogueWork {
  double instructions = 0;  ///< For each element, its store included.
  double input_bytes = 0;   ///< For each element, weighed against a byte stored.
  double input_clocks = 0;  ///< A chunk's wait.
};
EpilogueWork epilogue_work(const Problem& problem, const Staging& staging, int row_mode, int column_mode,
                           bool loads_ahead);

}  // namespace einfuse::cuda
