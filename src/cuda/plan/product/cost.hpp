// The cost model: estimated seconds, from the problem's structure and the GPU's description.
#pragma once

#include "cuda/plan/product/design.hpp"

namespace einfuse::cuda {

/// Every element of every tensor, once.
double traffic_bytes(const Problem& problem);

/// A pass by the memory-source kernels, or a product that they compute.
double map_seconds(const Problem& problem, const Gpu& gpu);

/// The passes before and after the product kernel.
double passes_seconds(const Arrangement& arrangement, int splits, const Gpu& gpu);

/// No design of this configuration is faster.
double least_kernel_seconds(const Arrangement& arrangement, const Config& config, const Gpu& gpu);

double kernel_seconds(const Arrangement& arrangement, const Design& design, const Gpu& gpu);

}  // namespace einfuse::cuda
