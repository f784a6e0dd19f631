// An epilogue as the user means it: typed terms with complex values, slices and whole functions.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "einfuse/view.hpp"
#include "epilogue/function_table.hpp"
#include "epilogue/graph.hpp"
#include "epilogue/source.hpp"

namespace einfuse::epilogue {

/// A summed mode of which a selector picks one position at most for each output element. An input may have it.
struct FixedMode {
  std::string name;
  std::int64_t extent = 0;
  ModeSet domain = 0;  ///< The output modes that decide the position.
  int selector = 0;    ///< Its position among the call's operands.
};
/// Among an input's dimensions, stands for a fixed mode in place of an output mode. Given that, it returns the number.
constexpr int fixed_mode(int number) { return -1 - number; }

/// What an epilogue's names can refer to.
struct Scope {
  /// The spec's output modes, in order. Those of its ellipsis are named _0, _1 and so on.
  std::vector<std::string> mode_names;
  std::vector<std::int64_t> extents;
  std::optional<ModeSet> ellipsis;  ///< Absent if the spec's output has none.
  DType accumulator_type = DType::kF32;
  std::vector<Input> inputs;  ///< Only kinds, types and extents count.
  std::vector<FixedMode> fixed{};

  [[nodiscard]] ModeSet all_modes() const { return mode_bit(static_cast<int>(extents.size())) - 1; }
};

/// The members of a set, in rising order.
std::vector<int> list_of(ModeSet modes);
ModeSet set_of(const std::vector<int>& modes);

/// The mode that topk leaves in place of `parent`. Its positions are ranks, and it is numbered after the scope's modes.
/// A text calls it by its parent's name; the library's own texts may use `name`.
struct Ranked {
  int parent = 0;
  std::int64_t count = 0;
  std::string name;
};

struct Term {
  enum class Form : std::uint8_t { kAccumulator, kInput, kLiteral, kIndex, kExtent, kCast, kSlice, kFunction };
  Form form = Form::kLiteral;
  /// bool, i32, i64, f32, f64, c64 or c128. An input or literal that meets a wider type is read at that width.
  DType type = DType::kF32;
  std::vector<int> arguments{};  ///< Earlier terms.
  ModeSet modes = 0;
  ModeSet over = 0;     ///< The modes that a function, slice, index or extent names.
  ModeSet dropped = 0;  ///< The modes that the value lacks because of a reduction.
  int depth = 1;
  bool has_ranks = false;     ///< It is an integer that comes from argtopk.
  bool to_four_bits = false;  ///< It is a cast to i4 or u4, whose target is i8 or u8.

  const Function* function = nullptr;
  DType argument_type = DType::kF32;  ///< To which a function's arguments convert; a cast's target.
  int input = 0;                      ///< A position in Scope::inputs.
  std::vector<int> dimensions{};      ///< The mode of each of the input's dimensions. See also `fixed_mode`.
  int position = 0;                   ///< A slice's, or a selection's count.
  HostScalar literal{};

  [[nodiscard]] bool is(Formula formula) const { return function != nullptr && function->formula == formula; }
  [[nodiscard]] bool drops_out() const { return is(Formula::kDropout) || is(Formula::kFlatDropout); }
  [[nodiscard]] bool has_fixed_modes() const {
    return std::ranges::any_of(dimensions, [](int mode) { return mode < 0; });
  }
  [[nodiscard]] bool selects() const { return function != nullptr && function->modes == Modes::kRank; }
};

struct Expression {
  std::vector<Term> terms;  ///< A result need not depend on all of them.
  std::vector<int> results;
  std::vector<std::string> warnings;  ///< One line for each named value that reaches no result.
  /// Each mode along which the text names a position, and the extent that the position was checked against.
  std::vector<std::pair<int, std::int64_t>> positioned;
  int output_rank = 0;
  std::vector<Ranked> ranked;

  [[nodiscard]] ModeSet ranked_modes() const { return (mode_bit(static_cast<int>(ranked.size())) - 1) << output_rank; }
  /// The output mode that a mode is, or stands in place of.
  [[nodiscard]] int origin_of(int mode) const;
  /// The modes in the order in which a result has them.
  [[nodiscard]] std::vector<int> dimensions_of(ModeSet modes) const;
  [[nodiscard]] std::int64_t extent_in(const Scope& scope, int mode) const {
    if (mode < 0) return scope.fixed[fixed_mode(mode)].extent;
    return mode < output_rank ? scope.extents[mode] : ranked[mode - output_rank].count;
  }
  /// Of the scope's modes and then the ranked ones.
  [[nodiscard]] std::vector<std::string> mode_names_in(const Scope& scope) const;

  /// Whether the text would read the same in this scope, which differs from its own in extents at most.
  [[nodiscard]] bool holds_in(const Scope& scope) const;
  /// Per term, whether one of `roots` depends on it.
  [[nodiscard]] std::vector<bool> needed_by(const std::vector<int>& roots) const;
  /// The modes that a result's slices cut.
  [[nodiscard]] ModeSet sliced_modes() const;
  /// The outermost cast of a term, or null.
  [[nodiscard]] const Term* outermost_cast(int term) const;
  /// Whether each element of `result` is all that a back end may still have to write when it reads the element of
  /// `input` with the same coordinates. Given equal strides, the two can then share memory.
  [[nodiscard]] bool reads_in_place(int input, int result) const;
};

/// Parses and checks the text.
Expression read_expression(const Source& source, const Scope& scope);

}  // namespace einfuse::epilogue
