#include "problem/cancellation.hpp"

#include <algorithm>

#include "epilogue/builder.hpp"

namespace einfuse {
namespace {

/// A value as the sum of two. `small` may be null.
struct Terms {
  Wire large;
  Wire small{};
};

Terms terms_of(Wire value) {
  GraphBuilder& graph = *value.builder;
  const auto argument = [&](Wire of, int position) { return Wire{&graph, graph[of].arguments[position]}; };
  if (graph[value].op != Op::kAdd) return {value};
  const Wire logarithm = argument(value, 1);
  const bool is_logsumexp = graph[logarithm].op == Op::kLog && graph[argument(logarithm, 0)].op == Op::kReduceSumExp;
  return is_logsumexp ? Terms{argument(value, 0), logarithm} : Terms{value};
}

Wire difference(Wire first, Wire second) {
  const Terms left = terms_of(first);
  const Terms right = terms_of(second);
  Wire result = left.large - right.large;
  if (left.small) result = result + left.small;
  return right.small ? result - right.small : result;
}

}  // namespace

Problem with_exact_differences(Problem problem) {
  const std::vector<Node>& nodes = problem.graph.nodes;
  if (std::ranges::count(nodes, Op::kReduceSumExp, &Node::op) == 0 ||
      std::ranges::count(nodes, Op::kLog, &Node::op) == 0) {
    return problem;
  }
  problem.graph = rebuilt(problem.graph, [](const Node& node, const std::vector<Wire>& arguments) {
    return node.op == Op::kSubtract ? difference(arguments[0], arguments[1]) : Wire{};
  });
  return problem;
}

}  // namespace einfuse
