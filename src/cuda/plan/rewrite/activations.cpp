#include "cuda/plan/rewrite/activations.hpp"

#include <algorithm>
#include <numbers>

#include "core/types.hpp"
#include "epilogue/builder.hpp"

namespace einfuse::cuda {
namespace {

/// Null unless the value is such an operation.
Wire argument(Op op, Wire of, int position = 0) {
  return of && (*of.builder)[of].op == op ? Wire{of.builder, (*of.builder)[of].arguments[position]} : Wire{};
}

bool is(Wire value, float constant) {
  return value && (*value.builder)[value].op == Op::kConstant && (*value.builder)[value].value.real == constant;
}

/// The other argument, if the value is a sum or a product with this constant.
Wire beside(Op op, float constant, Wire value) {
  if (is(argument(op, value, 0), constant)) return argument(op, value, 1);
  return is(argument(op, value, 1), constant) ? argument(op, value, 0) : Wire{};
}

/// x, if the value is erf(x / sqrt(2)).
Wire under_erf(Wire value) {
  const Wire scaled = argument(Op::kErf, value);
  if (is(argument(Op::kDivide, scaled, 1), std::numbers::sqrt2_v<float>)) return argument(Op::kDivide, scaled);
  return beside(Op::kMultiply, std::numbers::sqrt2_v<float> / 2, scaled);
}

Wire as_sigmoid(Wire dividend, Wire divisor) {
  const Wire x = argument(Op::kNegate, argument(Op::kExp, beside(Op::kAdd, 1, divisor)));
  if (!x || (x.node != dividend.node && !is(dividend, 1))) return {};
  return x.node == dividend.node ? x * apply(Op::kSigmoid, x) : apply(Op::kSigmoid, x);
}

Wire as_gelu(Wire first, Wire second) {
  const Wire x = under_erf(beside(Op::kAdd, 1, second));
  const Wire halved = beside(Op::kMultiply, 0.5F, first);
  return x && halved && x.node == halved.node ? apply(Op::kGelu, x) : Wire{};
}

}  // namespace

Problem with_whole_activations(Problem problem) {
  const auto is_a_part = [](const Node& node) { return node.op == Op::kErf || node.op == Op::kNegate; };
  const auto is_narrow = [](const Tensor& output) { return size_of(output.type) == 2; };
  if (std::ranges::none_of(problem.graph.nodes, is_a_part) || std::ranges::none_of(problem.outputs, is_narrow))
    return problem;
  problem.graph = rebuilt(problem.graph, [](const Node& node, const std::vector<Wire>& arguments) {
    if (node.type != DType::kF32) return Wire{};
    if (node.op == Op::kDivide) return as_sigmoid(arguments[0], arguments[1]);
    if (node.op != Op::kMultiply) return Wire{};
    const Wire found = as_gelu(arguments[0], arguments[1]);
    return found ? found : as_gelu(arguments[1], arguments[0]);
  });
  return problem;
}

}  // namespace einfuse::cuda
