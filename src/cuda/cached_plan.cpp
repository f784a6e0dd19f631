#include "cuda/cached_plan.hpp"

#include <algorithm>
#include <array>
#include <iterator>
#include <optional>

#include "core/text.hpp"
#include "cuda/jit/disk_cache.hpp"
#include "cuda/jit/jit.hpp"
#include "cuda/jit/system.hpp"
#include "cuda/kernels.hpp"
#include "cuda/tuning/lookup.hpp"

namespace einfuse::cuda {
namespace {

using Pairs = std::map<std::string, std::string>;

constexpr std::string_view kProductPrefix = "einfuse_product_";
/// A product kernel's name goes on with the values of these options.
constexpr std::array kNamedOptions{"tile", "schedule", "cluster", "depth", "blocks"};

std::uint64_t area_of(std::string_view tile) {
  const std::vector<std::string_view> sides = pieces_of(tile, 'x');
  return std::uint64_t{parse_count(sides.front()).value_or(0)} * parse_count(sides.back()).value_or(0);
}

/// The options that force the shape of each cached product kernel. Large tiles come first: one that is too large wastes
/// a little time on a small problem, and one that is too small wastes much on a large problem.
std::vector<Pairs> cached_shapes() {
  std::vector<Pairs> shapes;
  for (const std::string& name : cached_kernel_names()) {
    if (!name.starts_with(kProductPrefix)) continue;
    const std::vector<std::string_view> values = pieces_of(std::string_view(name).substr(kProductPrefix.size()), '_');
    if (values.size() != kNamedOptions.size()) continue;
    Pairs& shape = shapes.emplace_back();
    for (std::size_t i = 0; i < values.size(); ++i) shape[kNamedOptions[i]] = values[i];
  }
  std::ranges::stable_sort(shapes, std::greater(), [](const Pairs& shape) { return area_of(shape.at("tile")); });
  return shapes;
}

bool reduces(const Problem& problem) { return std::ranges::any_of(problem.graph.nodes, is_reduction, &Node::op); }

/// The choices besides its shape that vary with a problem's extents, those with the fewest passes first.
std::vector<Pairs> routes_of(const Problem& problem) {
  std::vector<Pairs> methods{{{"detour", "0"}}, {{"detour", "1"}}};
  if (reduces(problem)) {
    methods.clear();
    for (const char* name : {"whole", "parts", "rescale", "twice", "detour"}) methods.push_back({{"reduce", name}});
  }
  // A kernel that splits K serves any number of splits but one.
  methods.push_back({{"split", "2"}});
  std::vector<Pairs> routes;
  for (const char* pack : {"none", "a", "b", "ab"}) {
    for (const Pairs& method : methods) {
      for (const char* swap : {"0", "1"}) routes.emplace_back(method).insert({{"pack", pack}, {"swap", swap}});
    }
  }
  return routes;
}

bool all_cached(const Steps& steps) {
  return std::ranges::all_of(steps.steps, [](const Step& step) { return is_cached(source_of(step)); });
}

/// For a program of one problem. The caller's own options hold in every plan that is tried.
std::optional<Steps> find_cached(const Program& program, const Gpu& gpu, const Options& options,
                                 const std::vector<Pairs>& shapes) {
  if (Steps own = plan(program, gpu, options); all_cached(own)) return own;
  const Problem& problem = program.problems.front();
  // Another tile cuts a row into other parts, and so changes the bits of its reductions.
  if (!problem.product || (problem.batch_invariant && reduces(problem))) return std::nullopt;
  for (const Pairs& route : routes_of(problem)) {
    for (const Pairs& shape : shapes) {
      Pairs pairs = option_pairs(options.text());
      pairs.insert(shape.begin(), shape.end());
      pairs.insert(route.begin(), route.end());
      std::string text;
      for (const auto& [key, value] : pairs) text += concat(key, "=", value, ",");
      try {
        if (Steps steps = plan(program, gpu, Options::parse(text)); all_cached(steps)) return steps;
      } catch (const ValueError&) {
        continue;
      }
    }
  }
  return std::nullopt;
}

/// Each problem is on its own, since the products of a chain need not share a shape.
std::optional<Steps> substitute_for(const Program& program, const Gpu& gpu, const Options& options) {
  const std::vector<Pairs> shapes = cached_shapes();
  Steps whole{.buffers = program.buffers, .steps = {}};
  for (const Problem& problem : program.problems) {
    std::optional<Steps> part = find_cached({whole.buffers, {problem}}, gpu, options, shapes);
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
