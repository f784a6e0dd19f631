// How a product is cut into tiles, and how many of them cover it.
#pragma once

#include "cuda/plan/context.hpp"
#include "cuda/plan/kernel/arrangement.hpp"
#include "cuda/plan/kernel/box.hpp"

namespace einfuse::cuda {

constexpr int kSlabRows = 64;
constexpr int kWarpgroupThreads = 128;

/// The free choices of a product kernel.
struct Tiling {
  int teams = 1;       ///< Each takes tiles of its own.
  int group_rows = 1;  ///< A team's warpgroups, above one another.
  int group_columns = 1;
  int slabs = 1;     ///< Of 64 rows, in each warpgroup.
  int width = 8;     ///< A warpgroup's columns, for each accumulator.
  int capacity = 0;  ///< In an elastic kernel, the widest that `width` can be. Otherwise 0.
  int depth = 64;    ///< Elements of K in a stage.
  int slice = 0;     ///< Those of them that a warp holds in registers at once, where the family does so.
  Box rows{};
  Box columns{};
  Box depths{};
  Cluster cluster{};

  int blocks_per_multiprocessor = 1;
  /// Each block takes one tile, with one team and half a multiprocessor. The next kernel starts in the other half.
  bool leaves_room = false;
  int splits = 1;
  double estimate = 0;  ///< In seconds, where the family knows it before there is a spec.

  [[nodiscard]] int team_groups() const { return group_rows * group_columns; }
  [[nodiscard]] int warpgroups() const { return (leaves_room ? 1 : teams) * team_groups(); }
  [[nodiscard]] int tile_rows() const { return group_rows * slabs * kSlabRows; }
  [[nodiscard]] int tile_columns() const { return group_columns * width; }
  [[nodiscard]] TileSize tile() const { return {tile_rows(), tile_columns()}; }

  // Along an operand's side of the tile: its box, its length, and the blocks that read the same tile of the operand.
  [[nodiscard]] const Box& box_on(Side side) const { return side == kA ? rows : columns; }
  [[nodiscard]] int length_on(Side side) const { return side == kA ? tile_rows() : tile_columns(); }
  [[nodiscard]] int sharers_of(Side side) const { return side == kA ? cluster.columns : cluster.rows; }

  [[nodiscard]] bool elastic() const { return capacity > 0; }
  /// Whether the kernel has the code to split K over a cluster. In a larger elastic kernel that would never pay.
  [[nodiscard]] bool can_split_in_cluster() const { return elastic() ? slabs * capacity <= 128 : cluster.depth > 1; }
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
  std::int64_t rows = 1;  ///< In clusters.
  std::int64_t columns = 1;
  std::int64_t batches = 1;  ///< Splits included.
  std::int64_t steps = 1;
  std::int64_t steps_per_split = 1;
  std::int64_t clusters = 1;

  [[nodiscard]] std::int64_t visits() const { return rows * columns * batches; }
  [[nodiscard]] std::int64_t count_on(Side side) const { return side == kA ? rows : columns; }
};

Schedule schedule_of(const Arrangement& arrangement, const Tiling& tiling, const Gpu& gpu);

/// Enough ranges of K to give each multiprocessor work, and none of them empty. The schedule is that with no splits.
int splits_of(const Arrangement& arrangement, const Tiling& tiling, const Schedule& schedule, const Context& context);

/// Whether one batch of the operand outlasts all that streams through the cache beside it.
bool stays_in_l2(const Arrangement& arrangement, const Tiling& tiling, const Schedule& schedule, Side side,
                 const Gpu& gpu);

/// The rows of clusters that are swept together.
std::int64_t band_of(const Arrangement& arrangement, const Tiling& tiling, const Schedule& schedule, const Gpu& gpu);

}  // namespace einfuse::cuda
