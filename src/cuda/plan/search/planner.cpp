#include "cuda/plan/search/planner.hpp"

#include <algorithm>

#include "cuda/plan/cost/model.hpp"
#include "cuda/plan/map/sort.hpp"
#include "cuda/plan/rewrite/activations.hpp"
#include "cuda/plan/rows/fold.hpp"
#include "cuda/plan/search/slabs.hpp"
#include "cuda/plan/search/trial.hpp"
#include "problem/cancellation.hpp"

namespace einfuse::cuda {
namespace {

void plan_all(std::int64_t budget, std::vector<Problem> problems, Context& context) {
  for (Problem& problem : problems) {
    if (problem.sorting) {
      plan_sorting(*problem.sorting, context);
      continue;
    }
    plan_within(budget, with_whole_activations(with_exact_differences(std::move(problem))), context);
  }
}

void plan_or_fold(std::int64_t budget, std::vector<Problem> problems, Context& context) {
  Trial folded(context, nullptr, [&](Context& inner) {
    plan_all(budget, rows::folded(problems, inner.options, inner.plan.buffers), inner);
  });
  if (folded.empty()) return plan_all(budget, std::move(problems), context);
  if (context.options.fold) return std::move(folded).append_to(context.plan);
  Trial plain(context, context.survey, [&](Context& inner) { plan_all(budget, std::move(problems), inner); });
  const bool folds = folded.seconds(context.gpu) < plain.seconds(context.gpu);
  std::move(folds ? folded : plain).append_to(context.plan);
}

}  // namespace

Steps plan(Program program, const Gpu& gpu, const Options& options, Survey* survey) {
  const std::int64_t budget = workspace_budget(program, options);
  Steps steps{.buffers = std::move(program.buffers), .steps = {}};
  Gpu usable = gpu;
  if (options.shared) usable.shared_bytes_per_block = std::min(*options.shared, gpu.shared_bytes_per_block);
  Context context{.gpu = usable, .options = options, .plan = steps, .survey = survey};
  plan_or_fold(budget, std::move(program.problems), context);
  for (Step& step : steps.steps) step.dependent_launch &= allows(options.dependent_launch, true);
  steps.estimated_seconds = Model(gpu).seconds(steps.work);
  return steps;
}

std::vector<Candidate> survey(const Program& program, const Gpu& gpu, const Options& options, Breadth breadth,
                              double slack) {
  Survey survey{.breadth = breadth, .slack = slack};
  plan(program, gpu, options, &survey);
  std::ranges::stable_sort(survey.candidates, {}, &Candidate::seconds);
  return std::move(survey.candidates);
}

}  // namespace einfuse::cuda
