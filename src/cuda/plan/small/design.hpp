// One way to run a Task: its tile, how threads share that, and where it lies in shared memory.
#pragma once

#include "cuda/plan/small/task.hpp"

namespace einfuse::cuda::small {

constexpr int kWarpThreads = 32;

/// A tile's size along each mode.
using Sizes = std::vector<int>;

/// How threads share one mode of a tile. From the fastest digit of a position to the slowest, these count a thread's
/// neighbours, the threads, and a thread's further positions. They may reach beyond the tile.
struct Share {
  int neighbours = 1;
  int threads = 1;
  int further = 1;

  [[nodiscard]] int own() const { return neighbours * further; }
  [[nodiscard]] int reach() const { return own() * threads; }
};

/// So many steps along a mode, each of `unit` positions.
struct Digit {
  int mode = 0;
  int size = 1;
  int unit = 1;

  bool operator==(const Digit&) const = default;
};

/// Modes that lie as one in some tensors and in shared memory. All but the last are whole in a tile.
struct Run {
  std::vector<int> modes;
  int length = 1;
};

/// An array's part of a tile in shared memory. It has the order that the array has in global memory.
struct Staged {
  std::vector<int> strides;  ///< In elements.
  int elements = 1;
  int vector = 1;     ///< The elements that move to or from global memory at once.
  int width = 1;      ///< Those that a thread reads or writes at once as it multiplies.
  double passes = 0;  ///< The clocks of shared memory that a warp takes for one such access.
};

struct Design {
  Sizes sizes;
  std::vector<Share> shares;   ///< For each mode. A summed one has only neighbours, which are a slice's depth.
  std::vector<Digit> lanes{};  ///< Of a thread's number, the fastest first.
  PerRole<Staged> staged{};
  int stages = 1;

  [[nodiscard]] int size_in(const std::vector<int>& modes) const;
  [[nodiscard]] int own_in(const std::vector<int>& modes) const;
  /// The threads that multiply, and all of a block's.
  [[nodiscard]] int workers() const;
  [[nodiscard]] int threads() const;
};

/// What tiles to try.
struct TileRequest {
  int run_bytes = 0;    ///< The least that is wanted of each large array.
  int sums = 0;         ///< About how many a tile holds.
  int stage_bytes = 0;  ///< The summed modes are cut if they do not fit twice this.
};
Sizes tile_for(const Task& task, const TileRequest& request);

/// Gives each thread `own` positions of these modes. False if they do not divide so.
bool share_out(const Task& task, Role role, const std::vector<int>& modes, int own, Design& design);

/// Sets the slice's depth, and dense strides. False if an operand cannot be copied.
bool lay_out(const Task& task, Design& design);
/// Chooses the order of the lanes, and pads the strides, for the fewest conflicts between banks.
void avoid_conflicts(const Task& task, Design& design);

std::vector<Run> runs_of(const Task& task, const Design& design, Role role);
/// How many elements of a tensor, up to `most`, are always one aligned access along the first run.
int width_along(const Task& task, const std::vector<Run>& runs, const Tensor& tensor, int most);

/// An operand's bytes in a stage, and all that the block needs.
int stage_bytes_of(const Task& task, const Design& design, Role role);
int shared_bytes_of(const Task& task, const Design& design);
/// The tiles along these modes.
std::int64_t tiles_in(const Task& task, const Sizes& sizes, ModeSet modes);

}  // namespace einfuse::cuda::small
