#include "cuda/plan/product/search.hpp"

#include <algorithm>
#include <limits>

#include "core/integers.hpp"
#include "core/text.hpp"
#include "cuda/plan/product/cost.hpp"

namespace einfuse::cuda {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();
// Tile numbers and coordinates have 32 bits in the kernel, and may step past the last by a grid or a tile.
constexpr std::int64_t kCountLimit = (std::int64_t{1} << 31) - (1 << 16);
constexpr int kWidestInstruction = 256;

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
  ConfigSearch(const Arrangement& arrangement, const Readings& readings, const Context& context, double to_beat)
      : arrangement_(arrangement),
        problem_(arrangement.problem),
        readings_(readings),
        context_(context),
        seconds_(to_beat) {
    const Product& product = arrangement.product();
    row_orders_ = orders(arrangement.modes.m, product.a, readings.a.transposed ? readings.a.line_mode : -1);
    column_orders_ = orders(arrangement.modes.n, product.b, readings.b.transposed ? readings.b.line_mode : -1);
    const bool follow_a =
        !readings.a.transposed || (readings.b.transposed && length(arrangement.modes.m) > length(arrangement.modes.n));
    depth_orders_ = {fastest_first(arrangement.modes.k, (follow_a ? product.a : product.b).strides)};
  }

  std::optional<Choice> run() {
    for (const Schedule schedule : {Schedule::kCooperative, Schedule::kPingPong, Schedule::kSideBySide}) {
      if (!context_.allows("schedule", name_of(schedule))) continue;
      for (const int width : widths()) {
        for (const int slabs : {1, 2, 3, 4, 8}) {
          for (const int depth : depths())
            try_shape({.schedule = schedule, .slabs = slabs, .width = width, .depth = depth});
        }
      }
    }
    if (!best_) return std::nullopt;
    return Choice{.arrangement = arrangement_, .design = std::move(*best_), .seconds = seconds_};
  }

 private:
  using Orders = std::vector<std::vector<int>>;

  [[nodiscard]] std::int64_t length(const std::vector<int>& modes) const {
    std::int64_t count = 1;
    for (const int mode : modes) count *= problem_.extents[mode];
    return count;
  }

  [[nodiscard]] int accumulators() const { return static_cast<int>(arrangement_.product().accumulators.size()); }

  /// A side's modes in the output's order, and with the operand's fastest mode second. A line mode must lead.
  [[nodiscard]] Orders orders(const std::vector<int>& modes, const Tensor& operand, int line_mode) const {
    std::vector<int> order = fastest_first(modes, problem_.outputs[0].strides);
    std::ranges::stable_partition(order, [&](int mode) { return mode == line_mode; });
    Orders result{order};
    std::vector<int> rest = fastest_first({order.begin() + 1, order.end()}, operand.strides);
    if (line_mode < 0 && !rest.empty() && rest[0] != order[1]) {
      rest.insert(rest.begin(), order[0]);
      result.push_back(rest);
    }
    return result;
  }

  /// A short menu, so that a server that sees every size compiles few kernels; and the widths that fit small extents.
  [[nodiscard]] std::vector<int> widths() const {
    std::vector<int> widths;
    const bool any = context_.forced("tile") || problem_.rank() - arrangement_.modes.batch.size() > 3;
    const bool integers = arrangement_.product().sum_type == DType::kI32;
    for (int width = kWidestInstruction / accumulators() / 8 * 8; width >= 8; width -= 8) {
      const int total = width * accumulators();
      const bool on_menu = total % 64 == 0 || width == 16 || width == 32;
      const bool fits_extent = std::ranges::any_of(arrangement_.modes.n, [&](int mode) {
        const std::int64_t extent = problem_.extents[mode];
        return (width % extent == 0 && extent >= 8) || round_up(ceil_div(extent, ceil_div(extent, width)), 8) == width;
      });
      if (integers && total > 32 && total % 16 != 0) continue;
      if (on_menu || (any && (fits_extent || context_.forced("tile")))) widths.push_back(width);
    }
    return widths;
  }

