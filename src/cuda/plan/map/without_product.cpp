#include <utility>

#include "core/types.hpp"
#include "cuda/plan/map/map.hpp"
#include "problem/complex.hpp"
#include "problem/rewrite.hpp"

namespace einfuse::cuda {
namespace {

int add_cast(Graph& graph, int argument, DType storage, DType type) {
  const int cast = add_pointwise(graph, Op::kCast, type, {argument});
  graph.nodes[cast].storage = storage;
  return cast;
}

int add_operand(Problem& problem, Graph& graph, const Product& product, Tensor operand) {
  const DType stored = operand.type;
  // Operands of 8 bits keep their own values, and every sum type holds those.
  const bool is_exact = stored == product.operand_type || size_of(stored) == 1;
  const DType type = is_exact ? product.sum_type : computing_type_of(stored);
  // A routed product finds its operands by their slots.
  const int value = graph.add(product.is_routed() ? input_node(problem, std::move(operand), type)
                                                  : shared_input_node(problem, std::move(operand), type));
  return is_exact ? value : add_cast(graph, value, product.operand_type, product.sum_type);
}

}  // namespace

Problem without_product(const Problem& problem) {
  if (!problem.product) return problem;
  const Product& product = *problem.product;
  Problem result = problem;
  result.product.reset();
  result.graph = rewritten(problem.graph, [&](Graph& graph, Node node, int) {
    if (node.op != Op::kAccumulator) return graph.add(std::move(node));
    int sum = add_term(graph, product, product.accumulators[node.slot],
                       [&](Tensor operand) { return add_operand(result, graph, product, std::move(operand)); });
    if (product.contracted != 0) {
      sum = graph.add({.op = Op::kReduceSum,
                       .type = product.sum_type,
                       .arguments = {sum},
                       .modes = graph.nodes[sum].modes & ~product.contracted,
                       .reduced = product.contracted});
    }
    return node.type == product.sum_type ? sum : add_cast(graph, sum, node.type, node.type);
  });
  return result;
}

}  // namespace einfuse::cuda
