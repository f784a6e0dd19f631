#include "cuda/plan/cost/count_pass.hpp"

#include <algorithm>
#include <cstdlib>

#include "cuda/plan/kernel/spec.hpp"
#include "problem/routing.hpp"

namespace einfuse::cuda {
namespace {

int fastest_mode(const Tensor& tensor) {
  const auto unit = std::ranges::find(tensor.strides, 1);
  return unit == tensor.strides.end() ? -1 : static_cast<int>(unit - tensor.strides.begin());
}

}  // namespace

PassWork work_of(const Problem& problem) {
  constexpr double kTermInstructions = 10;
  PassWork work;
  double elements =
      problem.product ? real(elements_in(problem, mode_bit(problem.rank()) - 1)) * share_of_terms(problem) : 0;
  const auto count = [&](const Tensor& tensor) {
    const double bytes = bytes_of(problem, tensor);
    elements = std::max(elements, bytes / size_of(tensor.type));
    work.bytes += bytes;
    return bytes;
  };
  const auto read = [&](const Tensor& input) {
    std::int64_t starts = fastest_mode(input) < 0 ? size_of(input.type) : kVectorBytes;
    for (const std::int64_t stride : input.strides) starts |= stride == 1 ? 0 : stride * size_of(input.type);
    work.loads += count(input) / real(starts & -starts);
  };
  for (const Side side : kSides) {
    if (problem.product) read(operand_of(*problem.product, side));
  }
  std::ranges::for_each(problem.inputs, read);
  const double read_bytes = work.bytes;
  std::ranges::for_each(problem.outputs, count);

  for (const Node& node : problem.graph.nodes) {
    if (!is_reduction(node.op)) continue;
    const Node& term = problem.graph.nodes[node.arguments[0]];
    const double length = real(elements_in(problem, node.reduced));
    const int line = term.op == Op::kInput ? fastest_mode(problem.inputs[term.slot]) : -1;
    if (line >= 0 && !contains(node.reduced, line)) {
      // A sum across rows, such as that of a split product, comes before the rest of the arithmetic.
      elements = std::min(elements, real(elements_in(problem, node.modes)));
    } else {
      ++work.sweeps;
      work.row_length = std::max(work.row_length, length);
    }
  }
  work.instructions = elements * (problem.product ? kTermInstructions * (problem.is_complex() ? 1.5 : 1)
                                                  : epilogue_instructions(problem));
  const int line = fastest_mode(problem.outputs.front());
  work.transposes = line >= 0 && std::ranges::any_of(problem.inputs, [&](const Tensor& input) {
                      return std::abs(input.strides[line]) > 1 && 2 * bytes_of(problem, input) > read_bytes;
                    });
  const auto count_runs = [&](const Tensor& tensor) {
    if (const int mode = fastest_mode(tensor); mode >= 0)
      work.runs += bytes_of(problem, tensor) / real(size_of(tensor.type) * problem.extents[mode]);
  };
  if (!problem.product && work.sweeps == 0) {
    std::ranges::for_each(problem.inputs, count_runs);
    std::ranges::for_each(problem.outputs, count_runs);
  }
  return work;
}

PassWork with_splits(PassWork whole, const Arrangement& arrangement, int splits) {
  for (const Tensor& sums : arrangement.problem.outputs) {
    const double bytes = bytes_of(arrangement.problem, sums) * (splits - 1);
    whole.bytes += bytes;
    whole.loads += bytes / kVectorBytes;
  }
  return whole;
}

}  // namespace einfuse::cuda
