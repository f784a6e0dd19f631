#include "cuda/plan/sm90/elastic.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>

#include "core/integers.hpp"
#include "cuda/plan/sm90/elastic_cost.hpp"
#include "cuda/plan/sm90/hopper.hpp"

namespace einfuse::cuda::sm90 {
namespace {

// A store's tensor map needs a dimension for each side, and one for the tail.
constexpr std::size_t kMostBatchModes = 2;
constexpr int kNarrowCapacity = 128;
// The widest of two slabs that leaves registers for an epilogue's inputs.
constexpr int kLeanCapacity = 160;
// Along its columns its chunks are no whole lines, and slow: it takes TMA stores and a product of so many steps to hide
// them.
constexpr int kLeanSteps = 32;
// Each width adds about a tenth to the time that a kernel takes to compile.
constexpr int kWidthStep = 16;
// Past this K a layer also needs kernels that split K or realign its rows.
constexpr std::int64_t kCrowdedLength = 2560;

/// A server calls one product with every count of rows, so the planner keeps to a few kernels.
struct Kernel {
  int teams = 1;
  int slabs = 1;
  int capacity = 0;
  bool along_rows = false;        ///< It also serves where the result is contiguous along the tile's rows.
  bool promotes = false;          ///< It serves only promoted sums, which leave no registers for the wide ones.
  bool gives_way = false;         ///< Past kCrowdedLength it is left out; others come within a few percent.
  std::int64_t splits_up_to = 0;  ///< For a result of so many columns, it also stores the sums of a part of K.
};

constexpr auto kKernels = std::to_array<Kernel>({
    {.teams = 2, .slabs = 1, .capacity = 128, .along_rows = true, .splits_up_to = 256},
    {.teams = 2, .slabs = 1, .capacity = 192, .gives_way = true},
    {.teams = 1, .slabs = 1, .capacity = 128, .splits_up_to = std::numeric_limits<std::int64_t>::max()},
    {.teams = 1, .slabs = 1, .capacity = 256, .along_rows = true},
    {.teams = 2, .slabs = 2, .capacity = 192, .along_rows = true},
    {.teams = 2, .slabs = 2, .capacity = 128, .along_rows = true},
    {.teams = 1, .slabs = 2, .capacity = 128, .promotes = true},
});

/// Rows, columns and parts of K.
constexpr auto kClusters = std::to_array<std::array<int, 3>>(
    {{1, 1, 1}, {2, 1, 1}, {1, 2, 1}, {2, 2, 1}, {4, 1, 1}, {1, 4, 1}, {1, 1, 2}, {1, 1, 3}, {1, 1, 4}});

Tiling tiling_of(const Kernel& kernel) {
  return {.teams = kernel.teams, .group_rows = 2 / kernel.teams, .slabs = kernel.slabs, .capacity = kernel.capacity};
}

bool has_leaner(const Tiling& tiling) { return tiling.slabs > 1 && tiling.capacity > kLeanCapacity; }

/// Gives the configuration the width and the cluster that should be fastest, with its estimate. That stays 0 if there
/// is none.
Tiling fitted(Tiling tiling, const Arrangement& arrangement, const ElasticCost& cost, const Context& context) {
  const Problem& problem = arrangement.problem;
  const ModeLists& modes = arrangement.modes;
  tiling.rows = {{modes.m[0], tiling.tile_rows()}};
  tiling.columns = {{modes.n[0], 0}};
  tiling.depths = {{modes.k[0], tiling.depth}};
  const std::int64_t rows = count_boxes(tiling.rows, problem);
  const std::int64_t length = problem.extents[modes.n[0]];
  const std::vector<int> widths = elastic_widths(tiling);
  Tiling best;
  double least = std::numeric_limits<double>::infinity();
  for (const int width : widths) {
    // Of those that give the same tiles, only the narrowest and those of whole lines can win.
    const std::int64_t columns = ceil_div(length, width);
    if (width > widths[0] && ceil_div(length, width - kWidthStep) == columns && (width % 64 != 0 || columns == 1))
      continue;
    tiling.width = tiling.columns[0].size = width;
    for (const auto& [down, across, parts] : kClusters) {
      if (down > rows || across > columns || tiling.depth % (8 * std::max(down, across)) != 0) continue;
      tiling.cluster.rows = down;
      tiling.cluster.columns = across;
      tiling.cluster.depth = parts;
      tiling.splits = 1;
      const Schedule schedule = schedule_of(arrangement, tiling, context.gpu);
      if (schedule.clusters == 0 ||
          (parts > 1 && !(tiling.can_split_in_cluster() && may_share_depth(arrangement, tiling, schedule))))
        continue;
      tiling.splits = splits_of(arrangement, tiling, schedule, context);
      if (tiling.leaves_room && schedule.visits() > schedule.clusters) continue;
      tiling.estimate = cost.seconds(tiling, least);
      const double seconds = tiling.estimate + split_sums_seconds(arrangement, tiling.splits, context.gpu);
      if (seconds < least) {
        least = seconds;
        best = tiling;
      }
    }
  }
  best.splits = 1;
  return best;
}

}  // namespace

bool is_matrix_product(const Arrangement& arrangement) {
  const ModeLists& modes = arrangement.modes;
  return modes.m.size() == 1 && modes.n.size() == 1 && modes.k.size() == 1 && modes.batch.size() <= kMostBatchModes &&
         arrangement.accumulators() == 1 && !arrangement.rows;
}

bool may_be_elastic(const Arrangement& arrangement, const Loaders& loaders, const Context& context) {
  return is_matrix_product(arrangement) && !gathers(loaders) && allows(context.options.elastic, true);
}

std::vector<int> elastic_widths(const Tiling& tiling) {
  const int narrowest = tiling.capacity > kNarrowCapacity
                            ? std::max(kNarrowCapacity + kWidthStep, tiling.capacity - 4 * kWidthStep)
                        : tiling.slabs > 1 ? 4 * kWidthStep
                                           : kWidthStep;
  std::vector<int> widths;
  for (int width = narrowest; width <= tiling.capacity; width += kWidthStep) widths.push_back(width);
  return widths;
}

std::vector<Tiling> elastic_shapes(const Arrangement& arrangement, const Loaders& loaders, int depth,
                                   const Context& context) {
  const Strides& strides = arrangement.first_output().strides;
  const std::int64_t row_stride = std::abs(strides[arrangement.modes.m[0]]);
  const std::int64_t column_stride = std::abs(strides[arrangement.modes.n[0]]);
  // Where the operands cannot trade places, every kernel serves.
  const bool can_swap = size_of(arrangement.product().operand_type) == 2 || !loaders[kA].mn_major;
  const bool along_rows =
      row_stride != 0 && (column_stride == 0 || row_stride < column_stride) && can_swap && !context.options.swap;
  const bool splits = arrangement.route.detour && !arrangement.route.needs_detour;
  const ElasticCost cost(arrangement, loaders, context.gpu);
  const std::int64_t length = arrangement.problem.extents[arrangement.modes.k[0]];
  const bool hides_cut_lines = length >= std::int64_t{kLeanSteps} * depth && cost.typical_staging().drains_by_tma();
  const std::int64_t columns = arrangement.problem.extents[arrangement.modes.n[0]];
  std::vector<Tiling> tilings;
  const bool is_light = has_light_epilogue(arrangement);
  const bool promotes = promotes_sums(arrangement.problem);
  bool wide_fits = false;
  for (const Kernel& kernel : kKernels) {
    if ((along_rows && (!kernel.along_rows || splits)) || (splits && columns > kernel.splits_up_to)) continue;
    if (!promotes && (kernel.promotes || (kernel.gives_way && length > kCrowdedLength))) continue;
    // Beside the wide kernel of two slabs, the narrow one gains only in the other orientation or with much to hide.
    if (kernel.slabs > 1 && wide_fits && is_light && !along_rows && can_swap) continue;
    Tiling tiling = tiling_of(kernel);
    tiling.depth = depth;
    Tiling best = fitted(tiling, arrangement, cost, context);
    if (best.estimate > 0 && has_leaner(tiling)) {
      wide_fits = family().spec(arrangement, loaders, best, context).has_value();
      tiling.capacity = kLeanCapacity;
      if (!wide_fits && (along_rows || hides_cut_lines)) best = fitted(tiling, arrangement, cost, context);
    }
    tilings.push_back(std::move(best));
    tiling.leaves_room = true;
    if (may_be_compact(tiling)) tilings.push_back(fitted(tiling, arrangement, cost, context));
  }
  std::erase_if(tilings, [](const Tiling& tiling) { return tiling.estimate == 0; });
  std::ranges::stable_sort(tilings, {}, &Tiling::estimate);
  return tilings;
}

std::optional<Slices> slices_of(const Problem& problem, const KernelSpec& spec, Side side) {
  constexpr int kPeriodLines = 8;
  const Tiling& tiling = spec.tiling;
  const StageLayout& stage = spec.operands[side].stage;
  const bool transposed = spec.operands[side].loader.mn_major;
  const int sharers = spec.operands[side].sharers;
  const auto [mode, length] = tiling.box_on(side)[0];
  const int lines = transposed ? stage.lines : static_cast<int>(round_up(length, kPeriodLines * sharers));
  if (lines % (kPeriodLines * sharers) != 0 || lines > stage.lines) return std::nullopt;

  Slices slices{.lines = lines / sharers, .piece = transposed ? stage.plane.axes[0].extent : lines / sharers};
  const int element_bytes = stage.plane.axes[0].pitch;
  slices.whole.pieces = transposed ? static_cast<int>(ceil_div(length, slices.piece)) : sharers;
  slices.whole.bytes = slices.whole.pieces * slices.piece * tiling.depth * element_bytes;
  slices.edge_start = (problem.extents[mode] - 1) / length * length;
  const auto rest =
      static_cast<int>(round_up(problem.extents[mode] - slices.edge_start, transposed ? 16 / element_bytes : 1));
  slices.edge = {.pieces = static_cast<int>(ceil_div(rest, slices.piece)),
                 .bytes = rest * tiling.depth * element_bytes};
  slices.last_piece = (rest - 1) % slices.piece + 1;
  return slices;
}

Tiling with_fewer_registers(Tiling tiling) {
  tiling.capacity = has_leaner(tiling) && tiling.width <= kLeanCapacity ? kLeanCapacity : 0;
  return tiling;
}

Tiling made_elastic(Tiling tiling) {
  if (tiling.group_columns > 1 || tiling.depth % (8 * std::max(tiling.cluster.rows, tiling.cluster.columns)) != 0)
    return tiling;
  for (const Kernel& kernel : kKernels) {
    if (kernel.teams == tiling.teams && kernel.slabs == tiling.slabs &&
        std::ranges::count(elastic_widths(tiling_of(kernel)), tiling.width) > 0) {
      tiling.capacity = kernel.capacity;
    }
  }
  return tiling;
}

}  // namespace einfuse::cuda::sm90
