// The forms of the named calls that only the bindings offer.
#pragma once

#include <optional>

#include "einfuse/plan.hpp"

namespace einfuse::api {

// As Call's functions of these names. Without `gamma` the norm has no scale.
Call linear_layernorm(const ConstView& x, const ConstView& weight, const std::optional<ConstView>& gamma,
                      const LinearLayerNormOptions& options);
Call linear_layernorm_linear(const ConstView& x, const ConstView& w0, const std::optional<ConstView>& gamma,
                             const ConstView& w1, const LinearLayerNormLinearOptions& options);

/// With `in_terms`, each row's logsumexp is two more results whose sum it is: a small excess, and a finite shift.
Call linear_cross_entropy(const ConstView& x, const ConstView& weight, const ConstView& target,
                          const LinearCrossEntropyOptions& options, bool in_terms);

}  // namespace einfuse::api
