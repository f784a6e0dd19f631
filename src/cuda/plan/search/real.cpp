#include "cuda/plan/search/real.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "core/types.hpp"
#include "cuda/codegen/epilogue_printer.hpp"
#include "cuda/plan/cost/count.hpp"
#include "cuda/plan/cost/count_pass.hpp"
#include "cuda/plan/cost/model.hpp"
#include "cuda/plan/kernel/coding.hpp"
#include "cuda/plan/kernel/printer.hpp"
#include "cuda/plan/map/groups.hpp"
#include "cuda/plan/map/map.hpp"
#include "cuda/plan/map/routed.hpp"
#include "cuda/plan/map/select.hpp"
#include "cuda/plan/rewrite/complex.hpp"
#include "cuda/plan/rewrite/selection.hpp"
#include "cuda/plan/rows/peel.hpp"
#include "cuda/plan/rows/printer.hpp"
#include "cuda/plan/search/product.hpp"
#include "cuda/plan/search/row_methods.hpp"
#include "cuda/plan/search/search.hpp"
#include "cuda/plan/search/trial.hpp"
#include "cuda/plan/sm80/ampere.hpp"
#include "cuda/plan/sm90/hopper.hpp"
#include "cuda/plan/sm90/limbs.hpp"
#include "einfuse/error.hpp"
#include "problem/addends.hpp"
#include "problem/coding.hpp"
#include "problem/routing.hpp"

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
  const auto all_agree = [&](Plane Accumulator::* plane) {
    return std::ranges::all_of(product.accumulators, [&](const Accumulator& accumulator) {
      return accumulator.*plane == product.accumulators[0].*plane;
    });
  };
  return product.accumulators.size() <= kMostAccumulators && (all_agree(&Accumulator::a) || all_agree(&Accumulator::b));
}

bool selects(const Problem& problem) { return std::ranges::any_of(problem.graph.nodes, is_selection, &Node::op); }

