// Plans the pass that finishes a softmax whose parts are stored relative to their own maxima.
#pragma once

#include "cuda/plan/context.hpp"

namespace einfuse::cuda::rows {

struct Rescaling {
  /// Pointwise and in place. Its other inputs have mode `part` and lack `along`; the output is the other way round.
  Problem problem;
  int along = 0;
  int part = 0;
  int width = 0;  ///< The steps of `along` in one of `part`.
};

void plan_rescaling(const Rescaling& rescaling, Context& context);

}  // namespace einfuse::cuda::rows
