// Builds a Graph in which equal nodes are one node, and arithmetic on integer constants is already done.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <tuple>
#include <vector>

#include "epilogue/graph.hpp"

namespace einfuse {

class GraphBuilder;

/// A node under construction. Operators on wires add nodes, so that formulas read as formulas.
struct Wire {
  GraphBuilder* builder = nullptr;
  int node = -1;

  explicit operator bool() const { return builder != nullptr; }
  [[nodiscard]] DType type() const;
  /// A constant of this wire's type.
  [[nodiscard]] Wire like(double value) const;
};

/// A real or complex value. `imag` is null where it is known to be zero.
struct Parts {
  Wire real{};
  Wire imag{};

  [[nodiscard]] Wire imag_or_zero() const { return imag ? imag : real.like(0); }
};

class GraphBuilder {
 public:
  GraphBuilder() = default;
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;

  /// The node as it is, or an equal one that is there already.
  Wire intern(Node node);
  Wire leaf(Op op, DType type, int slot, ModeSet modes);
  Wire constant(DType type, Number value);
  Wire pointwise(Op op, const std::vector<Wire>& arguments);
  Wire cast(Wire value, DType storage, DType type);
  Wire convert(Wire value, DType type) { return cast(value, type, type); }
  /// Supplies the second argument of the reductions that have one. Over no mode, it gives the pointwise equivalent.
  Wire reduce(Op op, Wire value, ModeSet over);
  /// The values and the positions of a selection, for each coordinate along `kept`.
  std::array<Wire, 2> select(Wire value, ModeSet over, ModeSet kept, int count);

  [[nodiscard]] const Node& operator[](Wire wire) const { return graph_.nodes[wire.node]; }

  /// The nodes that the results need.
  [[nodiscard]] Graph finish(const std::vector<Wire>& results) const;

 private:
  using Key = std::tuple<Op, DType, std::array<int, 3>, ModeSet, ModeSet, int, DType, std::uint64_t, std::int64_t>;

  Wire fold(Op op, const std::vector<Wire>& arguments);

  Graph graph_;
  std::map<Key, int> known_;
};

inline Wire apply(Op op, Wire x) { return x.builder->pointwise(op, {x}); }
inline Wire apply(Op op, Wire x, Wire y) { return x.builder->pointwise(op, {x, y}); }
inline Wire where(Wire condition, Wire x, Wire y) { return x.builder->pointwise(Op::kWhere, {condition, x, y}); }
inline Wire equal(Wire x, double y) { return apply(Op::kEqual, x, x.like(y)); }
inline Wire less(Wire x, Wire y) { return apply(Op::kLess, x, y); }
inline Wire operator+(Wire x, Wire y) { return apply(Op::kAdd, x, y); }
inline Wire operator-(Wire x, Wire y) { return apply(Op::kSubtract, x, y); }
inline Wire operator*(Wire x, Wire y) { return apply(Op::kMultiply, x, y); }
inline Wire operator/(Wire x, Wire y) { return apply(Op::kDivide, x, y); }
inline Wire operator-(Wire x) { return apply(Op::kNegate, x); }

/// The graph built anew, so that each reduction over no mode becomes its pointwise equivalent. Where `replace` gives a
/// wire for a node and its new arguments, that takes the node's place.
Graph rebuilt(const Graph& graph, const std::function<Wire(const Node&, const std::vector<Wire>&)>& replace = {});

/// What kReduceSumExp subtracts: the maximum, or 0 where that is infinite.
Wire finite_shift(Wire maximum);

}  // namespace einfuse
