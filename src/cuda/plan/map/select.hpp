// Plans the kernel of device/map/select.hpp.
#pragma once

#include <string_view>

#include "cuda/plan/context.hpp"

namespace einfuse::cuda {

/// Appends the steps of a problem for which `is_bare_selection` holds.
void plan_selection(const Problem& problem, std::string_view purpose, Context& context);

}  // namespace einfuse::cuda
