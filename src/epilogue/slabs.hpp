// Rewrites an epilogue so that it can run on one slab of a mode at a time.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "epilogue/expression.hpp"

namespace einfuse::epilogue {

/// The same epilogue, with each function that both reduces and keeps its modes written out. So its reductions are
/// terms.
std::string with_bare_reductions(const Expression& expression, const Scope& scope);

struct SlabTexts {
  /// Runs first, on the whole. Its results are the statistics, and then the results that lack the mode. It is empty if
  /// there is none.
  std::string of_whole;
  /// Gives the other results, for a slab. It reads the statistics as inputs, and where the slab starts as `first_name`.
  std::string of_slab;
  std::vector<std::string> statistic_names;
  std::vector<int> statistics;  ///< Their terms.
  std::string first_name;
};

/// The expression's reductions are bare. There is no result if it slices the mode, draws random numbers along it, or
/// compares `acc` with a statistic: the two texts' products may differ in their last bits.
std::optional<SlabTexts> in_slabs(const Expression& expression, const Scope& scope, int mode);

}  // namespace einfuse::epilogue
