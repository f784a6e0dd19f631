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

Wire argument(Wire of, int position) { return {of.builder, (*of.builder)[of].arguments[position]}; }

Terms terms_of(Wire value) {
  GraphBuilder& graph = *value.builder;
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

/// Null unless the value is a softmax, as the front end writes it.
Wire logarithm_of_softmax(Wire value) {
  GraphBuilder& graph = *value.builder;
  if (graph[value].op != Op::kMultiply) return {};
  const Wire exponential = argument(value, 0);
  const Wire reciprocal = argument(value, 1);
  if (graph[exponential].op != Op::kExp || graph[reciprocal].op != Op::kDivide) return {};
  const Node& one = graph[argument(reciprocal, 0)];
  const Wire sum = argument(reciprocal, 1);
  if (one.op != Op::kConstant || one.value.real != 1 || graph[sum].op != Op::kAdd) return {};
  return graph[argument(sum, 0)].op == Op::kReduceSumExp ? argument(exponential, 0) - apply(Op::kLog, sum) : Wire{};
}

}  // namespace

Problem with_exact_differences(Problem problem) {
  const std::vector<Node>& nodes = problem.graph.nodes;
  if (std::ranges::count(nodes, Op::kReduceSumExp, &Node::op) == 0 ||
      std::ranges::count(nodes, Op::kLog, &Node::op) == 0) {
    return problem;
  }
  problem.graph = rebuilt(problem.graph, [](const Node& node, const std::vector<Wire>& arguments) {
    if (node.op == Op::kLog) return logarithm_of_softmax(arguments[0]);
    return node.op == Op::kSubtract ? difference(arguments[0], arguments[1]) : Wire{};
  });
  return problem;
}

}  // namespace einfuse
