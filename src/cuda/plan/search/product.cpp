#include "cuda/plan/search/product.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "cuda/plan/cost/count.hpp"
#include "cuda/plan/cost/count_pass.hpp"
#include "cuda/plan/cost/model.hpp"
#include "cuda/plan/kernel/printer.hpp"
#include "cuda/plan/map/map.hpp"
#include "cuda/plan/rows/printer.hpp"
#include "cuda/plan/search/row_methods.hpp"
#include "cuda/plan/search/search.hpp"
#include "cuda/plan/sm80/ampere.hpp"
#include "cuda/plan/sm90/hopper.hpp"
#include "cuda/plan/sm90/limbs.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cuda {
namespace {

constexpr std::size_t kMostAccumulators = 4;
// The planner adds up to four modes of its own.
constexpr int kMostModes = 60;

/// The families that the options allow and that can multiply the operands, the fastest first.
std::vector<const Family*> families_for(const Problem& problem, const Context& context) {
  std::vector<const Family*> families{&sm90::family(), &sm80::family()};
  std::erase_if(families, [&](const Family* family) {
    return !allows(context.options.family, family->name()) || !family->multiplies(problem, context.gpu);
  });
  return families;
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

/// A kernel, and what a fused reduction leaves to do.
std::pair<std::optional<Choice>, rows::Sequel> choose(const Problem& problem, const Family& family,
                                                      const Context& context) {
  auto method = rows::best_method(problem, family, context);
  std::optional<Choice> plain;
  const bool may_detour = allows(context.options.detour, true) && allows(context.options.reduce, RowMethod::kDetour);
  if (!method || (may_detour && !problem.batch_invariant)) {
    // The detour must gain enough to be worth the memory for all its sums.
    constexpr double kDetourShare = 0.95;
    plain =
        search(problem, family, context, {.seconds_to_beat = method ? kDetourShare * method->first.seconds : kNever});
  }
  if (method && !plain) return {std::move(method->first), std::move(method->sequel)};
  const bool reduces = std::ranges::any_of(problem.graph.nodes, is_reduction, &Node::op);
  if (reduces && !allows(context.options.reduce, RowMethod::kDetour)) plain.reset();
  return {std::move(plain), rows::Sequel{}};
}

/// Whether no kernel of the family would serve without the options either, so that they are not to blame.
bool has_no_kernel(const Problem& problem, const Family& family, const Context& context) {
  const Options none;
  return !choose(problem, family, {.gpu = context.gpu, .options = none, .plan = context.plan}).first;
}

void add_passes(const std::vector<Pass>& passes, const Context& context) {
  Context unsurveyed{.gpu = context.gpu, .options = context.options, .plan = context.plan};
  for (const Pass& pass : passes) plan_problem(pass.problem, pass.purpose, unsurveyed);
}

void add_steps(const Choice& choice, const rows::Sequel& sequel, Context& context) {
  context.plan.buffers = choice.arrangement.buffers;
  add_passes(choice.arrangement.before, context);
  context.plan.steps.push_back(print_product(choice, rows::declare_rows, context));
  context.plan.work.emplace_back(Counter(choice.arrangement, choice.spec, context.gpu).count());
  add_passes(choice.arrangement.after, context);
  add_passes(sequel.passes, context);
  if (!sequel.rescaling) return;
  if (auto step = rows::rescaling_step(*sequel.rescaling, context.gpu)) {
    context.plan.steps.push_back(std::move(*step));
    context.plan.work.emplace_back(work_of(sequel.rescaling->problem));
  } else {
    add_passes(rows::rescaling_passes(*sequel.rescaling), context);
  }
}

/// False, with nothing added, if no product kernel fits or the memory-source kernels would be faster.
bool plan_on_product_kernels(const Problem& problem, Context& context) {
  if (problem.rank() > kMostModes) return false;
  for (const Family* family : families_for(problem, context)) {
    if (!shares_an_operand(*problem.product)) {
      for (const Problem& part : separate_accumulators(problem, context.plan.buffers))
        plan_problem(part, "map", context);
      return true;
    }
    const auto [choice, sequel] = choose(problem, *family, context);
    if (!choice && context.options.forces_a_kernel() &&
        !(problem.batch_invariant && has_no_kernel(problem, *family, context))) {
      throw ValueError("options: no kernel configuration fits this problem with these options. Leave some out");
    }
    if (!choice) continue;
    const bool is_free = !context.options.family && !context.options.forces_a_kernel() && !problem.batch_invariant &&
                         !problem.product->in_limbs;
    if (is_free && is_degenerate(problem) && Model(context.gpu).seconds(work_of(problem)) < choice->seconds)
      return false;
    add_steps(*choice, sequel, context);
    return true;
  }
  return false;
}

/// False, with nothing added, if no kernel multiplies the limbs.
bool plan_in_limbs(const Problem& problem, Context& context) {
  if (!shares_an_operand(*problem.product)) return false;
  Steps trial = context.plan;
  Context inner{.gpu = context.gpu, .options = context.options, .plan = trial, .survey = context.survey};
  const sm90::Limbs limbs = sm90::cut_into_limbs(problem, trial.buffers);
  add_passes(limbs.cuts, inner);
  if (!plan_on_product_kernels(limbs.product, inner)) return false;
  context.plan = std::move(trial);
  return true;
}

}  // namespace

void plan_problem(const Problem& problem, std::string_view purpose, Context& context) {
  if (problem.product) {
    if (problem.rank() < kMostModes && sm90::gains_from_limbs(problem, context) && plan_in_limbs(problem, context))
      return;
    if (plan_on_product_kernels(problem, context)) return;
    plan_map(without_product(problem), "product", context);
  } else {
    plan_map(problem, purpose, context);
  }
  context.plan.work.emplace_back(work_of(problem));
}

}  // namespace einfuse::cuda
