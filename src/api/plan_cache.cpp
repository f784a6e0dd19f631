// The most recently used plans, found by everything that a plan fixes.
#include "api/analysis.hpp"
#include "api/prepared.hpp"
#include "core/cache.hpp"
#include "cuda/tuning/file.hpp"

namespace einfuse::api {

Key plan_key(const Call& call, const std::vector<View>& outputs) {
  const Description& description = call.description();
  const Settings& settings = description.settings;
  Key key;
  key.add_all(description.name, settings.precision, settings.batch_invariant, settings.out_types, settings.options,
              description.stages.size(), description.arguments.size(), cuda::tuning_updates());
  for (const Stage& stage : description.stages) {
    key.add_all(stage.spec, stage.operands, stage.epilogue, stage.inputs, stage.sequel);
  }
  for (const Input& argument : description.arguments) key.add_all(argument.name, argument.value);
  key.add(in_call(description.name, [&] { return normalized_outputs(outputs); }));
  return key;
}

std::shared_ptr<const Prepared> cached_plan(const Call& call, const std::vector<View>& outputs) {
  constexpr std::size_t kPlans = 1024;
  const ForkGuard guard;
  static auto& cache = Cache<const Prepared>::lasting(kPlans);
  const Key key = plan_key(call, outputs);
  if (std::shared_ptr<const Prepared> plan = cache.find(key)) return plan;
  const Job job{call, outputs};
  return cache.insert(key, Prepared::together({&job, 1}).front());
}

}  // namespace einfuse::api
