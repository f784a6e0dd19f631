#include "cuda/plan/rewrite/complex.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "problem/complex.hpp"
#include "problem/rewrite.hpp"

namespace einfuse::cuda {
namespace {

/// The position of the tensor that holds the imaginary parts beside these real ones, or -1.
int partner_of(const Tensor& real, const std::vector<Tensor>& tensors, const Buffers& buffers) {
  const auto found = std::ranges::find_if(
      tensors, [&](const Tensor& other) { return other.offset == real.offset + 1 && are_parts(real, other); });
  const bool is_pair = found != tensors.end() && buffers.alignment_of(real) >= 2 * size_of(real.type);
  return is_pair ? static_cast<int>(found - tensors.begin()) : -1;
}

}  // namespace

Problem with_complex_inputs(Problem problem, const Buffers& buffers) {
  std::map<int, std::pair<int, int>> parts;  // For a slot, that of the complex input and which part it is.
  for (int slot = 0; slot < std::ssize(problem.inputs); ++slot) {
    const int partner = partner_of(problem.inputs[slot], problem.inputs, buffers);
    if (partner < 0) continue;
    parts[slot] = {slot, 0};
    parts[partner] = {slot, 1};
  }
  if (parts.empty()) return problem;
  for (const auto& [slot, part] : parts) {
    if (part.second == 0) problem.inputs[slot] = as_complex(problem.inputs[slot]);
  }
  problem.graph = rewritten(problem.graph, [&](Graph& graph, Node node, int) {
    if (node.op != Op::kInput || !parts.contains(node.slot)) return graph.add(std::move(node));
    const auto [slot, part] = parts[node.slot];
    const int whole =
        graph.add({.op = Op::kInput, .type = problem.inputs[slot].type, .modes = node.modes, .slot = slot});
    return graph.add({.op = Op::kPart, .type = node.type, .arguments = {whole}, .modes = node.modes, .slot = part});
  });
  return pruned(std::move(problem));
}

Problem with_complex_outputs(Problem problem, const Buffers& buffers) {
  std::vector<int>& results = problem.graph.results;
  for (int slot = 0; slot < std::ssize(problem.outputs); ++slot) {
    const int partner = partner_of(problem.outputs[slot], problem.outputs, buffers);
    if (partner < slot) continue;
    problem.outputs[slot] = as_complex(problem.outputs[slot]);
    results[slot] =
        add_pointwise(problem.graph, Op::kComplex, problem.outputs[slot].type, {results[slot], results[partner]});
    problem.outputs.erase(problem.outputs.begin() + partner);
    results.erase(results.begin() + partner);
  }
  return problem;
}

}  // namespace einfuse::cuda
