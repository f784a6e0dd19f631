// A call as a forward pass that keeps what its backward pass reads, and that backward pass.
#pragma once

#include <optional>
#include <vector>

#include "api/routine.hpp"
#include "api/tape.hpp"

namespace einfuse::api {

/// In both passes, the first slots are the values of the tape, which begin with the call's arguments.
class Training {
 public:
  /// What a backward pass is given. Its slots are the tape's values, the upstream gradients that there are, and the
  /// outputs.
  struct Given {
    std::vector<ConstView> saved;  ///< They may have come back from elsewhere, with other strides.
    /// For each of the forward pass's results, unless it is zero.
    std::vector<std::optional<ConstView>> upstream;
    /// Empty, or a dense array for each wanted gradient. Otherwise each is laid out like its argument.
    std::vector<ConstView> outputs{};
    Precision precision = Precision::kHighest;
  };

  /// With no wanted gradient, the forward pass only runs the stages one by one.
  Training(const Call& call, const Analysis& analysis, const GradientTypes& wanted);

  [[nodiscard]] const Tape& tape() const { return tape_; }
  /// How many of the call's results its caller sees.
  [[nodiscard]] int results() const { return std::ssize(tape_.results) - call_.description().kept_results; }
  /// The slots of the arrays that the backward pass may read.
  [[nodiscard]] const std::vector<int>& saved() const { return saved_; }

  /// Its results are those that the caller sees, and then the saved slots.
  [[nodiscard]] Routine forward() const;
  /// It has a result for each argument: the slot of its gradient, if that is wanted.
  [[nodiscard]] Routine backward(const Given& given) const;
  /// What the forward pass saves, and a dense upstream gradient for each of its first `results` results.
  [[nodiscard]] Given usual(int results) const;

 private:
  Call call_;
  Tape tape_;
  std::vector<int> saved_;
};

}  // namespace einfuse::api
