#include "cuda/backend.hpp"

#include <utility>

#include "cuda/cached_plan.hpp"
#include "cuda/devices.hpp"
#include "cuda/driver/driver.hpp"
#include "cuda/jit/jit.hpp"
#include "cuda/kernels.hpp"
#include "cuda/tuning/lookup.hpp"

namespace einfuse::cuda {
namespace {

std::vector<Steps> plans_of(const Forecast& forecast, const Gpu& gpu, const Options& options) {
  std::vector<Steps> plans;
  if (!forecast) return plans;
  try {
    for (Program& program : forecast()) plans.push_back(preferred_plan(std::move(program), gpu, options));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): if those programs do run, they meet it again.
  }
  return plans;
}

}  // namespace

std::vector<std::unique_ptr<Executable>> prepare(std::vector<Program> programs, int device, const Options& options,
                                                 const Forecast& forecast) {
  const Gpu gpu = describe_device(device);
  require_supported(gpu);
  const auto stand_in = driver().load;
  const bool may_compile = stand_in != nullptr || compiling_allowed();
  const Tunings tunings;
  std::vector<Steps> plans;
  plans.reserve(programs.size());
  for (Program& program : programs) {
    plans.push_back(
        may_compile ? preferred_plan(stand_in != nullptr ? Program(program) : std::move(program), gpu, options, tunings)
                    : plan_from_cache(program, gpu, options));
  }
  load_together(primary_context(device), plans, [&] { return plans_of(forecast, gpu, options); });

  std::vector<std::unique_ptr<Executable>> executables;
  executables.reserve(plans.size());
  for (std::size_t i = 0; i < plans.size(); ++i) {
    executables.push_back(stand_in != nullptr ? stand_in(programs[i], std::move(plans[i]), device)
                                              : load(std::move(plans[i]), device));
  }
  return executables;
}

}  // namespace einfuse::cuda
