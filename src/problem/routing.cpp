#include "problem/routing.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/types.hpp"
#include "problem/rewrite.hpp"

namespace einfuse {
namespace {

/// Appends the problems that multiply `routed.a` by 1, and returns the temporary that takes the result. Its modes are
/// `order`, the fastest first.
Tensor add_copy(std::vector<Problem>& problems, const Problem& problem, Product routed, const std::vector<int>& order,
                DType type, Buffers& buffers) {
  // Stores of FP8 would saturate infinities.
  const Tensor copy = add_temporary(buffers, problem, is_fp8(type) ? DType::kF16 : type, order);
  const ModeSet kept = modes_of(copy.strides);
  if (routed.a.type == DType::kBool) routed.a.type = DType::kU8;
  routed.b = add_temporary(buffers, problem, routed.a.type, {});
  routed.operand_type = routed.a.type;
  routed.sum_type = computing_type_of(routed.a.type);
  problems.push_back(storing_one(routed.b));

  Problem part = blank(problem, kept | routed.contracted);
  add_output(part, part.graph.add({.op = Op::kAccumulator, .type = routed.sum_type, .modes = kept}), copy);
  part.product = std::move(routed);
  problems.push_back(simplified(std::move(part)));
  return copy;
}

}  // namespace

ModeSet group_modes_of(const Product& product) {
  return product.groups ? product.groups->rows | product.groups->mode : 0;
}

double share_of_terms(const Problem& problem) {
  const bool has_groups = problem.product && problem.product->groups;
  return has_groups ? 1 / static_cast<double>(elements_in(problem, problem.product->groups->mode)) : 1;
}

double expected_groups(const Problem& problem) {
  const Groups& groups = problem.product->groups.value();
  const auto count = static_cast<double>(elements_in(problem, groups.mode));
  const auto rows = static_cast<double>(elements_in(problem, groups.rows));
  return count * (1 - std::pow(1 - 1 / count, rows));
}

Problem storing_one(Tensor tensor) {
  Problem problem;
  tensor.strides.clear();
  add_output(problem, problem.graph.add({.type = DType::kI32, .value = {1, 1}}), std::move(tensor));
  return problem;
}

std::vector<Problem> without_group_inputs(Problem problem, Buffers& buffers) {
  const Groups& groups = problem.product->groups.value();
  std::vector<Problem> problems;
  for (Tensor& input : problem.inputs) {
    const ModeSet modes = modes_of(input.strides);
    if ((modes & groups.mode) == 0) continue;
    const std::vector<int> order = in_order_of(input.strides, (modes | groups.rows) & ~groups.mode);
    Product routed;
    routed.a = input;
    routed.contracted = groups.mode;
    routed.groups = groups;
    input = add_copy(problems, problem, routed, order, input.type, buffers);
  }
  const ModeSet picked = groups.mode;
  problem = without_unused_accumulators(std::move(problem));
  if (!problem.product) problem.extents = blank(problem, ~picked).extents;
  problems.push_back(simplified(std::move(problem)));
  return problems;
}

std::vector<Problem> without_lookups(Problem problem, Buffers& buffers) {
  Product& product = *problem.product;
  std::vector<Problem> problems;
  for (const bool is_a : {true, false}) {
    const std::optional<Lookup> lookup = std::exchange(product.lookups.at(is_a ? 0 : 1), std::nullopt);
    if (!lookup) continue;
    Tensor& operand = is_a ? product.a : product.b;
    const std::vector<int> order = in_order_of(operand.strides, modes_of(operand.strides));
    const DType type = size_of(product.operand_type) == 1 ? operand.type : product.operand_type;
    std::vector<std::pair<Plane, Tensor>> copies;
    for (Accumulator& accumulator : product.accumulators) {
      Plane& plane = is_a ? accumulator.a : accumulator.b;
      auto known = std::ranges::find(copies, plane, &std::pair<Plane, Tensor>::first);
      if (known == copies.end()) {
        Product routed;
        routed.a = plane.of(operand);
        routed.lookups[0] = lookup;
        known = copies.emplace(known, plane, add_copy(problems, problem, routed, order, type, buffers));
      }
      plane = Plane::between(copies.front().second, known->second);
    }
    operand = copies.front().second;
    if (is_fp8(type)) product.operand_type = operand.type;
  }
  problems.push_back(simplified(std::move(problem)));
  return problems;
}

}  // namespace einfuse
