#include "cuda/plan/search/search.hpp"

#include <algorithm>
#include <limits>

#include "core/integers.hpp"
#include "core/text.hpp"
#include "cuda/plan/cost/cost.hpp"
#include "cuda/plan/rows/fusion.hpp"

namespace einfuse::cuda {
namespace {

// Passes that take this share of the best time so far leave too little for a product kernel.
constexpr double kHopelessPasses = 0.7;
constexpr double kNever = std::numeric_limits<double>::infinity();
// Tile numbers and coordinates have 32 bits in the kernel, and may step past the last by a grid or a tile.
constexpr std::int64_t kCountLimit = (std::int64_t{1} << 31) - (1 << 16);

BoxSizes sizes_of(const Box& box) {
  BoxSizes sizes;
  for (const auto& [mode, size] : box) {
    if (size > 1) sizes.push_back(size);
  }
  return sizes;
}

/// Searches the configurations of one arrangement.
class ConfigSearch {
 public:
  ConfigSearch(const Family& family, const Arrangement& arrangement, const Loaders& loaders, const Context& context,
               double to_beat)
      : family_(family),
        arrangement_(arrangement),
        problem_(arrangement.problem),
        loaders_(loaders),
        context_(context),
        seconds_(to_beat) {
    const Product& product = arrangement.product();
    row_orders_ = orders(arrangement.modes.m, product.a, loaders[kA].mn_major ? loaders[kA].line_mode : -1);
    column_orders_ = orders(arrangement.modes.n, product.b, loaders[kB].mn_major ? loaders[kB].line_mode : -1);
    const bool follow_a =
        !loaders[kA].mn_major ||
        (loaders[kB].mn_major && length_of(arrangement.modes.m, problem_) > length_of(arrangement.modes.n, problem_));
    std::vector<int> depth = fastest_first(arrangement.modes.k, (follow_a ? product.a : product.b).strides);
    // A line mode leads. A mode along which a gathered operand is contiguous comes next.
    std::ranges::stable_partition(depth, [&](int mode) {
      return (loaders[kA].gathers() && product.a.strides[mode] == 1) ||
             (loaders[kB].gathers() && product.b.strides[mode] == 1);
    });
    std::ranges::stable_partition(
        depth, [&](int mode) { return mode == loaders[kA].line_mode || mode == loaders[kB].line_mode; });
    depth_orders_ = {depth};
  }

  std::optional<Choice> run() {
    std::vector<Tiling> shapes = family_.tilings(arrangement_, loaders_, context_);
    if (arrangement_.rows) shapes = rows::fitted_shapes(arrangement_, shapes);
    for (const Tiling& shape : shapes) {
      if (is_allowed(shape)) try_shape(shape);
    }
    if (!best_) return std::nullopt;
    return Choice{.family = &family_, .arrangement = arrangement_, .spec = std::move(*best_), .seconds = seconds_};
  }

 private:
  using Orders = std::vector<std::vector<int>>;

  [[nodiscard]] bool is_allowed(const Tiling& shape) const {
    const Options& options = context_.options;
    return allows(options.schedule, shape.teamwork()) && allows(options.depth, shape.depth) &&
           allows(options.tile, shape.tile()) && allows(options.cluster, shape.cluster) &&
           allows(options.room, shape.leaves_room);
  }

  /// A side's modes in the output's order, and with the operand's fastest mode second. A line mode must lead.
  [[nodiscard]] Orders orders(const std::vector<int>& modes, const Tensor& operand, int line_mode) const {
    std::vector<int> order = fastest_first(modes, arrangement_.first_output().strides);
    std::ranges::stable_partition(order, [&](int mode) { return mode == line_mode; });
    Orders result{order};
    std::vector<int> rest = fastest_first({order.begin() + 1, order.end()}, operand.strides);
    if (line_mode < 0 && !rest.empty() && rest[0] != order[1]) {
      rest.insert(rest.begin(), order[0]);
      result.push_back(rest);
    }
    return result;
  }

  [[nodiscard]] std::vector<Box> boxes(const Orders& orders, int length, const std::optional<BoxSizes>& option) const {
    std::vector<Box> boxes;
    for (const auto& order : orders) {
      for (Box& box : boxes_of(order, length, problem_)) {
        if (!option || *option == sizes_of(box)) boxes.push_back(std::move(box));
      }
    }
    // Least padding first, then long lines.
    std::ranges::stable_sort(boxes, {},
                             [&](const Box& box) { return std::pair(count_boxes(box, problem_), -box[0].size); });
    return boxes;
  }

  [[nodiscard]] std::vector<Box> column_boxes(int length) const {
    if (arrangement_.rows) return {rows::columns_of(arrangement_, length)};
    return boxes(column_orders_, length, context_.options.columns);
  }

  void try_shape(Tiling tiling) {
    const std::array<std::vector<Box>, 3> candidates{boxes(row_orders_, tiling.tile_rows(), context_.options.rows),
                                                     column_boxes(tiling.tile_columns()),
                                                     boxes(depth_orders_, tiling.depth, std::nullopt)};
    if (candidates[0].empty() || candidates[1].empty()) return;
    const std::array<Box*, 3> sides{&tiling.rows, &tiling.columns, &tiling.depths};
    for (std::size_t side = 0; side < sides.size(); ++side) *sides.at(side) = candidates.at(side)[0];

    // The sides hardly affect each other, so each is improved in turn.
    double seconds = try_config(tiling);
    for (std::size_t side = 0; side < sides.size(); ++side) {
      Box best = *sides.at(side);
      for (std::size_t i = 1; i < candidates.at(side).size(); ++i) {
        *sides.at(side) = candidates.at(side)[i];
        const double tried = try_config(tiling);
        if (tried < seconds) best = *sides.at(side);
        seconds = std::min(seconds, tried);
      }
      *sides.at(side) = best;
    }
  }

