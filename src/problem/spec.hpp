// Reads an einsum spec against its operands' shapes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "epilogue/graph.hpp"
#include "problem/order.hpp"

namespace einfuse {

struct OperandShape {
  std::string_view name;  ///< For messages.
  std::span<const std::int64_t> extents;
};

/// How a spec marks an operand that stands for an array of 0 and 1. Its view repeats the integers along the rows of
/// segments, and along the last dimension of the others.
enum class Mark : std::uint8_t {
  kNone,
  kSegments,
  kOneHot,
  kRows,  ///< A one-hot that selects something in each row that counts, and so needs no masks.
};
/// As a spec has it before the operand's modes: "[segments]".
std::string_view text_of(Mark mark);

/// The spec with a mark before the modes of each array that has one.
std::string with_marks(std::string_view spec, std::span<const Mark> marks);

/// The spec with the path after it, as in "ab,bc,cd->ad{1 2}{0 1}".
std::string with_path(std::string_view spec, const Path& path);

/// An operand's or the output's letters. An ellipsis counts as one.
using Labels = std::vector<std::string>;

/// An operand of a spec, for which the call has one array or a stack of them.
struct Factor {
  static constexpr int kNoStack = -1;

  int summand = 0;  ///< Which product of a sum it belongs to.
  int first = 0;    ///< The position of its first array.
  int arrays = 1;
  int stack_mode = kNoStack;  ///< The mode that counts the arrays, which is no dimension of theirs.
  Mark mark = Mark::kNone;

  [[nodiscard]] bool selects() const { return mark != Mark::kNone; }
  [[nodiscard]] bool is_stack() const { return stack_mode != kNoStack; }
};

/// A spec with its modes numbered: first the output's, in order, then the summed ones. No two summands share one of
/// those.
struct Contraction {
  std::vector<std::string> mode_names;  ///< A letter; or _0, _1 and so on for the dimensions of the ellipsis.
  std::vector<std::int64_t> extents;
  int output_rank = 0;
  std::optional<ModeSet> ellipsis;           ///< Its modes, if the output has it.
  std::vector<std::vector<int>> dimensions;  ///< The mode of each dimension of each array.
  std::vector<Factor> factors;
  Path path{};  ///< Of the factors; empty if their order is free.

  [[nodiscard]] int rank() const { return static_cast<int>(extents.size()); }
  [[nodiscard]] ModeSet output_modes() const { return mode_bit(output_rank) - 1; }
  [[nodiscard]] int summands() const { return factors.back().summand + 1; }
  [[nodiscard]] bool has_stacks() const { return std::ranges::any_of(factors, &Factor::is_stack); }
  [[nodiscard]] bool has_selectors() const { return std::ranges::any_of(factors, &Factor::selects); }
  [[nodiscard]] const Factor& factor_of(int array) const {
    return *std::ranges::find_if(factors, [&](const Factor& factor) { return array < factor.first + factor.arrays; });
  }
};

/// A spec as it reads for arrays of certain ranks, whatever their extents.
class Spec {
 public:
  Spec(std::string_view text, std::span<const OperandShape> arrays);

  /// The arrays have the ranks of those that it was read for.
  [[nodiscard]] Contraction with_extents(std::span<const OperandShape> arrays) const;

 private:
  std::vector<Labels> subscripts_;  ///< Of each operand, for messages.
  Contraction numbered_;            ///< Each extent is 1, and `dimensions` are those of the factors.
};

inline Contraction read_spec(std::string_view spec, std::span<const OperandShape> operands) {
  return Spec(spec, operands).with_extents(operands);
}

}  // namespace einfuse
