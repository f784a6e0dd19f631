#include "cuda/plan/product/product.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "cuda/plan/map/map.hpp"
#include "cuda/plan/product/cost.hpp"
#include "cuda/plan/product/printer.hpp"
#include "cuda/plan/product/search.hpp"
#include "cuda/plan/rows/methods.hpp"
#include "cuda/plan/sm80/ampere.hpp"
#include "cuda/plan/sm90/hopper.hpp"
#include "cuda/plan/sm90/parts.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cuda {
namespace {

constexpr std::size_t kMostAccumulators = 4;
// The planner adds up to four modes of its own.
constexpr int kMostModes = 60;

/// The first family that the options allow and that can multiply the operands; null leaves the memory-source kernels.
const Family* family_for(const Problem& problem, const Context& context) {
  const std::vector<const Family*> families{&sm90::family(), &sm80::family()};
  const auto name = context.forced("family");
  if (name && name != "map" && std::ranges::count(families, *name, &Family::name) == 0) {
    throw ValueError(concat("options: there is no family \"", *name, "\""));
  }
  for (const Family* family : families) {
    if (context.allows("family", family->name()) && family->multiplies(problem, context.gpu)) return family;
  }
  return nullptr;
}

/// Whether tiles would be nearly empty: a vector for an operand, hardly a sum, or tiny matrices.
bool is_degenerate(const Problem& problem) {
  const ModeLists modes = sort_modes(problem);
  const auto length = [&](const std::vector<int>& list) { return static_cast<double>(length_of(list, problem)); };
  return modes.m.empty() || modes.n.empty() || length(modes.k) <= 4 ||
         (!modes.batch.empty() && length(modes.m) * length(modes.n) <= 256);
}

/// One kernel holds several accumulators side by side only if they share an operand.
bool shares_an_operand(const Product& product) {
  const auto all_agree = [&](std::int64_t Accumulator::* offset) {
    return std::ranges::all_of(product.accumulators, [&](const Accumulator& accumulator) {
      return accumulator.*offset == product.accumulators[0].*offset;
    });
  };
  return product.accumulators.size() <= kMostAccumulators &&
         (all_agree(&Accumulator::a_offset) || all_agree(&Accumulator::b_offset));
}

bool forces_a_design(const Context& context) {
  return std::ranges::any_of(context.overrides, [](const auto& option) {
    return option.first != "family" && option.first != "dependent_launch" && option.first != "map" &&
           option.first != "shared";
  });
}

/// A kernel, and what a fused reduction leaves to do.
std::pair<std::optional<Choice>, rows::Sequel> choose(const Problem& problem, const Family& family,
                                                      const Context& context) {
  auto method = rows::best_method(problem, family, context);
  std::optional<Choice> plain;
  const bool may_detour = context.allows("detour", "1") && context.allows("reduce", "detour");
  if (!method || (may_detour && !problem.batch_invariant)) plain = search(problem, family, context);
  // The detour must gain enough to be worth the memory for all its sums.
  constexpr double kDetourShare = 0.9;
  if (method && (!plain || kDetourShare * method->first.seconds < plain->seconds)) {
    return {std::move(method->first), std::move(method->sequel)};
  }
  const bool reduces = std::ranges::any_of(problem.graph.nodes, is_reduction, &Node::op);
  return {reduces && !context.allows("reduce", "detour") ? std::nullopt : plain, {}};
}

void add_steps(const Choice& choice, Context& context) {
  const Arrangement& arrangement = choice.arrangement;
  context.plan.buffers = arrangement.buffers;
  for (const Pass& pass : arrangement.before) plan_map(pass.problem, pass.purpose, context);
  context.plan.steps.push_back(print_product(choice, context));
  for (const Pass& pass : arrangement.after) plan_map(pass.problem, pass.purpose, context);
}

}  // namespace

void plan_product(const Problem& problem, Context& context) {
  if (problem.rank() < kMostModes && sm90::gains_from_parts(problem, context)) {
    const sm90::Parts parts = sm90::cut_into_parts(problem, context.plan.buffers);
    for (const Pass& pass : parts.cuts) plan_map(pass.problem, pass.purpose, context);
    plan_product(parts.product, context);
    return;
  }
  const Family* family = family_for(problem, context);
  if (family != nullptr && problem.rank() <= kMostModes) {
    if (!shares_an_operand(*problem.product)) {
      for (const Problem& part : separate_accumulators(problem, context.plan.buffers)) plan_problem(part, context);
      return;
    }
    const auto [choice, sequel] = choose(problem, *family, context);
    if (!choice && forces_a_design(context)) {
      throw ValueError("options: no kernel configuration fits this problem with these options. Leave some out");
    }
    const bool is_free = !context.forced("family") && !forces_a_design(context) && !problem.batch_invariant &&
                         !problem.product->in_parts;
    if (choice && !(is_free && is_degenerate(problem) && map_seconds(problem, context.gpu) < choice->seconds)) {
      add_steps(*choice, context);
      rows::plan_sequel(sequel, context);
      return;
    }
  }
  if (problem.product->in_parts)
    throw ValueError("this f32 product is too large for one call. Split it, or pass batch_invariant");
  plan_map(without_product(problem), "product", context);
}

}  // namespace einfuse::cuda
