#include "cuda/plan/kernel/tiling.hpp"

#include <algorithm>
#include <cmath>

#include "core/integers.hpp"
#include "problem/routing.hpp"

namespace einfuse::cuda {
namespace {

// Tile numbers and coordinates have 32 bits in the kernel, and may step past the last by a grid or a tile.
constexpr std::int64_t kMostVisits = (std::int64_t{1} << 30) - (1 << 15);

/// False if there is nothing to stream, or nothing to gain.
bool add_stream(Schedule& schedule, Streaming stream, std::int64_t resident) {
  const std::int64_t rest = schedule.visits() % resident;
  schedule.streamed = rest + (stream == Streaming::kWave ? resident : 0);
  if (rest == 0 || schedule.streamed > schedule.visits() || schedule.steps > kMostVisits / (4 * resident)) return false;
  schedule.stream_pitch = schedule.steps;
  schedule.stream_share = ceil_div(schedule.streamed * schedule.steps, resident);
  if (2 * schedule.streamed <= resident) {
    // Equal segments run in step, and so share operands in L2. Adding one up takes as long as about four steps.
    constexpr std::int64_t kMostSegments = 16;
    const std::int64_t worthwhile = std::llround(std::sqrt(static_cast<double>(schedule.steps) / 4));
    const std::int64_t segments = std::min(resident / rest, std::clamp<std::int64_t>(worthwhile, 2, kMostSegments));
    schedule.stream_share = ceil_div(schedule.steps, segments);
    schedule.stream_pitch = round_up(schedule.steps, schedule.stream_share);
  }
  if (schedule.streamed == schedule.visits()) {
    schedule.clusters = ceil_div(schedule.streamed * schedule.stream_pitch, schedule.stream_share);
  }
  return schedule.stream_share < ceil_div(schedule.streamed, resident) * schedule.steps;
}

/// Of the pieces into which groups are cut, the mean count in a group that has a row. The last one is half full.
double pieces_in_a_group(const Problem& problem, int piece_rows) {
  const double rows = real(elements_in(problem, problem.product->groups->rows));
  const double pieces = rows / expected_groups(problem) / piece_rows;
  return std::clamp(pieces + 0.5, 1.0, std::ceil(rows / piece_rows));
}

void follow_groups(const Arrangement& arrangement, const Tiling& tiling, Schedule& schedule) {
  const Problem& problem = arrangement.problem;
  const std::int64_t rows = problem.extents[arrangement.ragged_mode];
  const std::int64_t groups = problem.extents[arrangement.group_mode];
  if (arrangement.sums_rows()) {
    schedule.steps = std::llround(pieces_in_a_group(problem, tiling.depth));
    return;
  }
  schedule.leading = arrangement.ragged_side();
  const int height = tiling.length_on(schedule.leading) * tiling.sharers_of(other(schedule.leading));
  std::int64_t& pieces = schedule.leading == kA ? schedule.rows : schedule.columns;
  pieces = std::llround(std::ceil(expected_groups(problem) * pieces_in_a_group(problem, height)));
  // The rows of no group count as one more.
  schedule.most_rows = std::max(pieces, std::min(rows, rows / height + groups + 1));
}

/// Whether one batch of the operand outlasts all that streams through the cache beside it.
bool stays_in_l2(const Arrangement& arrangement, const Tiling& tiling, const Schedule& schedule, Side side,
                 const Gpu& gpu) {
  const std::int64_t line_bytes =
      schedule.steps_per_split * tiling.depth * size_of(operand_of(arrangement.product(), side).type);
  const std::int64_t lines = schedule.count_on(side) * tiling.sharers_of(other(side)) * tiling.length_on(side) *
                             (side == plane_side_of(arrangement.product()) ? arrangement.accumulators() : 1);
  return lines <= gpu.l2_bytes / 6 / line_bytes;
}

std::int64_t best_band(const Arrangement& arrangement, const Tiling& tiling, const Schedule& schedule, const Gpu& gpu) {
  if (tiling.elastic() && schedule.visits() == schedule.clusters) {
    // Reads of near clusters merge, so they should share the operand that is not multicast.
    constexpr int kSquarePatchRows = 4;
    if (tiling.cluster.columns > tiling.cluster.rows) return schedule.rows;
    return tiling.cluster.rows > tiling.cluster.columns
               ? 1
               : std::min<std::int64_t>(schedule.rows, std::max(1, kSquarePatchRows / tiling.cluster.rows));
  }
  // An operand that stays in L2 is swept whole, so that the other is read once. Otherwise a wave covers a square.
  const std::int64_t height = std::int64_t{tiling.cluster.rows} * tiling.tile_rows();
  const std::int64_t width = std::int64_t{tiling.cluster.columns} * tiling.tile_columns() * arrangement.accumulators();
  const bool a_stays = stays_in_l2(arrangement, tiling, schedule, kA, gpu);
  const bool b_stays = stays_in_l2(arrangement, tiling, schedule, kB, gpu);
  const Strides& strides = arrangement.first_output().strides;
  const bool rows_fastest = std::abs(strides[tiling.rows[0].mode]) < std::abs(strides[tiling.columns[0].mode]);
  if (a_stays || b_stays) return a_stays && (!b_stays || rows_fastest) ? schedule.rows : 1;
  const double square = std::sqrt(static_cast<double>(schedule.clusters * width) / static_cast<double>(height));
  return std::clamp<std::int64_t>(std::llround(square), 1, schedule.rows);
}

}  // namespace

int resident_clusters(const Tiling& tiling, const Gpu& gpu) {
  return tiling.cluster.blocks() == 1 ? gpu.multiprocessors * tiling.blocks_per_multiprocessor
                                      : gpu.resident_clusters.at(tiling.cluster.blocks());
}

Tiling Tiling::at_capacity() const {
  Tiling widest = *this;
  if (elastic()) widest.width = widest.columns[0].size = widths.capacity;
  return widest;
}

bool fits_small_extents(const Arrangement& arrangement, int width) {
  const Problem& problem = arrangement.problem;
  const bool many_modes = problem.rank() - arrangement.modes.batch.size() > 3;
  return many_modes && std::ranges::any_of(arrangement.modes.n, [&](int mode) {
           const std::int64_t extent = problem.extents[mode];
           const std::int64_t tiles = ceil_div(extent, width);
           return (width % extent == 0 && extent >= 8) || (tiles <= 4 && round_up(ceil_div(extent, tiles), 8) == width);
         });
}

std::optional<Schedule> schedule_of(const Arrangement& arrangement, const Tiling& tiling, const Gpu& gpu) {
  const Problem& problem = arrangement.problem;
  Schedule schedule{.rows = ceil_div(count_boxes(tiling.rows, problem), tiling.cluster.rows),
                    .columns = ceil_div(count_boxes(tiling.columns, problem), tiling.cluster.columns),
                    .steps = count_boxes(tiling.depths, problem)};
  schedule.most_rows = schedule.rows;
  if (arrangement.has_groups()) follow_groups(arrangement, tiling, schedule);
  schedule.steps_per_split = ceil_div(schedule.steps, std::int64_t{tiling.splits} * tiling.cluster.depth);
  for (const int mode : arrangement.modes.batch) {
    if (arrangement.picks_rows() && mode == arrangement.group_mode) continue;
    schedule.batches *= mode == arrangement.split_mode ? tiling.splits : problem.extents[mode];
  }
  const std::int64_t resident = resident_clusters(tiling, gpu);
  const std::int64_t most_visits = schedule.most_rows * schedule.across() * schedule.batches;
  schedule.clusters = std::min(most_visits, resident);
  if (resident == 0 || most_visits * (arrangement.picks_rows() ? 2 : 1) >= kMostVisits ||
      schedule.steps >= 2 * kMostVisits)
    return std::nullopt;
  if ((tiling.leaves_room || tiling.cluster.depth > 1) && schedule.visits() > resident) return std::nullopt;
  if (tiling.cluster.depth > 1 || tiling.stream != Streaming::kNone) {
    const bool leaves_a_block_idle = (tiling.cluster.depth - 1) * schedule.steps_per_split >= schedule.steps;
    if (arrangement.has_groups()) return std::nullopt;
    if (arrangement.rows || arrangement.route.detour || problem.batch_invariant || leaves_a_block_idle)
      return std::nullopt;
  }
  if (tiling.stream != Streaming::kNone && !add_stream(schedule, tiling.stream, resident)) return std::nullopt;
  return schedule;
}

Share share_of(const Tiling& tiling, const Schedule& schedule, const Gpu& gpu) {
  const std::int64_t takers = tiling.blocks_per_multiprocessor > 1 ? gpu.multiprocessors : schedule.clusters;
  const std::int64_t whole = ceil_div(schedule.visits() - schedule.streamed, takers);
  return {.tiles = whole + ceil_div(schedule.streamed, takers),
          .steps = whole * schedule.steps_per_split + (schedule.streamed > 0 ? schedule.stream_share : 0)};
}

int splits_of(const Arrangement& arrangement, const Tiling& tiling, const Schedule& schedule, const Context& context) {
  if (!arrangement.route.detour || arrangement.problem.batch_invariant || arrangement.has_groups()) return 1;
  const std::int64_t filling = resident_clusters(tiling, context.gpu) / schedule.visits();
  const std::int64_t wanted = context.options.split.value_or(std::min(filling, schedule.steps / 3));
  return static_cast<int>(ceil_div(schedule.steps, ceil_div(schedule.steps, std::max<std::int64_t>(wanted, 1))));
}

std::int64_t band_of(const Arrangement& arrangement, const Tiling& tiling, const Schedule& schedule,
                     const Context& context) {
  std::int64_t wanted = best_band(arrangement, tiling, schedule, context.gpu);
  const std::int64_t rows = schedule.count_on(schedule.leading);
  if (schedule.leading == kB) wanted = rows;
  // Only the tiles of one group share its weights.
  if (arrangement.picks_rows())
    wanted = std::min<std::int64_t>(wanted, std::llround(real(rows) / expected_groups(arrangement.problem)));
  wanted = context.options.band.value_or(std::max<std::int64_t>(wanted, 1));
  return ceil_div(rows, ceil_div(rows, wanted));
}

}  // namespace einfuse::cuda
