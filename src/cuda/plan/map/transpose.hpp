// Plans the kernel of device/map/transpose.hpp.
#pragma once

#include <optional>
#include <string_view>

#include "cuda/plan/context.hpp"

namespace einfuse::cuda::map {

/// The step for a simplified pointwise problem whose outputs have every mode; nothing where a sweep serves better.
std::optional<Step> transpose_step(const Problem& problem, std::string_view purpose, const Context& context);

}  // namespace einfuse::cuda::map
