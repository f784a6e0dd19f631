#include "cuda/plan/search/search.hpp"

#include <algorithm>

#include "cuda/codegen/epilogue_printer.hpp"
#include "cuda/plan/cost/count.hpp"
#include "cuda/plan/cost/model.hpp"
#include "cuda/plan/rows/fusion.hpp"

namespace einfuse::cuda {
namespace {

// Coordinates have 32 bits in the kernel, and may step past the last by a tile.
constexpr std::int64_t kCountLimit = (std::int64_t{1} << 31) - (1 << 16);

bool suits_a_kernel(const Arrangement& arrangement, const Problem& original) {
  const std::vector<Accumulator>& accumulators = arrangement.product().accumulators;
  const bool is_decoded = decodes(arrangement.product());
  const bool share = std::ranges::all_of(accumulators, [&](const Accumulator& accumulator) {
    if (is_decoded) return accumulator.b == accumulators[0].b;
    return accumulator.a == accumulators[0].a &&
           std::ranges::equal(accumulator.addends, accumulators[0].addends, {}, &Addend::a, &Addend::a);
  });
  if ((original.has_addends() || is_decoded) && arrangement.modes.k.size() > 1) return false;
  // Along one K mode every design adds the same terms in the same order; packing both operands makes one of several.
  const bool packs_both = arrangement.route.pack == Pack::kBoth;
  const bool one_order = sort_modes(original).k.size() <= 1 || (packs_both && arrangement.modes.k.size() == 1);
  return share && (one_order || !original.batch_invariant) &&
         std::ranges::max(arrangement.problem.extents) < kCountLimit;
}

/// The routes that the options allow, those with fewer passes first.
std::vector<Route> routes_of(const Problem& problem, bool fuses_rows, const Context& context) {
  // A product's kernel repeats its epilogue for tens of elements, and can call no function. A long epilogue also takes
  // longer than the traffic of a detour.
  const bool must_detour = !(fuses_rows || has_pointwise_epilogue(problem)) || is_long(problem.graph) ||
                           (context.options.split > 1 && !problem.batch_invariant);
  std::vector<Route> routes;
  if (fuses_rows && context.options.split > 1) return routes;
  for (const bool detour : {false, true}) {
    if (detour && fuses_rows) break;
    if (must_detour ? !detour : !allows(context.options.detour, detour)) continue;
    for (const Pack pack : {Pack::kNone, Pack::kA, Pack::kB, Pack::kBoth}) {
      for (const bool swap : {false, true}) {
        if (!allows(context.options.pack, pack) || !allows(context.options.swap, swap)) continue;
        if (pack != Pack::kNone && problem.has_addends()) continue;
        const Route route{.swap = swap, .pack = pack, .detour = detour, .needs_detour = must_detour};
        if (suits_routing(problem, route)) routes.push_back(route);
      }
    }
  }
  return routes;
}

/// A later route must gain enough to be worth its passes, which are more kernels to compile. A swap adds none.
double seconds_to_beat(const Choice& best, const Route& route) {
  const Route& held = best.arrangement.route;
  const bool same_passes = held.pack == route.pack && held.detour == route.detour;
  return (same_passes ? 0.995 : 0.98) * best.seconds;
}

/// Whether a pack could do the operand no good: it is a matrix of the type to multiply, in aligned lines.
bool is_as_good_as_packed(const Problem& problem, const ModeLists& modes, Side side, const Buffers& buffers) {
  constexpr int kCacheLineBytes = 128;
  const Tensor& operand = operand_of(*problem.product, side);
  const std::optional<Groups>& groups = problem.product->groups;
  if (groups && groups->rows != 0 && operand.strides[first_mode(groups->rows)] == 1) return false;
  if (modes.k.size() != 1 || modes.m.size() > 2 || modes.n.size() > 2) return false;
  const bool keeps_type = operand.type == problem.product->operand_type || problem.product->codings[side];
  if (!keeps_type || (size_of(operand.type) != 2 && operand.strides[modes.k[0]] != 1)) return false;
  const auto is_aligned = [&](const Tensor& plane) { return buffers.alignment_of(plane) >= kVectorBytes; };
  const auto keeps_lines = [&](std::int64_t stride) {
    return stride == 1 || (stride >= 0 && stride * size_of(operand.type) % kCacheLineBytes == 0);
  };
  const auto is_contiguous = [&](int mode) { return operand.strides[mode] == 1; };
  const auto is_missing = [&](int mode) { return operand.strides[mode] == 0; };
  return std::ranges::all_of(planes_of(*problem.product, side), is_aligned) &&
         std::ranges::all_of(operand.strides, keeps_lines) && std::ranges::count(operand.strides, 1) == 1 &&
         std::ranges::none_of(modes.batch, is_contiguous) && !is_missing(modes.k[0]) &&
         std::ranges::none_of(modes_on(modes, side), is_missing);
}

/// What a route's kernels must take, whatever they are. It needs no arrangement.
double least_seconds(const Problem& problem, const Route& route, const Family& family, const Gpu& gpu) {
  const Product& product = *problem.product;
  const Model model(gpu);
  const double operations = operations_of(problem);
  const StepWork share = even_share_of(operations, family.unit(problem, gpu), product.operand_type, gpu);
  double seconds =
      model.least_seconds(operations, bytes_read_of(problem, kA) + bytes_read_of(problem, kB), share, 1, 1);
  for (const Side side : kSides) {
    const double bytes = bytes_of(problem, operand_of(product, side));
    if (route.packs(side)) seconds += model.seconds(PassWork{.bytes = 2 * bytes});
  }
  const double sums = size_of(product.sum_type) *
                      static_cast<double>(elements_in(problem, (mode_bit(problem.rank()) - 1) & ~product.contracted));
  return seconds + (route.detour ? model.seconds(PassWork{.bytes = sums}) : 0);
}

}  // namespace

std::optional<Choice> search(const Problem& problem, const Family& family, const Context& context, Goal goal) {
  const Buffers& buffers = context.plan.buffers;
  const ModeLists modes = sort_modes(problem);
  const auto packs_in_vain = [&](Side side) {
    return !context.options.pack && is_as_good_as_packed(problem, modes, side, buffers);
  };
  const PerSide<bool> in_vain{packs_in_vain(kA), packs_in_vain(kB)};
  const double slack = context.survey != nullptr ? context.survey->slack : 1;
  std::optional<Choice> best;
  for (const Route& route : routes_of(problem, goal.rows.has_value(), context)) {
    if (std::ranges::any_of(kSides, [&](Side side) { return in_vain[side] && route.packs(side); })) continue;
    if (best) goal.seconds_to_beat = seconds_to_beat(*best, route);
    if (goal.later_seconds + least_seconds(problem, route, family, context.gpu) >= slack * goal.seconds_to_beat)
      continue;
    Arrangement arrangement = arrange(problem, route, buffers);
    if (!suits_a_kernel(arrangement, problem) || (goal.rows && !rows::fuse_rows(arrangement, *goal.rows))) continue;
    for (const Loaders& loaders : family.loaders(arrangement, context)) {
      if (best) goal.seconds_to_beat = seconds_to_beat(*best, route);
      if (auto choice = search_kernels(family, arrangement, loaders, goal, context)) best = std::move(choice);
    }
  }
  if (best && best->spec.tiling.splits > 1) {
    Route route = best->arrangement.route;
    route.splits = best->spec.tiling.splits;
    best->arrangement = arrange(problem, route, buffers);
    KernelSpec spec = family.spec(best->arrangement, best->spec.loaders(), best->spec.tiling, context).value();
    fit(spec, best->arrangement, best->spec.tiling, best->spec.schedule, context);
    best->spec = std::move(spec);
  }
  return best;
}

}  // namespace einfuse::cuda
