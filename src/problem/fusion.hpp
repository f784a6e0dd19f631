// One einsum with its epilogue: checked without data, then written into a Program.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "core/key.hpp"
#include "einfuse/options.hpp"
#include "einfuse/plan.hpp"
#include "epilogue/expression.hpp"
#include "epilogue/gradient.hpp"
#include "problem/problem.hpp"
#include "problem/spec.hpp"

namespace einfuse {

class Fusion {
 public:
  /// Each operand is an array; views are normalised. Texts that were read before, for the same types and ranks, are
  /// only checked against the new extents.
  Fusion(std::string_view spec, std::span<const Input> operands, const epilogue::Source& source,
         std::vector<Input> inputs);

  /// Equal for those that differ only in extents.
  [[nodiscard]] const Key& structure() const { return structure_->key; }
  [[nodiscard]] const Contraction& contraction() const { return contraction_; }
  [[nodiscard]] const epilogue::Scope& scope() const { return scope_; }
  [[nodiscard]] const epilogue::Expression& expression() const { return structure_->expression; }
  /// To which the operands promote.
  [[nodiscard]] DType operand_type() const { return operand_type_; }
  [[nodiscard]] int results() const { return static_cast<int>(expression().results.size()); }
  /// The mode of each of the result's dimensions.
  [[nodiscard]] std::vector<int> dimensions_of(int result) const {
    return expression().dimensions_of(term_of(result).modes);
  }
  /// With the type that it has unless the caller asks for another.
  [[nodiscard]] ResultType result_type(int result) const;
  /// Whether the result has 4 bits, and so two elements in each byte along its last dimension.
  [[nodiscard]] bool is_packed(int result) const;
  /// Whether the result may be written over the input, if both have one address.
  [[nodiscard]] bool may_replace(int result, const ConstView& output, int input) const;
  /// The output's part of a spec with the same modes. It has an ellipsis.
  [[nodiscard]] std::string output_subscripts() const;
  /// The output modes that a reduction, a selection, a slice, `index`, `extent` or a random number names.
  [[nodiscard]] ModeSet named_modes() const;
  /// As epilogue::differentiate, but worked out once for all extents. Results that are not floating have no upstream.
  [[nodiscard]] std::shared_ptr<const epilogue::Gradient> gradient(epilogue::GradientRequest request,
                                                                   const std::vector<DType>& stored_types) const;

  struct Placed {
    int buffer = 0;
    ConstView view;
  };
  struct Memory {
    std::vector<Placed> operands;
    std::vector<int> inputs;  ///< A buffer for each array, a place among the scalars for each number.
    std::vector<std::pair<int, Placed>> stores;  ///< A result, and where it goes.
    bool are_checked = false;                    ///< The selectors' integers come from the library.
  };
  void append_to(Program& program, Memory memory, const Settings& settings) const;

 private:
  /// What the texts mean at any extents.
  struct Structure {
    Key key;
    Spec spec;
    epilogue::Expression expression{};
  };

  /// Sets the contraction, the operands' type, and the scope but for its inputs.
  void bind(const Spec& spec, std::span<const OperandShape> shapes, std::span<const Input> operands);
  /// Of the selectors that the caller has given.
  void append_requirements(Program& program, const Memory& memory) const;
  /// Whether it is a copy of a quantised operand.
  [[nodiscard]] bool only_decodes(const Memory& memory) const;
  /// With operands and results that a Problem can name.
  void append_product(Program& program, const Memory& memory, const Settings& settings) const;
  [[nodiscard]] const epilogue::Term& term_of(int result) const {
    return expression().terms[expression().results[result]];
  }

  std::shared_ptr<const Structure> structure_;
  Contraction contraction_;
  DType operand_type_ = DType::kF32;
  epilogue::Scope scope_;
};

}  // namespace einfuse
