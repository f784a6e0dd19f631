#include "problem/addends.hpp"

#include <algorithm>
#include <utility>

#include "problem/rewrite.hpp"

namespace einfuse {
namespace {

Problem addend_of(Problem problem, std::size_t number) {
  Product& product = *problem.product;
  if (product.contracted == 0) product.contracted = mode_bit(add_mode(problem, 1, "1"));
  const int along = first_mode(product.contracted);
  for (int mode = along; mode < problem.rank(); ++mode) {
    if (contains(product.contracted, mode)) problem.extents[mode] = 1;
  }
  const Addend& first = product.accumulators.front().addends[number];
  problem.extents[along] = first.depth;
  product.a = first.a.tensor;
  product.b = first.b.tensor;
  product.a.strides[along] = first.a.step;
  product.b.strides[along] = first.b.step;
  for (Accumulator& accumulator : product.accumulators) {
    const Addend& own = accumulator.addends[number];
    accumulator = {Plane::between(product.a, own.a.tensor), Plane::between(product.b, own.b.tensor)};
  }
  return problem;
}

/// As an output has them, if one has them all.
std::vector<int> in_result_order(const Problem& problem, ModeSet modes) {
  const auto full = std::ranges::find_if(
      problem.outputs, [&](const Tensor& output) { return (modes & ~modes_of(output.strides)) == 0; });
  return in_order_of(full == problem.outputs.end() ? Strides(problem.rank()) : full->strides, modes);
}

}  // namespace

std::vector<Problem> summands_of(const Problem& problem) {
  Problem bare = blank(problem, ~ModeSet{0});
  bare.product = problem.product;
  std::vector<Problem> summands{bare};
  for (Accumulator& accumulator : summands.front().product->accumulators) accumulator.addends.clear();
  for (std::size_t number = 0; number < bare.product->addends(); ++number) summands.push_back(addend_of(bare, number));
  return summands;
}

std::vector<Problem> separate_addends(const Problem& problem, Buffers& buffers) {
  const Product& product = *problem.product;
  const DType type = product.sum_type;
  const ModeSet kept = (modes_of(product.a.strides) | modes_of(product.b.strides)) & ~product.contracted;
  std::vector<Tensor> totals(product.accumulators.size());
  for (Tensor& total : totals) total = add_temporary(buffers, problem, type, in_result_order(problem, kept));

  std::vector<Problem> parts = summands_of(problem);
  Problem last = problem;
  last.product = std::move(parts.front().product);
  parts.erase(parts.begin());
  for (Problem& part : parts) {
    part.extents = blank(part, kept | part.product->contracted).extents;
    for (int slot = 0; slot < std::ssize(totals); ++slot) {
      Tensor total = totals[slot];
      total.strides.resize(part.rank());
      int sum = part.graph.add({.op = Op::kAccumulator, .type = type, .modes = kept, .slot = slot});
      if (&part != &parts.front())
        sum = add_pointwise(part.graph, Op::kAdd, type, {sum, part.graph.add(input_node(part, total, type))});
      add_output(part, sum, std::move(total));
    }
    part = simplified(std::move(part));
  }

  last.graph = rewritten(problem.graph, [&](Graph& graph, Node node, int) {
    if (node.op != Op::kAccumulator) return graph.add(node);
    const DType wanted = std::exchange(node.type, type);
    const int own = graph.add(node);
    const int sum = add_pointwise(graph, Op::kAdd, type, {own, graph.add(input_node(last, totals[node.slot], type))});
    if (wanted == type) return sum;
    return graph.add({.op = Op::kCast, .type = wanted, .arguments = {sum}, .modes = node.modes, .storage = wanted});
  });
  parts.push_back(simplified(std::move(last)));
  return parts;
}

}  // namespace einfuse
