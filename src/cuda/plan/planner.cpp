#include "cuda/plan/planner.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "core/text.hpp"
#include "cuda/plan/context.hpp"
#include "cuda/plan/map/map.hpp"
#include "cuda/plan/product/product.hpp"
#include "einfuse/error.hpp"
#include "problem/cancellation.hpp"

namespace einfuse::cuda {
namespace {

// docs/architecture.md gives each option's values.
constexpr auto kOptions =
    std::to_array<std::string_view>({"band",  "blocks",   "buffers", "cluster", "columns", "dependent_launch",
                                     "depth", "detour",   "drain",   "elastic", "family",  "load",
                                     "loop",  "map",      "pack",    "part",    "reduce",  "room",
                                     "rows",  "schedule", "shared",  "slice",   "split",   "stages",
                                     "swap",  "tile"});

void check_options(const Overrides& overrides) {
  for (const auto& [key, value] : overrides) {
    if (std::ranges::find(kOptions, key) == kOptions.end()) {
      throw ValueError(concat("options: there is no option \"", key, "\". The options are ", join(kOptions, ", ")));
    }
  }
}

}  // namespace

std::optional<int> Context::forced_number(std::string_view key) const {
  const auto text = forced(key);
  if (!text) return std::nullopt;
  int number = 0;
  const char* end = text->data() + text->size();
  if (std::from_chars(text->data(), end, number).ptr != end || number < 1) {
    throw ValueError(concat("options: ", key, " is \"", *text, "\" but must be a positive whole number"));
  }
  return number;
}

void plan_problem(const Problem& problem, Context& context) {
  if (problem.product) {
    plan_product(problem, context);
  } else {
    plan_map(problem, "map", context);
  }
}

Steps plan(Program program, const Gpu& gpu, const Overrides& overrides) {
  check_options(overrides);
  Steps steps{.buffers = std::move(program.buffers), .steps = {}};
  Gpu usable = gpu;
  Context context{.gpu = usable, .overrides = overrides, .plan = steps};
  if (const auto bytes = context.forced_number("shared")) {
    usable.shared_bytes_per_block = std::min(*bytes, gpu.shared_bytes_per_block);
  }
  for (Problem& problem : program.problems) plan_problem(with_exact_differences(std::move(problem)), context);
  for (Step& step : steps.steps) step.dependent_launch &= context.allows("dependent_launch", "1");
  return steps;
}

}  // namespace einfuse::cuda