  [[nodiscard]] std::vector<int> depths() const {
    const int line = 128 / size_of(arrangement_.product().operand_type);
    if (const auto depth = context_.forced_number("depth")) {
      const bool valid = *depth == line / 4 || *depth == line / 2 || *depth == line || *depth == 2 * line;
      return valid ? std::vector{*depth} : std::vector<int>{};
    }
    // The depth sets how often sums are promoted.
    if (readings_.method == Method::kPromoted || length(arrangement_.modes.k) >= 4 * line) return {line};
    if (length(arrangement_.modes.k) <= line / 4) return {line / 4};
    return {line, line / 2};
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

  void try_shape(Config config) {
    const int sums = config.slabs * config.width * accumulators() / 2;
    if (sums > 192 || (config.schedule == Schedule::kSideBySide && accumulators() > 1)) return;
    if (context_.forced("tile")) {
      if (!context_.allows("tile", concat(config.tile_rows(), "x", config.tile_columns()))) return;
    } else if (config.schedule == Schedule::kSideBySide && !context_.forced("schedule")) {
      return;
    } else if (arrangement_.modes.m.size() == 1 && config.slabs > 2) {
      return;
    }
    const std::array<std::vector<Box>, 3> candidates{boxes(row_orders_, config.tile_rows(), "rows"),
                                                     boxes(column_orders_, config.tile_columns(), "columns"),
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

  /// Enough parts to give each multiprocessor work, and none of them empty.
  [[nodiscard]] int splits_of(const Grid& grid, const Config& config) const {
    if (!arrangement_.route.detour || problem_.batch_invariant) return 1;
    const std::int64_t filling = context_.gpu.multiprocessors / config.cluster() / grid.visits();
    const std::int64_t wanted = context_.forced_number("split").value_or(std::min(filling, grid.steps / 4));
    return static_cast<int>(ceil_div(grid.steps, ceil_div(grid.steps, std::max<std::int64_t>(wanted, 1))));
  }

  /// Tries each cluster shape, and returns the least time.
  double try_config(Config config) {
    double least = kNever;
    for (const auto& [rows, columns] : {std::pair{1, 1}, {2, 1}, {1, 2}}) {
      if (context_.forced("cluster") && !context_.allows("cluster", concat(rows, "x", columns))) continue;
      config.cluster_rows = rows;
      config.cluster_columns = columns;
      config.splits = 1;
      const Grid grid = grid_of(arrangement_, config, context_.gpu);
      if (grid.clusters == 0 || grid.visits() >= kCountLimit / 2 || grid.steps >= kCountLimit) continue;
      config.splits = splits_of(grid, config);
      const double passes = passes_seconds(arrangement_, config.splits, context_.gpu);
      if (passes + least_kernel_seconds(arrangement_, config, context_.gpu) >= seconds_) continue;
      auto design = design_of(arrangement_, readings_, config, context_);
      if (!design) continue;
      const double seconds = passes + kernel_seconds(arrangement_, *design, context_.gpu);
      least = std::min(least, seconds);
      if (seconds < seconds_) {
        seconds_ = seconds;
        best_ = std::move(design);
      }
    }
    return least;
  }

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

/// The routes that the options allow, those with fewer passes first.
std::vector<Route> routes_of(const Problem& problem, const Context& context) {
  const bool must_detour = !fuses(problem) || (context.forced_number("split") > 1 && !problem.batch_invariant);
  std::vector<Route> routes;
  for (const bool detour : {false, true}) {
    if (must_detour ? !detour : !context.allows("detour", detour ? "1" : "0")) continue;
    for (const std::string_view pack : {"none", "a", "b", "ab"}) {
      for (const bool swap : {false, true}) {
        if (!context.allows("pack", pack) || !context.allows("swap", swap ? "1" : "0")) continue;
        routes.push_back(
            {.swap = swap, .pack_a = pack.starts_with('a'), .pack_b = pack.ends_with('b'), .detour = detour});
      }
    }
  }
  return routes;
}

}  // namespace

std::string_view name_of(Schedule schedule) {
  return schedule == Schedule::kCooperative ? "cooperative"
         : schedule == Schedule::kPingPong  ? "pingpong"
                                            : "sidebyside";
}

std::optional<Choice> search(const Problem& problem, const Context& context) {
  std::optional<Choice> best;
  for (const Route& route : routes_of(problem, context)) {
    const Arrangement arrangement = arrange(problem, route, context.plan.buffers);
    const auto readings = readings_of(arrangement, context);
    if (!readings || std::ranges::max(arrangement.problem.extents) >= kCountLimit) continue;
    // With one K mode every design adds the same terms in the same order.
    if (problem.batch_invariant &&
        (arrangement.modes.k.size() > 1 || (sort_modes(problem).k.size() > 1 && !(route.pack_a && route.pack_b))))
      continue;
    // A later route must gain enough to be worth one more kernel to compile.
    auto choice = ConfigSearch(arrangement, *readings, context, best ? 0.98 * best->seconds : kNever).run();
    if (choice) best = std::move(choice);
  }
  if (best && best->design.config.splits > 1) {
    Route route = best->arrangement.route;
    route.splits = best->design.config.splits;
    best->arrangement = arrange(problem, route, context.plan.buffers);
  }
  return best;
}

}  // namespace einfuse::cuda
