// The operands of a contraction that stand for arrays of 0 and 1: segments and one-hots.
#pragma once

#include <span>
#include <vector>

#include "epilogue/expression.hpp"
#include "problem/writer.hpp"

namespace einfuse {

/// Checks their types and layouts. `operands` are all of the call's.
void check_selectors(const Contraction& contraction, std::span<const Input> operands);

/// Where several selectors fix modes of one name, the first comes first.
std::vector<epilogue::FixedMode> fixed_modes_of(const Contraction& contraction, std::span<const Input> operands);

/// With the spare mode of each selector at the end, in the order of the factors.
Contraction with_flat_modes(Contraction contraction);

/// The operand at this position, in a contraction that has the spare modes.
Array operand_of(const Contraction& contraction, int position, int buffer, const ConstView& view,
                 std::span<const std::int64_t> extents);

/// What the integers of a selector with this view must satisfy.
Requirement requirement_of(Mark mark, std::string name, int buffer, ConstView view);

}  // namespace einfuse
