// The rules of the product kernel for every GPU from Ampere on, device/sm80.
#pragma once

#include "cuda/plan/kernel/family.hpp"

namespace einfuse::cuda::sm80 {

const Family& family();

Unit unit_of(const Problem& problem, const Gpu& gpu);

inline int threads_of(const Tiling& tiling) { return kWarpgroupThreads * tiling.warpgroups(); }

// The family's methods of these names.
double least_seconds(const Arrangement& arrangement, const Tiling& tiling, const Gpu& gpu);
double seconds(const Arrangement& arrangement, const KernelSpec& spec, const Gpu& gpu);

}  // namespace einfuse::cuda::sm80
