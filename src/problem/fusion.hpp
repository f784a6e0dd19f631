// One einsum with its epilogue: checked without data, then written into a Program.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "einfuse/options.hpp"
#include "einfuse/plan.hpp"
#include "epilogue/expression.hpp"
#include "problem/problem.hpp"
#include "problem/spec.hpp"

namespace einfuse {

class Fusion {
 public:
  /// Each operand is an array; views are normalised.
  Fusion(std::string_view spec, std::span<const Input> operands, const epilogue::Source& source,
         std::vector<Input> inputs);

  [[nodiscard]] const epilogue::Scope& scope() const { return scope_; }
  [[nodiscard]] const epilogue::Expression& expression() const { return expression_; }
  [[nodiscard]] int results() const { return static_cast<int>(expression_.results.size()); }
  /// With the type that it has unless the caller asks for another.
  [[nodiscard]] ResultType result_type(int result) const;
  /// Whether the result may be written over the input, if both have one address.
  [[nodiscard]] bool may_replace(int result, const ConstView& output, int input) const;

  struct Placed {
    int buffer = 0;
    ConstView view;
  };
  struct Memory {
    std::vector<Placed> operands;
    std::vector<int> inputs;  ///< A buffer for each array, a place among the scalars for each number.
    std::vector<std::pair<int, Placed>> stores;  ///< A result, and where it goes.
  };
  void append_to(Program& program, const Memory& memory, const Settings& settings) const;

 private:
  [[nodiscard]] const epilogue::Term& term_of(int result) const {
    return expression_.terms[expression_.results[result]];
  }

  Contraction contraction_;
  DType operand_type_ = DType::kF32;
  epilogue::Scope scope_;
  epilogue::Expression expression_;
};

}  // namespace einfuse
