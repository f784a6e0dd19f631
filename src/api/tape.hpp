// A call's stages as its backward pass sees them: einsums between numbered values.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/analysis.hpp"

namespace einfuse::api {

/// For each argument, the type of its gradient if that is wanted.
using GradientTypes = std::vector<std::optional<DType>>;

struct Tape {
  struct Entry {
    std::string name;  ///< By which an epilogue reads it.
    Value value;
    std::optional<DType> gradient_type{};  ///< Empty if no wanted gradient depends on the value's.
    int home = 0;                          ///< The value whose array holds it: itself, unless an earlier one is equal.
    int stage = -1;                        ///< The stage that gives it, unless it is an argument.
    ModeSet modes = 0;                     ///< Those of that stage that it has.
    std::optional<DType> decoded_type{};   ///< In which a backward pass reads a quantised argument.
  };
  /// A stage is one link. If it keeps `z`, its sequel is another, over that.
  struct Link {
    std::string spec;
    std::vector<int> operands;
    std::vector<int> inputs;
    std::vector<int> results;
    Fusion fusion;
    bool is_sequel = false;
  };
  struct StageValues {
    std::vector<int> operands;
    std::vector<int> inputs;
    std::vector<int> results{};
    std::optional<int> z{};
  };

  Tape(const Description& call, const Analysis& analysis, const GradientTypes& wanted);

  std::vector<Entry> values;  ///< The call's arguments come first.
  std::vector<StageValues> stages;
  std::vector<Link> links;   ///< Only those that a wanted gradient passes through.
  std::vector<int> results;  ///< The call's.

 private:
  void add_stage(const Description& call, const Analysis& analysis, int number);
  int add_value(Entry entry, const ResultType& type, bool needs_gradient);
  [[nodiscard]] std::vector<Input> inputs_of(const std::vector<int>& numbers) const;
};

/// The floating type in which the gradients of a product of these operands are multiplied.
DType gradient_product_type(const std::vector<DType>& operands);

}  // namespace einfuse::api
