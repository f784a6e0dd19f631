// The rules of the product kernel for every GPU from Ampere on, device/sm80.
#pragma once

#include "cuda/plan/product/family.hpp"

namespace einfuse::cuda::sm80 {

const Family& family();

/// See device/sm80/units.hpp.
enum class Unit : std::uint8_t { kTensor, kWidening, kDouble, kScalar };
Unit unit_of(const Problem& problem, const Gpu& gpu);

inline int threads_of(const Config& config) { return 128 * config.warpgroups(); }

// The family's methods of these names.
double least_seconds(const Arrangement& arrangement, const Config& config, const Gpu& gpu);
double seconds(const Arrangement& arrangement, const Design& design, const Gpu& gpu);

}  // namespace einfuse::cuda::sm80
