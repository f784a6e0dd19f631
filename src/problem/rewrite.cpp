#include "problem/rewrite.hpp"

#include <algorithm>
#include <limits>
#include <utility>

namespace einfuse {
namespace {

/// A run-time number, so that problems of other sizes share the kernel.
int add_fixed_scalar(Problem& problem, Graph& graph, DType type, Number value) {
  problem.scalars.push_back({.fixed = value});
  return graph.add({.op = Op::kScalar, .type = type, .slot = static_cast<int>(problem.scalars.size()) - 1});
}

int add_shifted_exponential(Graph& graph, const Node& node) {
  const auto constant = [&](double value) { return graph.add({.type = node.type, .value = {.real = value}}); };
  const int maximum = node.arguments[1];
  const int magnitude = add_pointwise(graph, Op::kAbs, node.type, {maximum});
  const int infinite =
      add_pointwise(graph, Op::kEqual, DType::kBool, {magnitude, constant(std::numeric_limits<double>::infinity())});
  const int shift = add_pointwise(graph, Op::kWhere, node.type, {infinite, constant(0), maximum});
  const int shifted = add_pointwise(graph, Op::kSubtract, node.type, {node.arguments[0], shift});
  return add_pointwise(graph, Op::kExp, node.type, {shifted});
}

int add_squared_deviation(Problem& problem, Graph& graph, const Node& node) {
  double count = 1;
  for (int mode = 0; mode < problem.rank(); ++mode) {
    if (contains(node.reduced, mode)) count *= static_cast<double>(problem.extents[mode]);
  }
  const int divisor = add_fixed_scalar(problem, graph, node.type, {.real = count});
  const int mean = add_pointwise(graph, Op::kDivide, node.type, {node.arguments[1], divisor});
  const int deviation = add_pointwise(graph, Op::kSubtract, node.type, {node.arguments[0], mean});
  return add_pointwise(graph, Op::kMultiply, node.type, {deviation, deviation});
}

/// Keeps the items that the leaves of kind `op` name, and renumbers those leaves.
template <class Item>
void keep_used(std::vector<Item>& items, Graph& graph, Op op) {
  std::vector<Item> kept;
  std::vector<int> slots(items.size(), -1);
  for (Node& node : graph.nodes) {
    if (node.op != op) continue;
    if (slots[node.slot] < 0) {
      slots[node.slot] = static_cast<int>(kept.size());
      kept.push_back(std::move(items[node.slot]));
    }
    node.slot = slots[node.slot];
  }
  items = std::move(kept);
}

}  // namespace

Graph rewritten(const Graph& graph, const std::function<int(Graph&, Node, int)>& visit) {
  Graph result;
  std::vector<int> numbers;
  for (Node node : graph.nodes) {
    for (int& argument : node.arguments) argument = numbers[argument];
    numbers.push_back(visit(result, std::move(node), static_cast<int>(numbers.size())));
  }
  for (const int node : graph.results) result.results.push_back(numbers[node]);
  return result;
}

int add_pointwise(Graph& graph, Op op, DType type, std::vector<int> arguments) {
  ModeSet modes = 0;
  for (const int argument : arguments) modes |= graph.nodes[argument].modes;
  return graph.add({.op = op, .type = type, .arguments = std::move(arguments), .modes = modes});
}

Problem with_plain_reductions(Problem problem) {
  problem.graph = rewritten(problem.graph, [&](Graph& graph, Node node, int) {
    if (node.op == Op::kReduceSumExp || node.op == Op::kReduceSquaredDeviation) {
      node.arguments = {node.op == Op::kReduceSumExp ? add_shifted_exponential(graph, node)
                                                     : add_squared_deviation(problem, graph, node)};
      node.op = Op::kReduceSum;
    }
    return graph.add(std::move(node));
  });
  return problem;
}

std::vector<bool> needed_by(const Graph& graph, std::span<const int> roots, bool through_reductions) {
  std::vector<bool> needed(graph.nodes.size());
  for (const int root : roots) needed[root] = true;
  for (std::size_t id = graph.nodes.size(); id-- > 0;) {
    if (!needed[id] || (is_reduction(graph.nodes[id].op) && !through_reductions)) continue;
    for (const int argument : graph.nodes[id].arguments) needed[argument] = true;
  }
  return needed;
}

Problem pruned(Problem problem) {
  const std::vector<bool> needed = needed_by(problem.graph, problem.graph.results, true);
  problem.graph = rewritten(
      problem.graph, [&](Graph& graph, Node node, int id) { return needed[id] ? graph.add(std::move(node)) : -1; });
  keep_used(problem.inputs, problem.graph, Op::kInput);
  keep_used(problem.scalars, problem.graph, Op::kScalar);
  keep_used(problem.indices, problem.graph, Op::kIndex);
  return problem;
}

Problem extracted(Problem problem, std::vector<int> nodes, std::vector<Tensor> outputs) {
  problem.graph.results = std::move(nodes);
  problem.outputs = std::move(outputs);
  return pruned(std::move(problem));
}

bool has_group_inputs(const Problem& problem) {
  const ModeSet picked = problem.product ? problem.product->picked_mode() : 0;
  return picked != 0 && std::ranges::any_of(problem.inputs, [&](const Tensor& input) {
           return (modes_of(input.strides) & picked) != 0;
         });
}

bool has_pointwise_epilogue(const Problem& problem) {
  const ModeSet kept = (mode_bit(problem.rank()) - 1) & ~problem.product->contracted;
  const auto is_whole = [&](const Tensor& output) { return (kept & ~modes_of(output.strides)) == 0; };
  return std::ranges::all_of(problem.outputs, is_whole) &&
         std::ranges::none_of(problem.graph.nodes, is_reduction, &Node::op);
}

Problem without_unused_accumulators(Problem problem) {
  if (!problem.product) return problem;
  // The product says which group a row has.
  if (has_group_inputs(problem) && std::ranges::count(problem.graph.nodes, Op::kAccumulator, &Node::op) == 0)
    return problem;
  keep_used(problem.product->accumulators, problem.graph, Op::kAccumulator);
  if (problem.product->accumulators.empty()) problem.product.reset();
  return problem;
}

Problem part_of(const Problem& problem, std::vector<int> nodes, std::vector<Tensor> outputs) {
  return simplified(without_unused_accumulators(extracted(problem, std::move(nodes), std::move(outputs))));
}

Node input_node(Problem& problem, Tensor tensor, DType type) {
  const ModeSet modes = modes_of(tensor.strides);
  problem.inputs.push_back(std::move(tensor));
  return {.op = Op::kInput, .type = type, .modes = modes, .slot = static_cast<int>(problem.inputs.size()) - 1};
}

Node shared_input_node(Problem& problem, Tensor tensor, DType type) {
  const auto slot = static_cast<int>(std::ranges::find(problem.inputs, tensor) - problem.inputs.begin());
  if (slot == std::ssize(problem.inputs)) return input_node(problem, std::move(tensor), type);
  return {.op = Op::kInput, .type = type, .modes = modes_of(tensor.strides), .slot = slot};
}

int add_mode(Problem& problem, std::int64_t extent, std::string name) {
  problem.mode_names.resize(problem.extents.size());
  problem.mode_names.push_back(std::move(name));
  problem.extents.push_back(extent);
  for (Strides* strides : strides_in(problem)) strides->push_back(0);
  return problem.rank() - 1;
}

int add_parts(Problem& problem, int along, std::int64_t count, std::int64_t width, std::int64_t pitch) {
  const int part = add_mode(problem, count, "part");
  problem.extents[along] = width;
  for (Strides* strides : strides_in(problem)) (*strides)[part] = pitch * (*strides)[along];
  for (Node& node : problem.graph.nodes) {
    for (ModeSet* modes : {&node.modes, &node.reduced}) *modes |= contains(*modes, along) ? mode_bit(part) : 0;
  }
  return part;
}

Tensor add_temporary(Buffers& buffers, const Problem& problem, DType type, std::span<const int> modes) {
  Strides strides(problem.extents.size());
  std::int64_t elements = 1;
  for (const int mode : modes) {
    strides[mode] = elements;
    elements *= problem.extents[mode];
  }
  return {.buffer = buffers.add_temporary(elements * size_of(type)), .type = type, .strides = std::move(strides)};
}

std::vector<Plane> renumber_planes(Product& product, bool of_a, std::int64_t pitch) {
  std::vector<Plane> planes;
  for (Accumulator& accumulator : product.accumulators) {
    Plane& plane = of_a ? accumulator.a : accumulator.b;
    if (std::ranges::count(planes, plane) == 0) planes.push_back(plane);
    plane = {.offset = (std::ranges::find(planes, plane) - planes.begin()) * pitch, .tables = plane.tables};
  }
  return planes;
}

Problem sliced(Problem problem, int mode, std::int64_t begin, std::int64_t end) {
  problem.extents[mode] = end - begin;
  for (Tensor& input : problem.inputs) input.offset += begin * input.strides[mode];
  for (Tensor& output : problem.outputs) output.offset += begin * output.strides[mode];
  if (problem.product) {
    const std::vector<Tensor*> operands = problem.product->operands();
    for (std::size_t i = 0; i < operands.size(); ++i) {
      Lookup* lookup = i < 2 && problem.product->lookups.at(i) ? &*problem.product->lookups.at(i) : nullptr;
      Coding* coding = i < 2 && problem.product->codings.at(i) ? &*problem.product->codings.at(i) : nullptr;
      const std::int64_t elements = coding != nullptr ? coding->elements_along(mode, begin) : begin;
      operands[i]->offset += elements * (lookup != nullptr ? lookup->strides : operands[i]->strides)[mode];
      for (Tensor& table : coding != nullptr ? std::span(coding->tables) : std::span<Tensor>())
        table.offset += coding->block_at(mode, begin) * table.strides[mode];
      if (lookup != nullptr) lookup->index.offset += begin * lookup->index.strides[mode];
    }
    if (begin > 0 && contains(problem.product->contracted, mode)) {
      for (Accumulator& accumulator : problem.product->accumulators) accumulator.addends.clear();
    }
  }
  problem.graph = rewritten(problem.graph, [&](Graph& graph, const Node& node, int) {
    const int id = graph.add(node);
    if (node.op != Op::kIndex || problem.indices[node.slot][mode] == 0) return id;
    const int start =
        add_fixed_scalar(problem, graph, node.type, {.integer = begin * problem.indices[node.slot][mode]});
    return add_pointwise(graph, Op::kAdd, node.type, {id, start});
  });
  return problem;
}

ModeSet modes_of(const Strides& strides) {
  ModeSet modes = 0;
  for (int mode = 0; mode < std::ssize(strides); ++mode) {
    if (strides[mode] != 0) modes |= mode_bit(mode);
  }
  return modes;
}

Problem blank(const Problem& problem, ModeSet kept) {
  Problem result{.extents = problem.extents, .mode_names = problem.mode_names};
  for (int mode = 0; mode < result.rank(); ++mode) {
    if (!contains(kept, mode)) result.extents[mode] = 1;
  }
  result.precision = problem.precision;
  result.batch_invariant = problem.batch_invariant;
  return result;
}

std::int64_t elements_in(const Problem& problem, ModeSet modes) {
  std::int64_t elements = 1;
  for (int mode = 0; mode < problem.rank(); ++mode) {
    if (contains(modes, mode) && __builtin_mul_overflow(elements, problem.extents[mode], &elements)) {
      return std::numeric_limits<std::int64_t>::max();
    }
  }
  return elements;
}

double bytes_of(const Problem& problem, const Tensor& tensor) {
  return static_cast<double>(elements_in(problem, modes_of(tensor.strides))) * size_of(tensor.type);
}

std::vector<int> in_order_of(const Strides& strides, ModeSet modes) {
  std::vector<int> order;
  for (int mode = static_cast<int>(strides.size()); mode-- > 0;) {
    if (contains(modes, mode)) order.push_back(mode);
  }
  // A stride of 0 wraps around to the end.
  std::ranges::stable_sort(order, {},
                           [&](int mode) { return static_cast<std::uint64_t>(std::abs(strides[mode])) - 1; });
  return order;
}

}  // namespace einfuse
