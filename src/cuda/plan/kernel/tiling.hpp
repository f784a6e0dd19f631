// How a product is cut into tiles, and how many of them cover it.
#pragma once

#include "cuda/plan/context.hpp"
#include "cuda/plan/kernel/arrangement.hpp"
#include "cuda/plan/kernel/box.hpp"

namespace einfuse::cuda {

constexpr int kSlabRows = 64;
constexpr int kWarpgroupThreads = 128;

/// The widths for which an elastic kernel has a main loop. In any other kernel all are 0.
struct Widths {
  int narrowest = 0;
  int step = 0;
  int capacity = 0;
};

/// How a kernel's blocks can share one tile's K range with no second kernel.
enum class DepthSharing : std::uint8_t {
  kNone,
  kCluster,  ///< Through shared memory, which has room for the sums of small tiles.
  kStream,   ///< By stream-K, through the workspace.
};

/// The free choices of a product kernel.
struct Tiling {
  int teams = 1;       ///< Each takes tiles of its own.
  int group_rows = 1;  ///< A team's warpgroups, above one another.
  int group_columns = 1;
  int slabs = 1;  ///< Of 64 rows, in each warpgroup.
  int width = 8;  ///< A warpgroup's columns, for each accumulator.
  Widths widths{};
  DepthSharing sharing = DepthSharing::kNone;
  bool stands_in = false;  ///< It is tried only if the kernel before it on the menu does not fit.
  int depth = 64;          ///< Elements of K in a stage.
  int slice = 0;           ///< Those of them that a warp holds in registers at once, where the family does so.
  Box rows{};
  Box columns{};
  Box depths{};
  Cluster cluster{};

  int blocks_per_multiprocessor = 1;
  /// Each block takes one tile, with one team and half a multiprocessor. The next kernel starts in the other half.
  bool leaves_room = false;
  /// The kernel may start while the one before it runs. Its blocks then take whichever multiprocessors fall idle.
  bool starts_early = true;
  Streaming stream = Streaming::kNone;
  int splits = 1;

  [[nodiscard]] int team_groups() const { return group_rows * group_columns; }
  [[nodiscard]] int warpgroups() const { return (leaves_room ? 1 : teams) * team_groups(); }
  [[nodiscard]] int tile_rows() const { return group_rows * slabs * kSlabRows; }
  [[nodiscard]] int tile_columns() const { return group_columns * width; }
  [[nodiscard]] TileSize tile() const { return {tile_rows(), tile_columns()}; }

  // Along an operand's side of the tile: its box, its length, and the blocks that read the same tile of the operand.
  [[nodiscard]] const Box& box_on(Side side) const { return side == kA ? rows : columns; }
  [[nodiscard]] int length_on(Side side) const { return side == kA ? tile_rows() : tile_columns(); }
  [[nodiscard]] int sharers_of(Side side) const { return side == kA ? cluster.columns : cluster.rows; }

  [[nodiscard]] bool elastic() const { return widths.capacity > 0; }
  /// Whether the operand's box is cut at run time, to the tile and among its sharers. It must lie along one mode.
  [[nodiscard]] bool slices(Side side) const { return elastic() && box_on(side)[0].size == length_on(side); }
  /// The columns that a warpgroup has registers for.
  [[nodiscard]] int capacity() const { return elastic() ? widths.capacity : width; }
  /// The tile that the kernel is compiled for.
  [[nodiscard]] Tiling at_capacity() const;
  [[nodiscard]] Teamwork teamwork() const {
    if (teams > 1) return Teamwork::kPingPong;
    if (group_columns > 1) return Teamwork::kSideBySide;
    return group_rows > 1 ? Teamwork::kCooperative : Teamwork::kSingle;
  }
};

/// Each tiling with each value of one choice.
template <class Value>
std::vector<Tiling> varied(const std::vector<Tiling>& tilings, Value Tiling::* choice,
                           const std::vector<std::type_identity_t<Value>>& values) {
  std::vector<Tiling> result;
  for (const Tiling& tiling : tilings) {
    for (const Value& value : values) result.emplace_back(tiling).*choice = value;
  }
  return result;
}

/// Whether so many columns waste little of a small N extent, in a product of many modes.
bool fits_small_extents(const Arrangement& arrangement, int width);

/// How many tiles and steps cover the problem, and how many clusters visit them. See device/tile/schedule.hpp.
struct Schedule {
  std::int64_t rows = 1;  ///< In clusters. With groups, this and the steps are as expected.
  std::int64_t columns = 1;
  std::int64_t batches = 1;  ///< Splits included.
  std::int64_t steps = 1;
  std::int64_t steps_per_split = 1;
  std::int64_t clusters = 1;
  Side leading = kA;           ///< The side that the next two count along: with groups, the one that has their rows.
  std::int64_t band = 1;       ///< The rows that are swept together.
  std::int64_t most_rows = 1;  ///< However the rows fall into groups.

  std::int64_t streamed = 0;      ///< The visits that stream-K takes.
  std::int64_t stream_pitch = 1;  ///< The steps that each of them counts for,
  std::int64_t stream_share = 1;  ///< and those that a cluster takes.

  [[nodiscard]] std::int64_t visits() const { return rows * columns * batches; }
  /// With room for the empty rows that fill the last band.
  [[nodiscard]] std::int64_t listed_rows() const { return (most_rows + band - 1) / band * band; }
  [[nodiscard]] std::int64_t count_on(Side side) const { return side == kA ? rows : columns; }
  /// The visits for each of the leading side's rows, in one batch.
  [[nodiscard]] std::int64_t across() const { return count_on(other(leading)); }
};

/// How many of the tiling's clusters run at once.
int resident_clusters(const Tiling& tiling, const Gpu& gpu);

/// It has no band yet. There is none if the tiling cannot share or stream K as it says, or cannot leave room.
std::optional<Schedule> schedule_of(const Arrangement& arrangement, const Tiling& tiling, const Gpu& gpu);

/// What the busiest multiprocessor does.
struct Share {
  std::int64_t tiles = 0;
  std::int64_t steps = 0;
};
Share share_of(const Tiling& tiling, const Schedule& schedule, const Gpu& gpu);

/// Enough ranges of K to give each multiprocessor work, and none of them empty. The schedule is that with no splits.
int splits_of(const Arrangement& arrangement, const Tiling& tiling, const Schedule& schedule, const Context& context);

std::int64_t band_of(const Arrangement& arrangement, const Tiling& tiling, const Schedule& schedule,
                     const Context& context);

}  // namespace einfuse::cuda
