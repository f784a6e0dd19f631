#include "cpu/rewrite.hpp"

#include <algorithm>
#include <iterator>
#include <numeric>

#include "cpu/box.hpp"
#include "problem/addends.hpp"
#include "problem/cancellation.hpp"
#include "problem/complex.hpp"
#include "problem/routing.hpp"

namespace einfuse::cpu {
namespace {

bool is_degenerate(const Problem& problem) {
  const ModeLists lists = sort_modes(problem);
  // BLAS reads both parts of complex numbers at once, which pays in all but the shortest sums.
  constexpr std::int64_t kShortSum = 8;
  if (problem.is_complex() && volume(problem.extents, set_of(lists.k)) > kShortSum) return false;
  // A dot product is also a product of one row, whose sum must keep its order under batch invariance.
  return lists.k.empty() || (lists.m.empty() && lists.n.empty() && !problem.batch_invariant);
}

/// Outer, Hadamard and dot products are bound by memory, and run as multiplications and sums of the epilogue.
void move_product_into_graph(Problem& problem) {
  const Product product = *problem.product;
  const auto add_accumulator = [&](Graph& graph, const Node& node) {
    const DType type = product.sum_type;
    int value = add_term(graph, product, product.accumulators[node.slot], [&](Tensor operand) {
      return graph.add(shared_input_node(problem, std::move(operand), type));
    });
    const ModeSet kept = graph.nodes[value].modes & ~product.contracted;
    value = graph.add(
        {.op = Op::kReduceSum, .type = type, .arguments = {value}, .modes = kept, .reduced = product.contracted});
    return graph.add({.op = Op::kCast, .type = node.type, .arguments = {value}, .modes = kept, .storage = node.type});
  };

  problem.graph = rewritten(problem.graph, [&](Graph& graph, const Node& node, int) {
    return node.op == Op::kAccumulator ? add_accumulator(graph, node) : graph.add(node);
  });
  problem.product.reset();
}

/// Redirects an output to a temporary, and returns the problem that copies it into place.
Problem detour(Problem& problem, Tensor& output, Buffers& buffers) {
  const ModeSet modes = modes_of(output.strides);
  Modes order(problem.rank());
  std::iota(order.rbegin(), order.rend(), 0);
  Tensor temporary{.buffer = buffers.add_temporary(volume(problem.extents, modes) * size_of(output.type)),
                   .type = output.type};
  set_dense(temporary.strides, problem.extents, order, modes);

  Problem copy{.extents = problem.extents, .mode_names = problem.mode_names, .outputs = {output}};
  for (const int mode : only(order, ~modes)) copy.extents[mode] = 1;
  const bool is_wide = output.type == DType::kI32 || output.type == DType::kI64 || output.type == DType::kF64;
  copy.graph.results = {copy.graph.add(input_node(copy, temporary, is_wide ? output.type : DType::kF32))};
  output = temporary;
  return simplified(std::move(copy));
}

/// BLAS takes complex operands as they lie. The other loops need a real product.
std::vector<Problem> with_blas_operands(Program& program) {
  std::vector<Problem> problems;
  for (Problem& problem : program.problems) {
    const auto is_aligned = [&](const Tensor& operand) { return program.buffers.alignment_of(operand) >= 8; };
    const auto is_plain = [&](const Product& product) {
      return is_degenerate(problem) ||
             (is_one_complex_sum(product) && product.a.type == product.b.type &&
              real_part_of(product.a.type) == product.sum_type && is_aligned(product.a) && is_aligned(product.b));
    };
    if (problem.is_complex() && (problem.batch_invariant || problem.is_routed() || !is_plain(*problem.product))) {
      std::ranges::move(with_real_operands(std::move(problem), program.buffers), std::back_inserter(problems));
    } else {
      problems.push_back(std::move(problem));
    }
  }
  return problems;
}

std::vector<Problem> without_addends_or_group_inputs(Program& program) {
  std::vector<Problem> problems;
  for (Problem& problem : with_blas_operands(program)) {
    if (problem.has_addends()) {
      std::ranges::move(separate_addends(problem, program.buffers), std::back_inserter(problems));
    } else if (has_group_inputs(problem)) {
      std::ranges::move(without_group_inputs(std::move(problem), program.buffers), std::back_inserter(problems));
    } else {
      problems.push_back(std::move(problem));
    }
  }
  return problems;
}

}  // namespace

bool may_be_same_view(const Tensor& output, const Tensor& input) {
  return size_of(output.type) == size_of(input.type) && output.strides == input.strides;
}

bool may_overwrite_input(const Problem& problem, const Tensor& output) {
  return std::ranges::any_of(problem.inputs, [&](const Tensor& input) { return may_be_same_view(output, input); });
}

Program without_special_cases(Program program) {
  std::vector<Problem> problems;
  for (Problem& problem : without_addends_or_group_inputs(program)) {
    problem = with_exact_differences(std::move(problem));
    // Several threads read each element of an input that lacks a mode, so none of them may overwrite it.
    const ModeSet contracted = problem.product ? problem.product->contracted : 0;
    const std::int64_t elements = volume(problem.extents, ~contracted);
    std::vector<Problem> copies;
    for (Tensor& output : problem.outputs) {
      const bool is_callers = program.buffers[output.buffer].argument >= 0;
      if (is_callers && volume(problem.extents, modes_of(output.strides)) < elements &&
          may_overwrite_input(problem, output)) {
        copies.push_back(detour(problem, output, program.buffers));
      }
    }
    if (problem.product && !problem.is_routed() && !problem.is_coded() && is_degenerate(problem))
      move_product_into_graph(problem);
    problems.push_back(std::move(problem));
    problems.insert(problems.end(), copies.begin(), copies.end());
  }
  program.problems = std::move(problems);
  return program;
}

}  // namespace einfuse::cpu
