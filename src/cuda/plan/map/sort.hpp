// Plans the kernels of device/map/sort.hpp.
#pragma once

#include "cuda/plan/context.hpp"

namespace einfuse::cuda {

void plan_sorting(const Sorting& sorting, Context& context);

}  // namespace einfuse::cuda
