#include "epilogue/typing.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "core/types.hpp"

namespace einfuse::epilogue {

DType wider(DType first, DType second) {
  const DType real = std::max(real_part_of(first), real_part_of(second));
  return is_complex(first) || is_complex(second) ? complex_of(real) : real;
}

Term with_types(Term term, const std::vector<Term>& terms, DType real, const Source& source, std::string_view name) {
  const Typing typing = term.function->typing;
  DType common = DType::kBool;
  for (std::size_t i = 0; i < term.arguments.size(); ++i) {
    const Term& argument = terms[term.arguments[i]];
    if ((typing == Typing::kLogic || (typing == Typing::kChoice && i == 0)) && argument.type != DType::kBool) {
      source.fail_on_type(name, concat(typing == Typing::kLogic ? "each operand of " : "the condition of ", name,
                                       " must be boolean, not ", argument.type, ". Compare it, as in x != 0."));
    }
    common = wider(common, argument.type);
    term.modes |= argument.modes;
  }
  if (is_complex(common) && !term.function->takes_complex) {
    source.fail_on_type(name, concat(name, " is not defined for complex values. Take real(), imag() or abs()."));
  }
  if (typing == Typing::kNumeric || typing == Typing::kComparison || typing == Typing::kPosition)
    common = wider(common, DType::kI32);
  if (typing == Typing::kArithmetic || typing == Typing::kPart) common = wider(common, DType::kI64);
  if (typing == Typing::kFloating || typing == Typing::kSeeded) common = wider(common, real);
  term.argument_type = common;
  term.type = typing == Typing::kComparison ? DType::kBool : common;
  if (typing == Typing::kPart) term.type = real_part_of(common);
  if (typing == Typing::kPosition) term.type = DType::kI64;
  return term;
}

}  // namespace einfuse::epilogue
