#include "cuda/plan/rows/peel.hpp"

#include <algorithm>

#include "cuda/plan/rows/long_rows.hpp"
#include "cuda/plan/rows/split.hpp"
#include "problem/rewrite.hpp"

namespace einfuse::cuda::rows {
namespace {

double elements_of_sums(const Problem& problem) {
  return static_cast<double>(elements_in(problem, full_modes(problem))) *
         static_cast<double>(problem.product->accumulators.size());
}

/// Whether each node is one of `sources` or needs one.
std::vector<bool> depends_on(const Graph& graph, const std::vector<int>& sources) {
  std::vector<bool> depends(graph.nodes.size());
  for (const int id : sources) depends[id] = true;
  for (std::size_t id = 0; id < depends.size(); ++id) {
    for (const int argument : graph.nodes[id].arguments) depends[id] = depends[id] || depends[argument];
  }
  return depends;
}

/// Of the reductions of the sums, those over the first one's modes that wait for no others; or if that is all of them,
/// those that wait for none.
std::vector<int> first_group(const Graph& graph, const std::vector<int>& reductions) {
  const ModeSet modes = graph.nodes[reductions.front()].reduced;
  std::vector<int> others = reductions;
  std::erase_if(others, [&](int id) { return graph.nodes[id].reduced == modes; });
  const std::vector<bool> waits = depends_on(graph, others.empty() ? reductions : others);
  std::vector<int> group = reductions;
  std::erase_if(group, [&](int id) { return graph.nodes[id].reduced != modes || waits[graph.nodes[id].arguments[0]]; });
  return group;
}

}  // namespace

std::optional<std::int64_t> lean_workspace_of(const Problem& problem) {
  constexpr double kSmallBytes = 64 << 20;
  constexpr double kBytesPerSum = 0.049 * 2;
  if (!problem.product) return std::nullopt;
  const auto is_full = [&](const Tensor& output) { return modes_of(output.strides) == full_modes(problem); };
  if (std::ranges::any_of(problem.outputs, is_full)) return std::nullopt;
  const std::vector<bool> needs = needs_sums(problem.graph);
  if (std::ranges::any_of(problem.graph.results, [&](int id) -> bool { return needs[id]; })) return std::nullopt;
  return static_cast<std::int64_t>(std::max(kSmallBytes, kBytesPerSum * elements_of_sums(problem)));
}

bool must_not_store_sums(const Problem& problem, const Options& options) {
  const std::optional<std::int64_t> lean = lean_workspace_of(problem);
  if (!lean) return false;
  const std::int64_t most = options.workspace ? std::min<std::int64_t>(*options.workspace, *lean) : *lean;
  return elements_of_sums(problem) * size_of(problem.product->sum_type) > static_cast<double>(most);
}

std::optional<std::array<Problem, 2>> peeled(const Problem& problem, Buffers& buffers) {
  const Graph& graph = problem.graph;
  const std::vector<bool> needs = needs_sums(graph);
  std::vector<int> reductions;
  for (int id = 0; id < std::ssize(graph.nodes); ++id) {
    if (is_reduction(graph.nodes[id].op) && needs[graph.nodes[id].arguments[0]]) reductions.push_back(id);
  }
  if (reductions.empty()) return std::nullopt;
  std::vector<int> group = first_group(graph, reductions);
  const std::vector<bool> follows = depends_on(graph, group);
  const auto reduces_further = [&](const Node& node) { return is_reduction(node.op) && follows[node.arguments[0]]; };
  if (group == reductions && std::ranges::none_of(graph.nodes, reduces_further)) return std::nullopt;

  Problem rest = problem;
  for (const int id : group) rest.graph.nodes[id].arguments.clear();
  const std::vector<bool> needed = needed_by(rest.graph, rest.graph.results, true);
  std::erase_if(group, [&](int id) { return !needed[id]; });
  std::vector<Tensor> temporaries;
  for (const int id : group) {
    const Node& node = graph.nodes[id];
    temporaries.push_back(add_temporary(buffers, problem, node.type, in_order_of(Strides(problem.rank()), node.modes)));
    rest.graph.nodes[id] = input_node(rest, temporaries.back(), node.type);
  }
  std::array parts{part_of(problem, group, temporaries), part_of(rest, graph.results, problem.outputs)};

  // Both products must give the same bits, or an element would differ from the maximum that it is.
  const std::vector<bool> waits = depends_on(graph, group);
  for (std::size_t id = 0; id < needs.size(); ++id) {
    if (needed[id] && needs[id] && waits[id]) parts[0].batch_invariant = parts[1].batch_invariant = true;
  }
  return parts;
}

}  // namespace einfuse::cuda::rows
