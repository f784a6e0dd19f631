// Chooses among the kinds of kernel: that for small products, those that read complex operands, and the rest.
#include "cuda/plan/search/product.hpp"

#include <functional>

#include "cuda/plan/cost/count_pass.hpp"
#include "cuda/plan/map/layout.hpp"
#include "cuda/plan/search/real.hpp"
#include "cuda/plan/search/trial.hpp"
#include "cuda/plan/small/small.hpp"
#include "problem/complex.hpp"
#include "problem/rewrite.hpp"

namespace einfuse::cuda {
namespace {

/// Plans it in each way, and keeps the fastest. A way may plan nothing.
void plan_fastest(const std::vector<std::function<void(Context&)>>& ways, Context& context) {
  std::optional<Trial> best;
  for (const auto& way : ways) {
    Trial trial(context, context.survey, way);
    if (!trial.empty() && (!best || trial.seconds(context.gpu) < best->seconds(context.gpu))) best = std::move(trial);
  }
  if (!best) throw ValueError("options: no kernel configuration fits this problem with these options. Leave some out");
  std::move(*best).append_to(context.plan);
}

/// The FP64 tensor cores take complex operands as they lie.
void plan_complex_tiles(Problem problem, Context& context) {
  Product& product = *problem.product;
  const auto is_whole = [&](const Tensor& operand) {
    return operand.type == DType::kC128 && context.plan.buffers.alignment_of(operand) >= size_of(operand.type);
  };
  if (!is_one_complex_sum(product) || !is_whole(product.a) || !is_whole(product.b) || !has_pointwise_epilogue(problem))
    return;
  product.operand_type = DType::kC128;
  Options options = context.options;
  options.complex = ComplexMethod::kDirect;
  Context direct{.gpu = context.gpu, .options = options, .plan = context.plan, .survey = context.survey};
  plan_on_tiles(problem, direct);
}

/// Options that force a kernel mean that of the real product, unless they say otherwise.
void plan_complex(const Problem& problem, std::string_view purpose, Context& context) {
  const Options& options = context.options;
  const auto expand = [&](Context& inner) {
    for (const Problem& part : with_real_operands(problem, inner.plan.buffers))
      plan_problem(part, part.product ? purpose : "expand", inner);
  };
  const bool is_forced = options.forces_a_kernel() || !allows(options.family, FamilyName::kMap);
  if (problem.batch_invariant || problem.is_routed() || !selections_of(problem).empty() ||
      options.complex.value_or(is_forced ? ComplexMethod::kExpand : ComplexMethod::kDirect) == ComplexMethod::kExpand)
    return expand(context);
  std::vector<std::function<void(Context&)>> ways{[&](Context& inner) { plan_complex_tiles(problem, inner); }};
  if (!is_forced) ways.emplace_back([&](Context& inner) { plan_terms(problem, inner); });
  if (!options.complex && !options.family) ways.emplace_back(expand);
  plan_fastest(ways, context);
}

/// A mode that is too long for the kernel's coordinates is halved.
void plan_small(const Problem& problem, Context& context) {
  const std::optional<small::Task> task = small::task_of(problem, context.plan.buffers);
  if (!task) return;
  const ModeSet kept = modes_of(problem.extents) & ~problem.product->contracted;
  if (const int longest = in_order_of(problem.extents, kept).back();
      problem.extents[longest] > map::longest_axis(context)) {
    for (const Problem& half : map::halves(problem, kept)) plan_problem(simplified(half), "map", context);
    return;
  }
  if (elements_in(problem, problem.product->contracted) > map::kLongestAxis) return;
  const std::optional<small::Choice> choice = small::choose(*task, context);
  if (!choice) return;
  context.plan.steps.push_back(small::print(*task, *choice, context.gpu));
  context.plan.work.emplace_back(choice->work);
}

void plan_otherwise(const Problem& problem, std::string_view purpose, Context& context) {
  (problem.is_complex() ? plan_complex : plan_real)(problem, purpose, context);
}

}  // namespace

void plan_problem(const Problem& problem, std::string_view purpose, Context& context) {
  const Options& options = context.options;
  const auto small = [&](Context& inner) { plan_small(problem, inner); };
  if (problem.product && options.family == FamilyName::kSmall) return plan_fastest({small}, context);
  if (!problem.product || options.family || options.complex || options.forces_a_kernel() ||
      !small::is_promising(problem))
    return plan_otherwise(problem, purpose, context);
  // The estimates of the other kernels fall short on the products that they serve badly.
  constexpr double kOptimism = 0.85;
  Trial own(context, nullptr, small);
  const auto beats = [&](double seconds) { return !own.empty() && kOptimism * own.seconds(context.gpu) < seconds; };
  if (context.survey == nullptr && beats(Model(context.gpu).seconds(PassWork{.bytes = work_of(problem).bytes})))
    return std::move(own).append_to(context.plan);
  Trial other(context, context.survey, [&](Context& inner) { plan_otherwise(problem, purpose, inner); });
  std::move(beats(other.seconds(context.gpu)) ? own : other).append_to(context.plan);
}

}  // namespace einfuse::cuda
