#include "cuda/backend.hpp"

#include <utility>

#include "cuda/cached_plan.hpp"
#include "cuda/devices.hpp"
#include "cuda/driver/driver.hpp"
#include "cuda/jit/jit.hpp"
#include "cuda/tuning/lookup.hpp"

namespace einfuse::cuda {

std::unique_ptr<Executable> prepare(Program program, int device, const Options& options) {
  const Gpu gpu = describe_device(device);
  require_supported(gpu);
  if (const auto stand_in = driver().load) return stand_in(program, preferred_plan(program, gpu, options), device);
  if (!compiling_allowed()) return load(plan_from_cache(program, gpu, options), device);
  return load(preferred_plan(std::move(program), gpu, options), device);
}

}  // namespace einfuse::cuda
