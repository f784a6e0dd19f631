// The backward pass of linear_cross_entropy, with at most a slab of the logits' gradient in memory.
#pragma once

#include <cstdint>

#include "api/description.hpp"
#include "api/loss_formulas.hpp"

namespace einfuse::api {

/// The call's results are the loss, perhaps each row's logsumexp, and last that logsumexp as an excess and a shift.
/// Only the first two results may have an upstream gradient.
struct LossBackward {
  LossFormulas formulas;

  /// Slabs run along the classes: each finishes its rows of the weight's gradient, and adds to a wide sum for x's.
  void operator()(const BackwardPass& pass) const;
};

}  // namespace einfuse::api
