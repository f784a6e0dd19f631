#include "cuda/cached_plan.hpp"

#include <algorithm>
#include <iterator>
#include <limits>
#include <optional>
#include <set>

#include "core/text.hpp"
#include "cuda/jit/disk_cache.hpp"
#include "cuda/jit/jit.hpp"
#include "cuda/kernels.hpp"
#include "cuda/tuning/lookup.hpp"

namespace einfuse::cuda {
namespace {

bool reduces(const Problem& problem) { return std::ranges::any_of(problem.graph.nodes, is_reduction, &Node::op); }

bool all_cached(const Steps& steps) {
  return std::ranges::all_of(steps.steps, [](const Step& step) { return is_cached(source_of(step)); });
}

/// The fastest plan whose kernels are all cached, for a program of one problem.
std::optional<Steps> find_cached(const Program& program, const Gpu& gpu, const Options& options) {
  if (Steps own = plan(program, gpu, options); all_cached(own)) return own;
  const Problem& problem = program.problems.front();
  // Another tile cuts a row into other parts, and so changes the bits of its reductions.
  if (!problem.product || (problem.batch_invariant && reduces(problem))) return std::nullopt;
  const auto every_kernel = [&](const Options& forced) {
    return survey(program, gpu, forced, Breadth::kAll, std::numeric_limits<double>::max());
  };
  std::vector<Candidate> candidates = every_kernel(options);
  // The search splits K only where tiles are too few, but the cache may hold just the kernels of a split.
  if (!options.split && allows(options.detour, true)) {
    Options split = options;
    split.split = 2;
    try {
      std::ranges::move(every_kernel(split), std::back_inserter(candidates));
    } catch (const ValueError&) {  // NOLINT(bugprone-empty-catch): no kernel can split this product.
    }
  }
  std::set<std::string> tried;
  for (const Candidate& candidate : candidates) {
    if (!tried.insert(candidate.kernels.text()).second) continue;
    try {
      if (Steps steps = plan(program, gpu, candidate.options); all_cached(steps)) return steps;
    } catch (const ValueError&) {
      continue;  // The options do not suit a second product that this one brings with it.
    }
  }
  return std::nullopt;
}

/// Each problem is on its own, since the products of a chain need not share a shape.
std::optional<Steps> substitute_for(const Program& program, const Gpu& gpu, const Options& options) {
  Steps whole{.buffers = program.buffers, .steps = {}};
  for (const Problem& problem : program.problems) {
    std::optional<Steps> part = find_cached({whole.buffers, {problem}}, gpu, options);
    if (!part) return std::nullopt;
    whole.buffers = std::move(part->buffers);
    std::ranges::move(part->steps, std::back_inserter(whole.steps));
  }
  return whole;
}

}  // namespace

Steps plan_from_cache(const Program& program, const Gpu& gpu, const Options& options) {
  Steps wanted = preferred_plan(program, gpu, options);
  if (all_cached(wanted)) return wanted;
  if (auto substitute = substitute_for(program, gpu, options)) return std::move(*substitute);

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
