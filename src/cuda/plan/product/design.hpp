// A product kernel's configuration, and all that follows from it for one arrangement.
#pragma once

#include <optional>

#include "cuda/plan/context.hpp"
#include "cuda/plan/product/staging.hpp"

namespace einfuse::cuda {

/// The free choices.
struct Config {
  int teams = 1;       ///< Each takes tiles of its own.
  int group_rows = 1;  ///< A team's warpgroups, above one another.
  int group_columns = 1;
  int slabs = 1;     ///< Of 64 rows, in each warpgroup.
  int width = 8;     ///< A warpgroup's columns, for each accumulator.
  int capacity = 0;  ///< In an elastic kernel, the widest that `width` can be. Otherwise 0.
  int depth = 64;    ///< Elements of K in a stage.
  int slice = 0;     ///< Those of them that a warp holds in registers at once, where the family does so.
  Box rows;
  Box columns;
  Box depths;
  int cluster_rows = 1;  ///< Blocks above one another share B.
  int cluster_columns = 1;
  int cluster_depth = 1;  ///< Blocks that share one tile's K range.

  int blocks_per_multiprocessor = 1;
  /// Each block takes one tile, with one team and half a multiprocessor. The next kernel starts in the other half.
  bool leaves_room = false;
  int splits = 1;
  double estimate = 0;  ///< In seconds, where the family knows it before there is a design.

  [[nodiscard]] int team_groups() const { return group_rows * group_columns; }
  [[nodiscard]] int warpgroups() const { return (leaves_room ? 1 : teams) * team_groups(); }
  [[nodiscard]] int tile_rows() const { return group_rows * slabs * kSlabRows; }
  [[nodiscard]] int tile_columns() const { return group_columns * width; }
  [[nodiscard]] bool elastic() const { return capacity > 0; }
  /// Whether the kernel has the code for it. That of a larger elastic tile would never pay.
  [[nodiscard]] bool can_share_depth() const { return elastic() ? slabs * capacity <= 128 : cluster_depth > 1; }
  /// The tile that the kernel is compiled for.
  [[nodiscard]] Config at_capacity() const;
  [[nodiscard]] int cluster() const { return cluster_rows * cluster_columns * cluster_depth; }
  /// As the option "cluster" names it.
  [[nodiscard]] std::string cluster_name() const;
  /// As the option "schedule" names it.
  [[nodiscard]] std::string_view schedule() const {
    return teams > 1 ? "pingpong" : group_columns > 1 ? "sidebyside" : group_rows > 1 ? "cooperative" : "single";
  }
};

/// Each configuration with each value of one choice.
std::vector<Config> varied(const std::vector<Config>& configs, int Config::* choice, const std::vector<int>& values);

inline int accumulators_of(const Arrangement& arrangement) {
  return static_cast<int>(arrangement.product().accumulators.size());
}

/// Whether so many columns waste little of a small N extent, in a product of many modes.
bool fits_small_extents(const Arrangement& arrangement, int width);

/// How an operand reaches shared memory.
struct Reading {
  int line_mode = 0;        ///< The mode that is contiguous there.
  bool transposed = false;  ///< It is an M or N mode.
  int gather = 0;           ///< The elements that a thread copies at once; 0 if TMA copies them.
  int piece = 16;           ///< The bytes that the swizzle keeps together.
};

struct Readings {
  Reading a;
  Reading b;
};

/// One operand's place in a stage. See Panels in device/tile/operand.hpp.
struct OperandStage {
  SharedLayout layout;  ///< Of one accumulator's share.
  int lines = 0;
  int share_offset = 0;  ///< From one accumulator's share to the next.
  int bytes = 0;
  int offset = 0;
  bool resident = false;  ///< Each stage always holds the same box, so it is loaded once.
};

/// Shared memory holds the stages, then each warpgroup's staging buffers, then the inbox for sums, then the rows'
/// mailboxes, then barriers.
struct Design {
  Config config;
  Readings readings;
  OperandStage a;
  OperandStage b;
  Staging staging;
  int stage_bytes = 0;
  int stages = 0;
  int buffers = 2;        ///< Of staging, for each warpgroup.
  int message_bytes = 0;  ///< One block's sums for one chunk, where a cluster shares K.
  int inbox_bytes = 0;
  int exchange_bytes = 0;
  bool loads_ahead = false;
  bool loops_over_chunks = false;  ///< The epilogue's code is one chunk's.
  bool compact = false;            ///< The kernel does with so few registers that it can leave room.

  [[nodiscard]] int staging_offset() const { return stages * stage_bytes; }
  [[nodiscard]] int inbox_offset() const {
    return staging_offset() + config.warpgroups() * buffers * staging.buffer_bytes;
  }
  [[nodiscard]] int exchange_offset() const { return inbox_offset() + inbox_bytes; }
  [[nodiscard]] int barrier_offset() const { return exchange_offset() + exchange_bytes; }
  [[nodiscard]] int shared_bytes() const { return barrier_offset() + 16 * (stages + 1); }
};

/// How many tiles and steps cover the problem, and how many clusters visit them.
struct Grid {
  std::int64_t rows = 1;  ///< In clusters.
  std::int64_t columns = 1;
  std::int64_t batches = 1;  ///< Splits included.
  std::int64_t steps = 1;
  std::int64_t steps_per_split = 1;
  std::int64_t clusters = 1;

  [[nodiscard]] std::int64_t visits() const { return rows * columns * batches; }
};

Grid grid_of(const Arrangement& arrangement, const Config& config, const Gpu& gpu);

/// Enough parts of K to give each multiprocessor work, and none of them empty. The grid is that with no splits.
int splits_of(const Arrangement& arrangement, const Config& config, const Grid& grid, const Context& context);

/// Whether one batch of the operand outlasts all that streams through the cache beside it.
bool stays_in_l2(const Arrangement& arrangement, const Config& config, const Grid& grid, bool is_a, const Gpu& gpu);

/// The rows of clusters that are swept together.
std::int64_t band_of(const Arrangement& arrangement, const Config& config, const Grid& grid, const Gpu& gpu);

/// What a family of kernels has to offer to a design.
struct Resources {
  int shared_bytes = 0;
  int most_stages = 0;
  int spare_registers = 0;  ///< A thread's, less its sums, addresses and loop state.
  int loop_registers = 0;   ///< Those of them that the main loop needs.
  bool tma = false;
  bool stores_matrices = false;
};

/// Lays out the stages and the staging buffers. There is no design if the configuration does not fit.
std::optional<Design> lay_out_design(const Arrangement& arrangement, const Readings& readings, const Config& config,
                                     const Resources& resources, const Context& context);

/// A, or one accumulator's share of B.
Tensor operand_of(const Product& product, bool is_a, int accumulator);

/// Whether each stage's product is added to the sums by the f32 adder. Tensor cores drop low bits as they add.
bool promotes_sums(const Problem& problem);

/// A rough count of the instructions that the epilogue takes for each element.
double epilogue_instructions(const Problem& problem);

}  // namespace einfuse::cuda
