// Plans the pass that finishes a softmax whose parts are stored relative to their own maxima.
#pragma once

#include "cuda/plan/context.hpp"
#include "cuda/plan/rewrite/pass.hpp"

namespace einfuse::cuda::rows {

struct Rescaling {
  /// Pointwise and in place. Its other inputs have mode `part` and lack `along`; the output is the other way round.
  Problem problem;
  int along = 0;
  int part = 0;
  int width = 0;  ///< The steps of `along` in one of `part`.
};

/// The kernel of device/rows/rescale.hpp. It takes only a bare product with contiguous rows.
std::optional<Step> rescaling_step(const Rescaling& rescaling, const Gpu& gpu);

/// The same work for the memory-source kernels: a pass over the whole parts, and one over what is left of each row.
std::vector<Pass> rescaling_passes(Rescaling rescaling);

}  // namespace einfuse::cuda::rows
