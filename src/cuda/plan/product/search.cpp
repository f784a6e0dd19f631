#include "cuda/plan/product/search.hpp"

#include <algorithm>
#include <limits>

#include "core/integers.hpp"
#include "core/text.hpp"
#include "cuda/plan/product/cost.hpp"
#include "cuda/plan/rows/fusion.hpp"

namespace einfuse::cuda {
namespace {

// Passes that take this share of the best time so far leave too little for a product kernel.
constexpr double kHopelessPasses = 0.7;
constexpr double kNever = std::numeric_limits<double>::infinity();
// Tile numbers and coordinates have 32 bits in the kernel, and may step past the last by a grid or a tile.
constexpr std::int64_t kCountLimit = (std::int64_t{1} << 31) - (1 << 16);

std::string sizes_of(const Box& box) {
  std::vector<int> sizes;
  for (const BoxMode& part : box) {
    if (part.size > 1) sizes.push_back(part.size);
  }
  return join(sizes, "x");
}

/// Searches the configurations of one arrangement.
class ConfigSearch {
 public:
  ConfigSearch(const Family& family, const Arrangement& arrangement, const Readings& readings, const Context& context,
               double to_beat)
      : family_(family),
        arrangement_(arrangement),
        problem_(arrangement.problem),
        readings_(readings),
        context_(context),
        seconds_(to_beat) {
    const Product& product = arrangement.product();
    row_orders_ = orders(arrangement.modes.m, product.a, readings.a.transposed ? readings.a.line_mode : -1);
    column_orders_ = orders(arrangement.modes.n, product.b, readings.b.transposed ? readings.b.line_mode : -1);
    const bool follow_a =
        !readings.a.transposed ||
        (readings.b.transposed && length_of(arrangement.modes.m, problem_) > length_of(arrangement.modes.n, problem_));
    std::vector<int> depth = fastest_first(arrangement.modes.k, (follow_a ? product.a : product.b).strides);
    // A line mode leads. A mode along which a gathered operand is contiguous comes next.
    std::ranges::stable_partition(depth, [&](int mode) {
      return (readings.a.gather > 0 && product.a.strides[mode] == 1) ||
             (readings.b.gather > 0 && product.b.strides[mode] == 1);
    });
    std::ranges::stable_partition(
        depth, [&](int mode) { return mode == readings.a.line_mode || mode == readings.b.line_mode; });
    depth_orders_ = {depth};
  }

  std::optional<Choice> run() {
    std::vector<Config> shapes = family_.shapes(arrangement_, readings_, context_);
    if (arrangement_.rows) shapes = rows::fitted_shapes(arrangement_, shapes);
    for (const Config& shape : shapes) {
      if (is_allowed(shape)) try_shape(shape);
    }
    if (!best_) return std::nullopt;
    return Choice{.family = &family_, .arrangement = arrangement_, .design = std::move(*best_), .seconds = seconds_};
  }

 private:
  using Orders = std::vector<std::vector<int>>;

