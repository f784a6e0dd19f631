// Writes an Expression out as a Graph: real operations only, with the sliced modes unrolled away.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "epilogue/builder.hpp"
#include "epilogue/expression.hpp"

namespace einfuse::epilogue {

/// Per output mode and ranked mode: the position to which it is unrolled, or kEveryPosition.
using Positions = std::vector<int>;
inline constexpr int kEveryPosition = -1;

/// Where a graph's values come from.
class Leaves {
 public:
  Leaves() = default;
  Leaves(const Leaves&) = delete;
  Leaves& operator=(const Leaves&) = delete;
  virtual ~Leaves() = default;

  virtual Parts accumulator(const Positions& positions) = 0;
  /// A host number comes in `type`; an array in its own computing type.
  virtual Parts input(const Term& term, const Positions& positions, DType type) = 0;
  /// The row-major position among the modes.
  virtual Wire index(ModeSet modes) = 0;
  /// The product of the modes' extents, as a run-time value.
  virtual Wire count(ModeSet modes, DType type) = 0;
  /// A run-time value that no run changes.
  virtual Wire fixed(double value, DType type) = 0;
  /// The term's value, if an earlier problem has stored it. That is so for every selection.
  virtual std::optional<Parts> stored(int term, const Positions& positions) = 0;
};

class Lowering {
 public:
  /// It treats the modes of `unrolled` as sliced ones.
  Lowering(const Expression& expression, const Scope& scope, GraphBuilder& builder, Leaves& leaves, ModeSet unrolled);

  /// A result at each position along the sliced modes that it has. The store does its outermost cast.
  std::vector<std::pair<Positions, Parts>> result(int term);
  /// Any term at each of those positions.
  std::vector<std::pair<Positions, Parts>> whole(int term);
  /// A selection's values and their positions, at each position along its argument's sliced modes.
  std::vector<std::pair<Positions, std::array<Wire, 2>>> selection(int term);

 private:
  /// The values that a reduction combines: one per position along its sliced modes, each varying along `modes`.
  /// There are none where a mode is empty.
  struct Row {
    std::vector<Wire> values;
    ModeSet modes = 0;
    DType type = DType::kF32;
  };

  [[nodiscard]] std::vector<Positions> unroll(const Positions& start, ModeSet modes) const;
  [[nodiscard]] std::vector<Positions> unroll(ModeSet modes) const {
    return unroll(Positions(scope_.extents.size() + expression_.ranked.size(), kEveryPosition), modes);
  }
  /// The term's value, with parts of the real type `type`.
  Parts value(int term, const Positions& given, DType type);
  /// The term's value, with an input or literal at its full width.
  Parts exact_value(int term, const Positions& positions);
  Parts evaluate(const Term& term, const Positions& positions, DType type);
  Wire index(int mode, const Positions& positions);
  Parts cast(const Term& term, const Positions& positions);
  Parts pointwise(const Term& term, const Positions& positions);
  Wire uniform(const Term& term, const Positions& positions);
  Wire dropout(const Term& term, const Positions& positions);
  Parts reduction(const Term& term, const Positions& positions);
  Wire first_extremum(const Term& term, const Positions& positions, Row row);
  Wire normalization(const Term& term, const Positions& positions);
  Row row_of(const Term& term, const Positions& positions, bool imaginary = false);
  Wire reduce(Op op, Row row);
  /// The mean and the variance.
  std::pair<Wire, Wire> moments(const Row& row, Wire count);

  const Expression& expression_;
  const Scope& scope_;
  GraphBuilder& builder_;
  Leaves& leaves_;
  ModeSet sliced_;
  std::vector<std::vector<std::pair<Positions, Parts>>> known_;  ///< For each term. Positions are few.
};

}  // namespace einfuse::epilogue
