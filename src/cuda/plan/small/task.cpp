#include "cuda/plan/small/task.hpp"

#include <algorithm>

#include "cuda/codegen/epilogue_printer.hpp"
#include "cuda/plan/kernel/box.hpp"
#include "cuda/plan/rewrite/complex.hpp"
#include "problem/complex.hpp"
#include "problem/rewrite.hpp"

namespace einfuse::cuda::small {
namespace {

/// The operands, of which one may be complex where the product has its parts as two accumulators.
std::optional<std::array<Tensor, 2>> operands_of(const Problem& problem) {
  const Product& product = *problem.product;
  const Accumulator& first = product.accumulators.front();
  const Accumulator& last = product.accumulators.back();
  std::array operands{first.a.of(product.a), first.b.of(product.b)};
  if (problem.is_complex() ? is_one_complex_sum(product) : product.accumulators.size() == 1) return operands;
  if (problem.is_complex() || product.accumulators.size() != 2) return std::nullopt;
  const Role paired = first.a == last.a ? kRight : kLeft;
  if ((paired == kLeft && first.b != last.b) ||
      !are_parts(operands[paired], paired == kLeft ? last.a.of(product.a) : last.b.of(product.b)))
    return std::nullopt;
  operands[paired] = as_complex(operands[paired]);
  return operands;
}

Problem finish_of(const Problem& problem, const Tensor& sums, const Buffers& buffers) {
  Problem finish = problem;
  finish.product.reset();
  finish.inputs.insert(finish.inputs.begin(), sums);
  finish.graph = rewritten(problem.graph, [&](Graph& graph, Node node, int) {
    node.slot += node.op == Op::kInput ? 1 : 0;
    if (node.op != Op::kAccumulator) return graph.add(std::move(node));
    if (!is_complex(sums.type)) return graph.add({.op = Op::kInput, .type = node.type, .modes = node.modes});
    const int whole = graph.add({.op = Op::kInput, .type = sums.type, .modes = node.modes});
    return graph.add(
        {.op = Op::kPart, .type = node.type, .arguments = {whole}, .modes = node.modes, .slot = node.slot});
  });
  return with_complex_outputs(std::move(finish), buffers);
}

}  // namespace

std::optional<Task> task_of(const Problem& problem, const Buffers& buffers) {
  const Product& product = *problem.product;
  if (problem.batch_invariant || product.is_routed() || product.is_coded() || product.in_limbs ||
      problem.has_addends() || !has_pointwise_epilogue(problem) || is_long(problem.graph) ||
      !is_floating(product.sum_type))
    return std::nullopt;
  const auto operands = operands_of(problem);
  const ModeSet kept = modes_of(problem.extents) & ~product.contracted;
  if (!operands || kept == 0) return std::nullopt;
  for (const Tensor& operand : *operands) {
    const DType type = real_part_of(operand.type);
    // A zero beyond the end of a summed mode must meet another zero.
    if (!is_floating(type) || is_fp8(type) || buffers.alignment_of(operand) < size_of(operand.type) ||
        (product.contracted & ~modes_of(operand.strides)) != 0)
      return std::nullopt;
  }
  const bool complex = product.accumulators.size() == 2;
  Task task{.tensors = {(*operands)[kLeft], (*operands)[kRight], problem.outputs.front()},
            .conjugates_a = product.conjugates_a,
            .modes = sort_modes(problem),
            .buffers = &buffers};
  task.tensors[kSums].type = complex ? complex_of(product.sum_type) : product.sum_type;
  task.finish = finish_of(problem, task.tensors[kSums], buffers);
  task.tensors[kSums].strides = task.finish.outputs.front().strides;
  for (const Role role : kRoles) {
    const Tensor& tensor = task.tensors[role];
    task.orders[role] = in_order_of(tensor.strides, modes_of(tensor.strides));
    task.bytes[role] = role == kSums ? 0 : bytes_of(problem, tensor);
  }
  for (const Tensor& output : problem.outputs) task.bytes[kSums] += bytes_of(problem, output);
  return task;
}

bool is_promising(const Problem& problem) {
  // A call that is bound by its launch keeps to the kernels that serve every size.
  constexpr double kLeastBytes = 4 << 20;
  constexpr std::int64_t kSmallSide = 64;
  const Product& product = *problem.product;
  const Tensor& output = problem.outputs.front();
  if (bytes_of(problem, product.a) + bytes_of(problem, product.b) + bytes_of(problem, output) < kLeastBytes)
    return false;
  const ModeLists modes = sort_modes(problem);
  const auto [shorter, longer] = std::minmax({length_of(modes.m, problem), length_of(modes.n, problem)});
  const std::int64_t depth = length_of(modes.k, problem);
  if (longer == 1 || (shorter == 1 && depth > kSmallSide)) return false;
  const auto has_batch_first = [&](const Tensor* tensor) {
    return std::ranges::count(modes.batch, in_order_of(tensor->strides, modes_of(problem.extents)).front()) != 0;
  };
  if (std::ranges::any_of(std::array{&product.a, &product.b, &output}, has_batch_first)) return true;
  // Tensor cores multiply 16-bit operands so much faster that they win with tiles that are mostly empty.
  if (size_of(product.operand_type) == 2)
    return (!modes.batch.empty() && longer <= kSmallSide / 2) || (shorter < kSmallSide / 4 && depth < kSmallSide / 4);
  if (depth <= kSmallSide / 4) return shorter <= 4 * kSmallSide;
  return shorter <= kSmallSide && (depth <= 2 * kSmallSide || (longer <= kSmallSide && !modes.batch.empty()));
}

}  // namespace einfuse::cuda::small
