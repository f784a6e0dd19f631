#include "cuda/plan/rows/norm.hpp"

#include <algorithm>

#include "cuda/codegen/epilogue_printer.hpp"
#include "cuda/plan/rows/long_rows.hpp"
#include "cuda/plan/rows/split.hpp"

namespace einfuse::cuda::rows {
namespace {

/// With no outputs yet.
std::optional<Norm> from_statistics(const Graph& graph) {
  const bool centres = std::ranges::count(graph.nodes, Op::kReduceSquaredDeviation, &Node::op) > 0;
  std::optional<Norm> norm;
  for (const Node& node : graph.nodes) {
    if (!is_reduction(node.op)) continue;
    const Node& term = graph.nodes[node.arguments[0]];
    const bool sums_squares =
        node.op == Op::kReduceSum && term.op == Op::kMultiply && term.arguments[0] == term.arguments[1];
    if (!is_one_mode(node.reduced) || node.type != DType::kF32 || !(centres || sums_squares)) return {};
    const Norm own{first_mode(node.reduced), centres ? node.arguments[0] : term.arguments[0], centres};
    if (norm && (norm->along != own.along || norm->argument != own.argument)) return {};
    norm = own;
  }
  return norm;
}

std::optional<Normalised> as_normalised(const Graph& graph, const std::vector<bool>& needs, const Norm& norm, int id) {
  const Node& node = graph.nodes[id];
  if (node.op != Op::kMultiply && node.op != Op::kAdd) return std::nullopt;
  const int first = needs[node.arguments[0]] ? 0 : 1;
  const int value = node.arguments[first];
  const int other = node.arguments[1 - first];
  if (needs[other]) return std::nullopt;
  const Node& centred = graph.nodes[value];
  const bool is_centred =
      centred.op == Op::kSubtract && centred.arguments[0] == norm.argument && !needs[centred.arguments[1]];
  if (norm.centres ? is_centred : value == norm.argument) {
    if (node.op != Op::kMultiply || graph.nodes[other].op != Op::kRsqrt) return std::nullopt;
    return Normalised{.mean = norm.centres ? centred.arguments[1] : -1, .factor = other};
  }
  std::optional<Normalised> found = as_normalised(graph, needs, norm, value);
  if (found) found->steps.emplace_back(node.op, other);
  return found;
}

}  // namespace

std::optional<Norm> norm_of(const Problem& problem) {
  const Graph& graph = problem.graph;
  std::optional<Norm> norm = problem.product ? from_statistics(graph) : std::nullopt;
  if (!norm) return std::nullopt;
  const std::vector<bool> needs = needs_sums(graph);
  const std::vector<int> phases = phases_of(graph);
  if (!needs[norm->argument] || phases[norm->argument] > 0) return std::nullopt;
  for (int output = 0; output < std::ssize(problem.outputs); ++output) {
    const int id = graph.results[output];
    if (modes_of(problem.outputs[output].strides) != full_modes(problem) || is_reduction(graph.nodes[id].op))
      return std::nullopt;
    if (phases[id] == 0) {
      norm->early.push_back(output);
    } else if (const auto normalised = as_normalised(graph, needs, *norm, id)) {
      norm->late.emplace_back(*normalised).output = output;
    } else {
      return std::nullopt;
    }
  }
  return norm->late.empty() ? std::nullopt : norm;
}

}  // namespace einfuse::cuda::rows
