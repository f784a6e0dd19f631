// Reads an einsum spec against its operands' shapes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "epilogue/graph.hpp"

namespace einfuse {

struct OperandShape {
  std::string_view name;  ///< For messages.
  std::span<const std::int64_t> extents;
};

/// A spec with its modes numbered: first the output's, in order, then the summed ones.
struct Contraction {
  std::vector<std::string> mode_names;  ///< A letter; or _0, _1 and so on for the dimensions of the ellipsis.
  std::vector<std::int64_t> extents;
  int output_rank = 0;
  std::optional<ModeSet> ellipsis;           ///< Its modes, if the output has it.
  std::vector<std::vector<int>> dimensions;  ///< The mode of each dimension of each operand.

  [[nodiscard]] int rank() const { return static_cast<int>(extents.size()); }
  [[nodiscard]] ModeSet output_modes() const { return mode_bit(output_rank) - 1; }
};

/// A spec as it reads for operands of certain ranks, whatever their extents.
class Spec {
 public:
  Spec(std::string_view text, std::span<const OperandShape> operands);

  /// The operands have the ranks of those that it was read for.
  [[nodiscard]] Contraction with_extents(std::span<const OperandShape> operands) const;

 private:
  std::vector<std::string> subscripts_;  ///< Of each operand, for messages.
  Contraction numbered_;                 ///< Each extent is 1.
};

inline Contraction read_spec(std::string_view spec, std::span<const OperandShape> operands) {
  return Spec(spec, operands).with_extents(operands);
}

}  // namespace einfuse
