// The backward pass of an epilogue, as the text of another epilogue.
#pragma once

#include <string>
#include <vector>

#include "epilogue/expression.hpp"

namespace einfuse::epilogue {

struct GradientRequest {
  bool accumulator = true;            ///< Whether d(acc) is wanted.
  std::vector<std::string> inputs{};  ///< The floating arrays among the inputs whose gradients are wanted.
  /// Per forward result, whether it has an upstream gradient. Empty means all. Results that are not floating have none.
  std::vector<bool> upstream{};
  /// Whether an upstream gradient may serve as d(acc). If not, the text gives a copy.
  bool may_pass_upstream = true;
  /// If there are any, the text is the epilogue of a product whose output modes have these names, and whose `acc` is
  /// the only upstream gradient. It then reads the forward `acc` as the input `accumulator_name`.
  std::vector<std::string> product_modes{};
};

/// Run as einsum(spec, operands, epilogue, inputs) with the forward call's spec. Where it needs neither `acc` nor
/// selectors, any contraction with the same output modes and extents will do, such as one operand with zero strides.
struct Gradient {
  /// Empty if it would have no result. Its results are d(acc), unless that is unwanted or zero, with all of the spec's
  /// output modes; then those of `inputs`. None is cast: choose their types with `out_types`.
  std::string epilogue;
  bool needs_accumulator = false;
  bool needs_selectors = false;  ///< The text reads an input along a fixed mode.
  bool has_accumulator_gradient = false;
  /// If not negative, d(acc) is this forward result's upstream gradient, unchanged, and `epilogue` leaves it out.
  int accumulator_gradient_is_upstream = -1;

  std::string accumulator_name;
  /// The forward inputs that the text reads: pass these and no others.
  std::vector<std::string> forward_inputs;
  /// Per forward result, the name under which the text reads its upstream gradient; empty if it does not.
  std::vector<std::string> upstream_names;

  /// Where a result lies in an input's gradient.
  struct InputGradient {
    std::string name;
    /// The result's axis along each of the input's dimensions, except those of extent 1. Dimensions that share an axis
    /// are a diagonal, off which the gradient is zero.
    std::vector<int> axes;
    /// If the input is read along a fixed mode, this stands in place of `axes`: the mode of each of its dimensions.
    /// The result then has `result_modes`, and the selectors must still scatter it.
    std::vector<int> modes{};
    ModeSet result_modes = 0;
  };
  /// In the order of the request. An input whose gradient is zero is left out. One that is read under
  /// several different subscripts is listed once for each: add them up.
  std::vector<InputGradient> inputs;
};

/// `request.upstream` and `stored_types` have an entry for each result.
Gradient differentiate(const Expression& expression, const Scope& scope, const GradientRequest& request,
                       const std::vector<DType>& stored_types);

}  // namespace einfuse::epilogue
