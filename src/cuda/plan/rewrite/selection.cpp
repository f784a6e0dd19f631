#include "cuda/plan/rewrite/selection.hpp"

#include <map>
#include <tuple>

namespace einfuse::cuda {
namespace {

/// The bare selection that stands for the one whose values go to this output.
Problem selecting_from(const Problem& problem, int output, std::vector<Tensor> inputs) {
  Node top = problem.graph.nodes[problem.graph.results[output]];
  Problem bare = blank(problem, top.modes | top.reduced);
  bare.outputs = {problem.outputs[output], problem.outputs[output + 1]};
  top.arguments = {bare.graph.add(input_node(bare, inputs[0], top.type))};
  bare.inputs = std::move(inputs);
  bare.graph.results = {bare.graph.add(top)};
  top.op = Op::kReduceTopPositions;
  top.type = DType::kI64;
  top.arguments.push_back(bare.graph.results[0]);
  bare.graph.results.push_back(bare.graph.add(top));
  return bare;
}

/// Null if the selection does not read an input with contiguous rows.
const Tensor* input_of(const Problem& problem, const Node& top) {
  const Node& x = problem.graph.nodes[top.arguments[0]];
  if (x.op != Op::kInput || problem.inputs[x.slot].strides[first_mode(top.reduced)] != 1) return nullptr;
  return &problem.inputs[x.slot];
}

/// A temporary with contiguous rows, which lie in the order of the output's.
Tensor rows_for(const Problem& problem, int output, DType type, Buffers& buffers) {
  const Node& top = problem.graph.nodes[problem.graph.results[output]];
  std::vector<int> modes = in_order_of(problem.outputs[output].strides, top.modes);
  modes.insert(modes.begin(), first_mode(top.reduced));
  return add_temporary(buffers, problem, type, modes);
}

}  // namespace

bool is_bare_selection(const Problem& problem) {
  const Node& first = problem.graph.nodes[problem.graph.results[0]];
  return !problem.product && problem.outputs.size() == 2 && first.op == Op::kReduceTop &&
         input_of(problem, first) != nullptr;
}

std::vector<Problem> with_stored_selections(const Problem& problem, Buffers& buffers) {
  std::vector<Problem> problems;
  std::vector<int> results;
  std::vector<Tensor> outputs;
  std::map<std::tuple<int, ModeSet, ModeSet>, Tensor> sources;
  for (int output = 0; output < std::ssize(problem.outputs); ++output) {
    const Node& node = problem.graph.nodes[problem.graph.results[output]];
    if (!is_selection(node.op)) {
      results.push_back(problem.graph.results[output]);
      outputs.push_back(problem.outputs[output]);
    } else if (node.op == Op::kReduceTop) {
      const auto [source, is_new] = sources.try_emplace({node.arguments[0], node.modes, node.reduced});
      if (const Tensor* input = input_of(problem, node)) {
        source->second = *input;
      } else if (is_new) {
        results.push_back(node.arguments[0]);
        source->second = outputs.emplace_back(rows_for(problem, output, node.type, buffers));
      }
      problems.push_back(selecting_from(problem, output, {source->second}));
    }
  }
  if (!results.empty()) problems.insert(problems.begin(), part_of(problem, std::move(results), std::move(outputs)));
  return problems;
}

Candidates candidates_of(const Problem& problem, int output, std::int64_t parts, DType position_type,
                         Buffers& buffers) {
  const Node& top = problem.graph.nodes[problem.graph.results[output]];
  const int along = first_mode(top.reduced);
  Problem shorter = problem;
  shorter.extents[along] = parts * top.slot;
  Candidates candidates{.values = rows_for(shorter, output, top.type, buffers),
                        .positions = rows_for(shorter, output, position_type, buffers),
                        .merge = {}};
  // Of equal candidates, the earlier one has the lower position, so the merge need not compare those.
  candidates.merge = selecting_from(shorter, output, {candidates.values, candidates.positions});
  candidates.values.strides[along] = candidates.positions.strides[along] = top.slot;
  return candidates;
}

}  // namespace einfuse::cuda
