// Multiplies many operands two at a time. They may have more modes in all than a ModeSet holds, since each product
// numbers its own.
#pragma once

#include <span>
#include <vector>

#include "problem/writer.hpp"

namespace einfuse {

/// An array whose mode i is the network's mode labels[i].
struct Labelled {
  Array array;
  std::vector<int> labels;  ///< Rising.

  /// The same array over other labels, which rise and leave out only modes that it is constant along.
  [[nodiscard]] Array over(std::span<const int> others) const;
};

/// Appends all but the last product, and returns that one's factors. Where those would be huge, it appends the last
/// product too, in slices, and returns its result. `whole` has the network's extents, names and settings, `type` is the
/// real one to which the operands promote, and an empty path leaves the order free.
std::vector<Labelled> last_factors(Program& program, const Problem& whole, const std::vector<Labelled>& operands,
                                   const std::vector<int>& output, DType type, const Path& path);

/// A blank problem over these of the whole's modes.
Problem blank_over(const Problem& whole, std::span<const int> labels);

}  // namespace einfuse
