// Evaluates a checked call element by element, with nothing of the lowering, the planning or a back end.
#pragma once

#include <cstdint>
#include <vector>

#include "arithmetic.hpp"
#include "epilogue/expression.hpp"
#include "problem/spec.hpp"

namespace einfuse::fuzz {

/// The direction of each Dual's slope, at a row-major place of the accumulator or of a floating array among the inputs.
Complex direction_at(std::int64_t place, DType type);

/// One element of a normalised view.
Complex element_of(const ConstView& view, std::int64_t offset);

/// The elements of each result, in row-major order. The operands are normalised.
std::vector<std::vector<Dual>> interpret(const Contraction& contraction, const std::vector<ConstView>& operands,
                                         const epilogue::Scope& scope, const epilogue::Expression& expression);

}  // namespace einfuse::fuzz
