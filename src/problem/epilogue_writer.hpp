// Writes an epilogue, with the last product before it, as one Problem for each of its rounds.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "epilogue/expression.hpp"
#include "problem/writer.hpp"

namespace einfuse {

struct PlacedEpilogue {
  const epilogue::Expression& expression;
  const epilogue::Scope& scope;
  std::span<const int> slots;  ///< Of each input: an array's buffer, or a number's place among the scalars.
  std::vector<std::pair<int, Array>> stores;  ///< A term, and where it goes.
  std::vector<Array> selectors{};             ///< For each of the scope's fixed modes.
};

/// The modes of `blank` are the scope's, then the ranked ones, then any others. `sum` is `acc`.
void write_epilogue(Program& program, Problem blank, const Sum& sum, const PlacedEpilogue& epilogue);

}  // namespace einfuse
