// What the planners of one Program share.
#pragma once

#include "cuda/plan/options.hpp"
#include "cuda/types/gpu.hpp"
#include "cuda/types/step.hpp"

namespace einfuse::cuda {

struct Context {
  const Gpu& gpu;
  const Options& options;
  Steps& plan;  ///< Planners append their temporaries and steps.
};

}  // namespace einfuse::cuda
