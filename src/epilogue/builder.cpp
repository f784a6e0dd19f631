#include "epilogue/builder.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <optional>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "core/types.hpp"
#include "einfuse/error.hpp"

namespace einfuse {
namespace {

bool is_predicate(Op op) { return op == Op::kLess || op == Op::kLessEqual || op == Op::kEqual || op == Op::kNotEqual; }

/// Arithmetic wraps, as it does at run time.
std::optional<std::int64_t> evaluate(Op op, std::int64_t x, std::int64_t y) {
  const auto unsigned_x = static_cast<std::uint64_t>(x);
  const auto unsigned_y = static_cast<std::uint64_t>(y);
  // clang-format off
  switch (op) {
    case Op::kAdd: return unsigned_x + unsigned_y;
    case Op::kSubtract: return unsigned_x - unsigned_y;
    case Op::kMultiply: return unsigned_x * unsigned_y;
    case Op::kNegate: return ~unsigned_x + 1;
    case Op::kLess: return x < y;
    case Op::kLessEqual: return x <= y;
    case Op::kEqual: return x == y;
    case Op::kNotEqual: return x != y;
    case Op::kAnd: return x != 0 && y != 0;
    case Op::kOr: return x != 0 || y != 0;
    case Op::kNot: return x == 0;
    default: return std::nullopt;
  }
  // clang-format on
}

}  // namespace

DType Wire::type() const { return (*builder)[*this].type; }

Wire Wire::like(double value) const {
  return builder->constant(type(), {value, is_floating(type()) ? 0 : static_cast<std::int64_t>(value)});
}

Wire finite_shift(Wire maximum) {
  return where(equal(apply(Op::kAbs, maximum), std::numeric_limits<double>::infinity()), maximum.like(0), maximum);
}

Wire GraphBuilder::intern(Node node) {
  const auto real_bits = std::bit_cast<std::uint64_t>(node.value.real);
  std::array arguments{-1, -1, -1};
  std::ranges::copy(node.arguments, arguments.begin());
  const ModeSet kept = is_selection(node.op) ? node.modes : 0;  // Other nodes' follow from the rest of the key.
  Key key{node.op, node.type, arguments, kept, node.reduced, node.slot, node.storage, real_bits, node.value.integer};
  const auto [place, is_new] = known_.try_emplace(key, 0);
  if (is_new) place->second = graph_.add(std::move(node));
  if (graph_.nodes.size() > limits::kGraphNodes) {
    throw ValueError(concat("with its slices and complex values written out, the epilogue has more than ",
                            limits::kGraphNodes, " operations, which is the limit. Split it over several calls."));
  }
  return {this, place->second};
}

Wire GraphBuilder::leaf(Op op, DType type, int slot, ModeSet modes) {
  return intern({.op = op, .type = type, .modes = modes, .slot = slot});
}

Wire GraphBuilder::constant(DType type, Number value) {
  if (type == DType::kF32) value.real = static_cast<float>(value.real);
  if (type == DType::kI32) value.integer = static_cast<std::int32_t>(value.integer);
  if (is_floating(type)) {
    value.integer = 0;
  } else {
    value.real = static_cast<double>(value.integer);
  }
  return intern({.op = Op::kConstant, .type = type, .value = value});
}

Wire GraphBuilder::fold(Op op, const std::vector<Wire>& arguments) {
  const Node& first = (*this)[arguments.front()];
  const Node& last = (*this)[arguments.back()];
  if (first.op != Op::kConstant) return {};
  if (op == Op::kWhere) return arguments[first.value.integer != 0 ? 1 : 2];
  if (last.op != Op::kConstant || is_floating(first.type)) return {};
  const auto value = evaluate(op, first.value.integer, last.value.integer);
  return value ? constant(is_predicate(op) ? DType::kBool : first.type, {.integer = *value}) : Wire{};
}

Wire GraphBuilder::pointwise(Op op, const std::vector<Wire>& arguments) {
  if (const Wire folded = fold(op, arguments)) return folded;
  Node node{.op = op, .type = is_predicate(op) ? DType::kBool : arguments.back().type()};
  if (op == Op::kUniform || is_decoding(op)) node.type = DType::kF32;
  node.arguments.reserve(arguments.size());
  for (const Wire argument : arguments) {
    node.arguments.push_back(argument.node);
    node.modes |= (*this)[argument].modes;
  }
  return intern(std::move(node));
}

Wire GraphBuilder::cast(Wire value, DType storage, DType type) {
  const Node& node = (*this)[value];
  if (storage == node.type) storage = type;
  if (storage == type && type == node.type) return value;
  // The computing types are declared from narrow to wide.
  if (node.op == Op::kConstant && storage == type && type > node.type) return constant(type, node.value);
  return intern({.op = Op::kCast, .type = type, .arguments = {value.node}, .modes = node.modes, .storage = storage});
}

Wire GraphBuilder::reduce(Op op, Wire value, ModeSet over) {
  if (over == 0) {
    if (op == Op::kReduceSumExp) return apply(Op::kExp, value - finite_shift(value));
    // Zero, or NaN where the value is not finite.
    return op == Op::kReduceSquaredDeviation ? value - value : value;  // NOLINT(misc-redundant-expression)
  }
  Node node{.op = op, .type = value.type(), .arguments = {value.node}, .modes = (*this)[value].modes & ~over};
  node.reduced = over;
  if (op == Op::kReduceSumExp) node.arguments.push_back(reduce(Op::kReduceMax, value, over).node);
  if (op == Op::kReduceSquaredDeviation) node.arguments.push_back(reduce(Op::kReduceSum, value, over).node);
  return intern(std::move(node));
}

std::array<Wire, 2> GraphBuilder::select(Wire value, ModeSet over, ModeSet kept, int count) {
  if (over == 0) return {value, constant(DType::kI64, {})};
  Node node{.op = Op::kReduceTop, .type = value.type(), .arguments = {value.node}, .modes = kept, .reduced = over};
  node.slot = count;
  const Wire values = intern(node);
  node.op = Op::kReduceTopPositions;
  node.type = DType::kI64;
  node.arguments.push_back(values.node);
  return {values, intern(std::move(node))};
}

Graph GraphBuilder::finish(const std::vector<Wire>& results) const {
  std::vector<bool> needed(graph_.nodes.size());
  for (const Wire result : results) needed[result.node] = true;
  for (std::size_t i = needed.size(); i-- > 0;) {
    if (!needed[i]) continue;
    for (const int argument : graph_.nodes[i].arguments) needed[argument] = true;
  }
  Graph graph;
  graph.nodes.reserve(needed.size());
  std::vector<int> renumbered(needed.size());
  for (std::size_t i = 0; i < needed.size(); ++i) {
    if (!needed[i]) continue;
    Node node = graph_.nodes[i];
    for (int& argument : node.arguments) argument = renumbered[argument];
    renumbered[i] = graph.add(std::move(node));
  }
  for (const Wire result : results) graph.results.push_back(renumbered[result.node]);
  return graph;
}

Graph rebuilt(const Graph& graph, const std::function<Wire(const Node&, const std::vector<Wire>&)>& replace) {
  GraphBuilder builder;
  std::vector<Wire> wires;
  const auto wires_of = [&](const std::vector<int>& nodes) {
    std::vector<Wire> found;
    found.reserve(nodes.size());
    for (const int node : nodes) found.push_back(wires[node]);
    return found;
  };
  for (const Node& node : graph.nodes) {
    const std::vector<Wire> arguments = wires_of(node.arguments);
    if (const Wire replacement = replace ? replace(node, arguments) : Wire{}) {
      wires.push_back(replacement);
    } else if (node.op == Op::kConstant) {
      wires.push_back(builder.constant(node.type, node.value));
    } else if (is_leaf(node.op)) {
      wires.push_back(builder.leaf(node.op, node.type, node.slot, node.modes));
    } else if (node.op == Op::kCast) {
      wires.push_back(builder.cast(arguments[0], node.storage, node.type));
    } else if (node.op == Op::kPart || node.op == Op::kComplex) {
      Node copy = node;
      std::ranges::transform(arguments, copy.arguments.begin(), &Wire::node);
      wires.push_back(builder.intern(std::move(copy)));
    } else if (is_selection(node.op)) {
      wires.push_back(builder.select(arguments[0], node.reduced, node.modes, node.slot).at(arguments.size() - 1));
    } else if (is_reduction(node.op)) {
      wires.push_back(builder.reduce(node.op, arguments[0], node.reduced));
    } else {
      wires.push_back(builder.pointwise(node.op, arguments));
    }
  }
  return builder.finish(wires_of(graph.results));
}

}  // namespace einfuse