  [[nodiscard]] bool is_allowed(const Config& shape) const {
    if (context_.overrides.empty()) return true;
    return context_.allows("schedule", shape.schedule()) && context_.allows("depth", concat(shape.depth)) &&
           context_.allows("tile", concat(shape.tile_rows(), "x", shape.tile_columns())) &&
           context_.allows("cluster", shape.cluster_name()) && context_.allows("room", shape.leaves_room ? "1" : "0");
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

  [[nodiscard]] std::vector<Box> boxes(const Orders& orders, int length, std::string_view option) const {
    std::vector<Box> boxes;
    for (const auto& order : orders) {
      for (Box& box : boxes_of(order, length, problem_)) {
        if (!context_.forced(option) || context_.allows(option, sizes_of(box))) boxes.push_back(std::move(box));
      }
    }
    // Least padding first, then long lines.
    std::ranges::stable_sort(boxes, {},
                             [&](const Box& box) { return std::pair(count_boxes(box, problem_), -box[0].size); });
    return boxes;
  }

  [[nodiscard]] std::vector<Box> column_boxes(int length) const {
    if (arrangement_.rows) return {rows::columns_of(arrangement_, length)};
    return boxes(column_orders_, length, "columns");
  }

  void try_shape(Config config) {
    const std::array<std::vector<Box>, 3> candidates{boxes(row_orders_, config.tile_rows(), "rows"),
                                                     column_boxes(config.tile_columns()),
                                                     boxes(depth_orders_, config.depth, "")};
    if (candidates[0].empty() || candidates[1].empty()) return;
    const std::array<Box*, 3> sides{&config.rows, &config.columns, &config.depths};
    for (std::size_t side = 0; side < sides.size(); ++side) *sides.at(side) = candidates.at(side)[0];

    // The sides hardly affect each other, so each is improved in turn.
    double seconds = try_config(config);
    for (std::size_t side = 0; side < sides.size(); ++side) {
      Box best = *sides.at(side);
      for (std::size_t i = 1; i < candidates.at(side).size(); ++i) {
        *sides.at(side) = candidates.at(side)[i];
        const double tried = try_config(config);
        if (tried < seconds) best = *sides.at(side);
        seconds = std::min(seconds, tried);
      }
      *sides.at(side) = best;
    }
  }

  double try_config(Config config) {
    const Grid grid = grid_of(arrangement_, config, context_.gpu);
    if (grid.clusters == 0 || grid.visits() >= kCountLimit / 2 || grid.steps >= kCountLimit) return kNever;
    config.splits = splits_of(arrangement_, config, grid, context_);
    const double passes = passes_seconds(arrangement_, config.splits, context_.gpu);
    const double least = passes + family_.least_seconds(arrangement_, config, context_.gpu);
    // Configurations that cannot win still point the way to better boxes, behind all that were really estimated.
    if (least >= seconds_) return 100 * least;
    auto design = family_.design(arrangement_, readings_, config, context_);
    if (!design) return kNever;
    const double seconds = passes + family_.seconds(arrangement_, *design, context_.gpu);
    if (seconds < seconds_) {
      seconds_ = seconds;
      best_ = std::move(design);
    }
    return seconds;
  }

  const Family& family_;
  const Arrangement& arrangement_;
  const Problem& problem_;
  Readings readings_;
  const Context& context_;
  Orders row_orders_;
  Orders column_orders_;
  Orders depth_orders_;
  double seconds_;
  std::optional<Design> best_;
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
  const bool packs_both = arrangement.route.pack_a && arrangement.route.pack_b;
  const bool one_order = sort_modes(original).k.size() <= 1 || (packs_both && arrangement.modes.k.size() == 1);
  return share_a && (one_order || !original.batch_invariant) &&
         std::ranges::max(arrangement.problem.extents) < kCountLimit;
}

/// The routes that the options allow, those with fewer passes first.
std::vector<Route> routes_of(const Problem& problem, bool fuses_rows, const Context& context) {
  const bool must_detour =
      !(fuses_rows || fuses(problem)) || (context.forced_number("split") > 1 && !problem.batch_invariant);
  std::vector<Route> routes;
  for (const bool detour : {false, true}) {
    if (detour && fuses_rows) break;
    if (must_detour ? !detour : !context.allows("detour", detour ? "1" : "0")) continue;
    for (const std::string_view pack : {"none", "a", "b", "ab"}) {
      for (const bool swap : {false, true}) {
        if (!context.allows("pack", pack) || !context.allows("swap", swap ? "1" : "0")) continue;
        routes.push_back({.swap = swap,
                          .pack_a = pack.starts_with('a'),
                          .pack_b = pack.ends_with('b'),
                          .detour = detour,
                          .needs_detour = must_detour});
      }
    }
  }
  return routes;
}

/// A later route must gain enough to be worth its passes, which are more kernels to compile. A swap adds none.
double seconds_to_beat(const std::optional<Choice>& best, const Route& route) {
  if (!best) return kNever;
  const Route& held = best->arrangement.route;
  const bool same_passes = held.pack_a == route.pack_a && held.pack_b == route.pack_b && held.detour == route.detour;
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
    for (const Readings& readings : family.readings(arrangement, context)) {
      auto choice = ConfigSearch(family, arrangement, readings, context, seconds_to_beat(best, route)).run();
      if (choice) best = std::move(choice);
    }
  }
  if (best && best->design.config.splits > 1) {
    Route route = best->arrangement.route;
    route.splits = best->design.config.splits;
    best->arrangement = arrange(problem, route, context.plan.buffers);
    best->design = family.design(best->arrangement, best->design.readings, best->design.config, context).value();
  }
  return best;
}

}  // namespace einfuse::cuda