  double try_config(Tiling tiling) {
    const Schedule schedule = schedule_of(arrangement_, tiling, context_.gpu);
    if (schedule.clusters == 0 || schedule.visits() >= kCountLimit / 2 || schedule.steps >= kCountLimit) return kNever;
    tiling.splits = splits_of(arrangement_, tiling, schedule, context_);
    const double passes = passes_seconds(arrangement_, tiling.splits, context_.gpu);
    const double least = passes + family_.least_seconds(arrangement_, tiling, context_.gpu);
    // Configurations that cannot win still point the way to better boxes, behind all that were really estimated.
    if (least >= seconds_) return 100 * least;
    auto spec = family_.spec(arrangement_, loaders_, tiling, context_);
    if (!spec) return kNever;
    const double seconds = passes + family_.seconds(arrangement_, *spec, context_.gpu);
    if (seconds < seconds_) {
      seconds_ = seconds;
      best_ = std::move(spec);
    }
    return seconds;
  }

  const Family& family_;
  const Arrangement& arrangement_;
  const Problem& problem_;
  Loaders loaders_;
  const Context& context_;
  Orders row_orders_;
  Orders column_orders_;
  Orders depth_orders_;
  double seconds_;
  std::optional<KernelSpec> best_;
};

/// Whether the product kernel can run the epilogue itself.
bool fuses(const Problem& problem) {
  const auto whole = [&](const Tensor& output) {
    for (int mode = 0; mode < problem.rank(); ++mode) {
      if (output.strides[mode] == 0 && !contains(problem.product->contracted, mode)) return false;
    }
    return true;
  };
  return std::ranges::all_of(problem.outputs, whole) &&
         std::ranges::none_of(problem.graph.nodes, [](const Node& node) { return is_reduction(node.op); });
}

bool suits_a_kernel(const Arrangement& arrangement, const Problem& original) {
  const std::vector<Accumulator>& accumulators = arrangement.product().accumulators;
  const bool share_a =
      std::ranges::count(accumulators, accumulators[0].a_offset, &Accumulator::a_offset) == std::ssize(accumulators);
  // Along one K mode every design adds the same terms in the same order; packing both operands makes one of several.
  const bool packs_both = arrangement.route.pack == Pack::kBoth;
  const bool one_order = sort_modes(original).k.size() <= 1 || (packs_both && arrangement.modes.k.size() == 1);
  return share_a && (one_order || !original.batch_invariant) &&
         std::ranges::max(arrangement.problem.extents) < kCountLimit;
}

/// The routes that the options allow, those with fewer passes first.
std::vector<Route> routes_of(const Problem& problem, bool fuses_rows, const Context& context) {
  const bool must_detour = !(fuses_rows || fuses(problem)) || (context.options.split > 1 && !problem.batch_invariant);
  std::vector<Route> routes;
  for (const bool detour : {false, true}) {
    if (detour && fuses_rows) break;
    if (must_detour ? !detour : !allows(context.options.detour, detour)) continue;
    for (const Pack pack : {Pack::kNone, Pack::kA, Pack::kB, Pack::kBoth}) {
      for (const bool swap : {false, true}) {
        if (!allows(context.options.pack, pack) || !allows(context.options.swap, swap)) continue;
        routes.push_back({.swap = swap, .pack = pack, .detour = detour, .needs_detour = must_detour});
      }
    }
  }
  return routes;
}

/// A later route must gain enough to be worth its passes, which are more kernels to compile. A swap adds none.
double seconds_to_beat(const std::optional<Choice>& best, const Route& route) {
  if (!best) return kNever;
  const Route& held = best->arrangement.route;
  const bool same_passes = held.pack == route.pack && held.detour == route.detour;
  return (same_passes ? 0.995 : 0.98) * best->seconds;
}

}  // namespace

std::optional<Choice> search(const Problem& problem, const Family& family, const Context& context,
                             const std::optional<RowRequest>& rows) {
  std::optional<Choice> best;
  for (const Route& route : routes_of(problem, rows.has_value(), context)) {
    Arrangement arrangement = arrange(problem, route, context.plan.buffers);
    if (!suits_a_kernel(arrangement, problem) || (rows && !rows::fuse_rows(arrangement, *rows))) continue;
    if (best && passes_seconds(arrangement, 1, context.gpu) >= kHopelessPasses * best->seconds) continue;
    for (const Loaders& loaders : family.loaders(arrangement, context)) {
      auto choice = ConfigSearch(family, arrangement, loaders, context, seconds_to_beat(best, route)).run();
      if (choice) best = std::move(choice);
    }
  }
  if (best && best->spec.tiling.splits > 1) {
    Route route = best->arrangement.route;
    route.splits = best->spec.tiling.splits;
    best->arrangement = arrange(problem, route, context.plan.buffers);
    best->spec = family.spec(best->arrangement, best->spec.loaders(), best->spec.tiling, context).value();
  }
  return best;
}

}  // namespace einfuse::cuda
