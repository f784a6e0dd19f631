#include "cuda/cached_plan.hpp"

#include <algorithm>
#include <optional>
#include <span>

#include "core/text.hpp"
#include "cuda/jit/disk_cache.hpp"
#include "cuda/jit/jit.hpp"
#include "cuda/kernels.hpp"
#include "cuda/tuning/lookup.hpp"

namespace einfuse::cuda {
namespace {

struct Option {
  std::string key;
  std::vector<std::string> values;
};

/// The choices that vary with a problem's extents. Large tiles come first: one that is too large wastes a little time
/// on a small problem, and one that is too small wastes much on a large problem.
std::vector<Option> varying_options() {
  Option tile{"tile", {}};
  for (const int columns : {256, 192, 128, 64, 32, 16}) {
    for (const int rows : {128, 256, 64}) tile.values.push_back(concat(rows, "x", columns));
  }
  return {tile,
          {"detour", {"0", "1"}},
          {"swap", {"0", "1"}},
          {"schedule", {"cooperative", "pingpong"}},
          {"cluster", {"2x1", "1x2", "1x1", "1x1x2"}}};
}

bool all_cached(const Steps& steps) {
  return std::ranges::all_of(steps.steps, [](const Step& step) { return is_cached(source_of(step)); });
}

/// Tries each combination of the `open` options, but none that adds to a combination which the planner refuses.
std::optional<Steps> find_cached(const Program& program, const Gpu& gpu, const Overrides& fixed,
                                 std::span<const Option> open) {
  if (open.empty()) return std::nullopt;
  if (fixed.contains(open.front().key)) return find_cached(program, gpu, fixed, open.subspan(1));
  for (const std::string& value : open.front().values) {
    Overrides narrower = fixed;
    narrower[open.front().key] = value;
    try {
      if (Steps steps = plan(program, gpu, narrower); all_cached(steps)) return steps;
    } catch (const ValueError&) {
      continue;
    }
    if (auto steps = find_cached(program, gpu, narrower, open.subspan(1))) return steps;
  }
  return std::nullopt;
}

}  // namespace

Steps plan_from_cache(const Program& program, const Gpu& gpu, const Overrides& overrides) {
  if (Steps preferred = preferred_plan(program, gpu, overrides); all_cached(preferred)) return preferred;
  Steps wanted = plan(program, gpu, overrides);
  if (all_cached(wanted)) return wanted;
  if (auto substitute = find_cached(program, gpu, overrides, varying_options())) return std::move(*substitute);

  std::string missing;
  for (const Step& step : wanted.steps) {
    if (!is_cached(source_of(step))) missing += concat("\n  ", step.description);
  }
  throw KernelNotCached(concat("compiling is forbidden, and no kernel in the cache \"",
                               DiskCache::from_environment().directory(),
                               "\" can do this work. Precompile this call, with "
                               "these types, extents and strides, for ",
                               gpu.name, ", or unset EINFUSE_COMPILE. The missing kernels:", missing));
}

}  // namespace einfuse::cuda
