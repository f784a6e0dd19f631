#include "cuda/plan/map/sections.hpp"

#include <algorithm>

#include "cuda/codegen/epilogue_printer.hpp"
#include "problem/rewrite.hpp"

namespace einfuse::cuda::map {
namespace {

// The compiler's time grows faster than either. Each phase computes the nodes before it again.
constexpr int kMostReductions = 32;
constexpr std::int64_t kMostStatements = 2048;
// Each is a tensor of two kernels.
constexpr int kMostHandedOn = 32;

/// For each node, the last one that reads it. A result is read after the last node.
std::vector<int> last_readers(const Graph& graph) {
  std::vector<int> readers(graph.nodes.size());
  for (int id = 0; id < std::ssize(readers); ++id) {
    for (const int argument : graph.nodes[id].arguments) readers[argument] = id;
  }
  for (const int result : graph.results) readers[result] = static_cast<int>(readers.size());
  return readers;
}

/// The first node of each section but the first.
std::vector<int> cuts_of(const Graph& graph, const std::vector<int>& readers) {
  const std::vector<int> phases = phases_of(graph);
  std::vector<int> cuts;
  std::vector<int> endings(readers.size() + 1);  // How many values each node is the last to read.
  int live = 0;
  int nodes = 0;
  int reductions = 0;
  int first_phase = 0;
  int last_phase = 0;
  for (int id = 0; id < std::ssize(readers); ++id) {
    const Op op = graph.nodes[id].op;
    if (is_leaf(op)) continue;
    const std::int64_t statements = std::int64_t{nodes} * (1 + std::min(reductions, last_phase - first_phase));
    if ((reductions >= kMostReductions || statements >= kMostStatements) && live <= kMostHandedOn) {
      cuts.push_back(id);
      nodes = reductions = 0;
      first_phase = last_phase = phases[id];
    }
    ++nodes;
    reductions += is_reduction(op) ? 1 : 0;
    last_phase = std::max(last_phase, phases[id]);
    ++endings[readers[id]];
    live += 1 - endings[id];
  }
  return cuts;
}

}  // namespace

std::vector<Problem> sections_of(const Problem& problem, Buffers& buffers) {
  if (!is_long(problem.graph)) return {};
  const std::vector<Node>& nodes = problem.graph.nodes;
  const std::vector<int> readers = last_readers(problem.graph);
  const std::vector<int> cuts = cuts_of(problem.graph, readers);
  if (cuts.empty()) return {};

  std::vector<Problem> problems;
  Problem rest = problem;
  int next = 0;
  for (const int cut : cuts) {
    std::vector<int> handed_on;
    for (; next < cut; ++next) {
      if (!is_leaf(nodes[next].op) && readers[next] >= cut) handed_on.push_back(next);
    }
    std::vector<Tensor> temporaries;
    for (const int id : handed_on) {
      const std::vector<int> modes = in_order_of(problem.outputs.front().strides, nodes[id].modes);
      temporaries.push_back(add_temporary(buffers, problem, nodes[id].type, modes));
    }
    problems.push_back(extracted(rest, handed_on, temporaries));
    for (std::size_t i = 0; i < handed_on.size(); ++i)
      rest.graph.nodes[handed_on[i]] = input_node(rest, temporaries[i], temporaries[i].type);
  }
  problems.push_back(pruned(std::move(rest)));
  return problems;
}

}  // namespace einfuse::cuda::map