/// A kernel, and what a fused reduction leaves to do.
std::pair<std::optional<Choice>, rows::Sequel> choose(const Problem& problem, const Family& family,
                                                      const Context& context) {
  auto method = rows::best_method(problem, family, context);
  std::optional<Choice> plain;
  const bool may_detour = allows(context.options.detour, true) && allows(context.options.reduce, RowMethod::kDetour);
  if (method ? may_detour && !problem.batch_invariant && !rows::must_not_store_sums(problem, context.options) &&
                   !selects(problem)
             : !selects(problem)) {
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

/// Whether it has a lookup in a matrix that meets another, so that a copy of it would be small beside the work.
bool may_copy_lookups(const Problem& problem) {
  const ModeLists modes = sort_modes(problem);
  const auto& lookups = problem.product->lookups;
  return (lookups[kA] || lookups[kB]) && !(lookups[kA] && modes.n.empty()) && !(lookups[kB] && modes.m.empty());
}

/// Whether a routed problem that no kernel fits can be planned again after some copies.
bool has_simpler_form(const Problem& problem) { return has_group_inputs(problem) || may_copy_lookups(problem); }

/// A lone routed factor is multiplied by a number, and tensor cores could round it.
bool only_moves_values(const Problem& problem) {
  const Product& product = *problem.product;
  return product.is_routed() && (modes_of(product.a.strides) == 0 || modes_of(product.b.strides) == 0);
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

std::optional<Address> add_group_table(const Choice& choice, Context& context) {
  const Arrangement& arrangement = choice.arrangement;
  if (!arrangement.has_groups()) return std::nullopt;
  if (arrangement.sums_rows()) return address_of(plan_group_table(arrangement.problem, {}, context));
  const Schedule& schedule = choice.spec.schedule;
  const Tiling& tiling = choice.spec.tiling;
  // Each batch takes the whole table, since the kernel divides its visits among them by a fixed number.
  const RowCuts cuts{.height = tiling.length_on(schedule.leading) * tiling.sharers_of(other(schedule.leading)),
                     .entries = schedule.listed_rows(),
                     .unit = schedule.batches > 1 ? schedule.listed_rows() : schedule.band};
  return address_of(plan_group_table(arrangement.problem, cuts, context));
}

void add_steps(const Choice& choice, const rows::Sequel& sequel, Context& context) {
  context.plan.buffers = choice.arrangement.buffers;
  add_passes(choice.arrangement.before, context);
  const std::optional<Address> table = add_group_table(choice, context);
  context.plan.steps.push_back(print_product(choice, rows::declare_rows, table, context));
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

/// False, with nothing added, unless the product had better run twice than store its sums.
bool plan_peeled(const Problem& problem, Context& context) {
  // Which of the two is taken depends on the count of rows, and they differ in their bits.
  if (problem.batch_invariant || context.options.forces_a_kernel() ||
      !rows::must_not_store_sums(problem, context.options))
    return false;
  const auto parts = rows::peeled(problem, context.plan.buffers);
  if (parts) add_passes({{"map", (*parts)[0]}, {"map", (*parts)[1]}}, context);
  return parts.has_value();
}

/// False, with nothing added, if no product kernel fits or the memory-source kernels would be faster.
bool plan_on_product_kernels(const Problem& given, Context& context) {
  if (given.rank() > kMostModes) return false;
  std::optional<Problem> paired;
  if (given.outputs.size() > 1 && has_pointwise_epilogue(given) && !is_long(given.graph))
    paired = with_complex_outputs(given, context.plan.buffers);
  const Problem& problem = paired ? *paired : given;
  for (const Family* family : families_for(problem, context)) {
    if (!shares_an_operand(*problem.product)) {
      if (has_group_inputs(problem)) return false;
      for (const Problem& part : separate_accumulators(problem, context.plan.buffers))
        plan_problem(part, "map", context);
      return true;
    }
    const auto [choice, sequel] = choose(problem, *family, context);
    if (!choice && context.options.forces_a_kernel() && !selects(problem) && !problem.has_addends() &&
        !has_simpler_form(problem) && !(problem.batch_invariant && has_no_kernel(problem, *family, context))) {
      throw ValueError("options: no kernel configuration fits this problem with these options. Leave some out");
    }
    if (!choice) continue;
    const bool is_free = !context.options.family && !context.options.forces_a_kernel() && !problem.batch_invariant &&
                         !problem.product->in_limbs && !problem.is_coded();
    const double passes = real(1 + problem.product->addends());
    if (is_free && is_degenerate(problem) && passes * Model(context.gpu).seconds(work_of(problem)) < choice->seconds)
      return false;
    if (choice->arrangement.route.needs_detour && plan_peeled(problem, context)) return true;
    add_steps(*choice, sequel, context);
    return true;
  }
  return false;
}

/// False, with nothing added, if no kernel multiplies the limbs.
bool plan_in_limbs(const Problem& problem, Context& context) {
  if (!shares_an_operand(*problem.product)) return false;
  bool fits = false;
  Trial trial(context, context.survey, [&](Context& inner) {
    const sm90::Limbs limbs = sm90::cut_into_limbs(problem, inner.plan.buffers);
    add_passes(limbs.cuts, inner);
    fits = plan_on_product_kernels(limbs.product, inner);
  });
  if (fits) std::move(trial).append_to(context.plan);
  return fits;
}

bool plan_on_tensor_cores(const Problem& problem, Context& context) {
  if (only_moves_values(problem)) return false;
  if (problem.rank() < kMostModes && !problem.is_routed() && sm90::gains_from_limbs(problem, context) &&
      plan_in_limbs(problem, context))
    return true;
  return plan_on_product_kernels(problem, context);
}

/// For a routed product that no product kernel takes as it is.
void plan_routed(const Problem& problem, std::string_view purpose, Context& context) {
  Buffers& buffers = context.plan.buffers;
  std::vector<Problem> parts;
  if (has_group_inputs(problem)) {
    parts = without_group_inputs(problem, buffers);
  } else if (may_copy_lookups(problem) && !only_moves_values(problem)) {
    parts = without_lookups(problem, buffers);
  } else if (!has_pointwise_epilogue(problem) || is_long(problem.graph)) {
    Detour detour = take_detour(problem, 1, buffers);
    parts = {simplified(std::move(detour.product)), simplified(std::move(detour.finish))};
  } else {
    plan_routed_sums(problem, context);
    context.plan.work.emplace_back(work_of(problem));
  }
  for (const Problem& part : parts) plan_problem(part, purpose, context);
}

/// A group's rows start anywhere, so they cannot be the lines that 8-bit instructions need. f16 holds every FP8 value.
bool needs_widening(const Problem& problem) {
  return problem.product && problem.product->groups && problem.product->groups->sums_rows &&
         is_fp8(problem.product->operand_type);
}

/// The product's kernel selects within each part of a row, or stores what a pass then selects from.
void plan_with_selections(const Problem& problem, std::string_view purpose, Context& context) {
  Trial fused(context, context.survey, [&](Context& inner) {
    if (problem.product) plan_on_tensor_cores(problem, inner);
  });
  const bool is_forced = context.options.reduce == RowMethod::kParts || problem.batch_invariant;
  if (!fused.empty() && (is_forced || rows::must_not_store_sums(problem, context.options)))
    return std::move(fused).append_to(context.plan);
  Trial stored(context, nullptr, [&](Context& inner) {
    for (const Problem& part : with_stored_selections(problem, inner.plan.buffers)) plan_problem(part, purpose, inner);
  });
  const bool fuses = !fused.empty() && fused.seconds(context.gpu) < stored.seconds(context.gpu);
  std::move(fuses ? fused : stored).append_to(context.plan);
}

/// A kernel reads the codes if it can. Only reductions, which it cannot run along a decoded operand's rows, may make it
/// faster to store the values first.
void plan_coded(const Problem& problem, std::string_view purpose, Context& context) {
  const Product& product = *problem.product;
  const bool may_copy = size_of(product.operand_type) == 2 && may_copy_lookups(problem);
  const auto copy_lookups = [&] {
    for (const Problem& part : without_lookups(problem, context.plan.buffers)) plan_problem(part, purpose, context);
  };
  const auto varies_along_depth = [&](const std::optional<Lookup>& lookup) {
    return lookup && (modes_of(lookup->index.strides) & product.contracted) != 0;
  };
  // A kernel would gather such an operand one element at a time.
  if (may_copy && std::ranges::any_of(product.lookups, varies_along_depth)) return copy_lookups();
  Trial direct(context, context.survey, [&](Context& inner) {
    if (!has_kernel_form(problem)) return;
    if (selects(problem)) return plan_with_selections(problem, purpose, inner);
    plan_on_product_kernels(problem, inner);
  });
  if (direct.empty() && may_copy && has_kernel_form(problem)) return copy_lookups();
  const bool may_lose =
      !has_pointwise_epilogue(problem) && !problem.batch_invariant && !context.options.forces_a_kernel();
  if (!direct.empty() && !may_lose) return std::move(direct).append_to(context.plan);
  Trial stored(context, direct.empty() ? context.survey : nullptr, [&](Context& inner) {
    for (const Problem& part : without_codings(problem, inner.plan.buffers))
      plan_problem(part, part.product ? purpose : "decode", inner);
  });
  const bool is_direct = !direct.empty() && direct.seconds(context.gpu) < stored.seconds(context.gpu);
  std::move(is_direct ? direct : stored).append_to(context.plan);
}

}  // namespace

bool plan_on_tiles(const Problem& problem, Context& context) { return plan_on_product_kernels(problem, context); }

void plan_terms(const Problem& problem, Context& context) {
  plan_map(without_product(problem), "product", context);
  context.plan.work.emplace_back(work_of(with_complex_outputs(problem, context.plan.buffers)));
}

void plan_real(const Problem& problem, std::string_view purpose, Context& context) {
  if (problem.is_coded()) return plan_coded(problem, purpose, context);
  if (needs_widening(problem)) {
    Problem wide = problem;
    wide.product->operand_type = DType::kF16;
    return plan_problem(wide, purpose, context);
  }
  if (is_bare_selection(problem)) {
    plan_selection(problem, purpose, context);
  } else if (selects(problem)) {
    return plan_with_selections(problem, purpose, context);
  } else if (!problem.product) {
    plan_map(problem, purpose, context);
  } else if (plan_on_tensor_cores(problem, context)) {
    return;
  } else if (problem.is_routed()) {
    return plan_routed(problem, purpose, context);
  } else if (problem.has_addends()) {
    for (const Problem& part : separate_addends(problem, context.plan.buffers)) plan_problem(part, purpose, context);
    return;
  } else {
    return plan_terms(problem, context);
  }
  context.plan.work.emplace_back(work_of(problem));
}

}  // namespace einfuse::cuda
