// What the steps of a plan ask of the hardware. These are counts, not times: src/cuda/plan/cost prices them.
#pragma once

#include <array>
#include <cstdint>
#include <variant>

namespace einfuse::cuda {

inline double real(std::int64_t count) { return static_cast<double>(count); }

/// A box that moves between a block and L2. TMA works a line at a time, with a request for each cache line it touches.
struct Transfer {
  double bytes = 0;
  double lines = 0;         ///< Those that lie within the tensor.
  double straddles = 0;     ///< The further cache lines that they touch.
  double split_lines = 0;   ///< Those of them that start within a sector.
  double filled_lines = 0;  ///< Those beyond the tensor, which TMA fills with zeros.
  double copies = 0;        ///< TMA instructions.
};

struct OperandWork {
  Transfer step;               ///< Of one block.
  double gather_clocks = 0;    ///< Where threads copy it, those of their path through L1 into shared memory.
  bool gathers_lines = false;  ///< Eight neighbouring threads copy a whole line of memory, so they hardly delay wgmma.
  double runs = 0;  ///< Where threads copy it, the short stretches of memory in which they meet the whole operand.
  bool waits_for_loads = false;  ///< Its copies pass through registers.
  double sharers = 1;            ///< The blocks that one multicast serves.
  double readers = 1;            ///< The clusters that read the same box at the same time.
  double near_readers = 1;       ///< Those of them that lie side by side, if the blocks start in order.
  double bytes = 0;              ///< Of the whole operand.
};

/// One warpgroup's share of a tile.
struct EpilogueWork {
  double elements = 0;       ///< Of each thread.
  double instructions = 0;   ///< Of arithmetic, for each element.
  double thread_stores = 0;  ///< For each element, where TMA does not store it.
  double chunks = 0;
  double input_loads = 0;      ///< For each chunk.
  double input_bytes = 0;      ///< For each element.
  double exchanged_parts = 0;  ///< The parts of a row that share their statistics.
  bool loads_ahead = false;
  bool skips_chunks = false;  ///< A branch stands before each chunk, so that none overlaps the next.
  bool stores_by_tma = false;
  Transfer stores;  ///< Of the whole tile.
};

/// The arithmetic of one step of a tile.
struct StepWork {
  double clocks = 0;   ///< At the data sheet's rate.
  double wgmmas = 0;   ///< 0 in a kernel whose warps copy and multiply in turn.
  double rows = 0;     ///< Of the tile.
  double columns = 0;  ///< Of the tile, and so of each wgmma.
};

struct ProductWork {
  double operations = 0;  ///< Multiply-adds, weighted by the bytes of an operand's element.

  double blocks = 0;
  double cluster_blocks = 1;
  double tiles = 0;         ///< That the busiest multiprocessor finishes.
  double tile_steps = 0;    ///< Its steps for each of them.
  double busy_share = 0;    ///< Of the multiprocessors, over all waves.
  double uneven_tiles = 0;  ///< The further tiles that it could get, where it holds several blocks.
  double teams = 1;         ///< The teams or blocks that take turns on one multiprocessor.
  double warpgroups = 1;    ///< In a team.
  bool starts_early = true;
  bool crowds_next = false;  ///< The next kernel finds no room to start early.

  StepWork step;
  bool waits_each_step = false;  ///< For the tensor cores.
  double fragment_bytes = 0;     ///< What a step's warps read from shared memory into registers.
  double stages = 0;
  std::array<OperandWork, 2> operands;

  double cluster_depth = 1;
  double inbox_bytes = 0;     ///< The sums that a block receives from its cluster.
  double segments = 1;        ///< Of a tile under stream-K.
  double streamed_bytes = 0;  ///< What all blocks load for their segments.
  double segment_bytes = 0;
  double segment_share = 0;  ///< Of the blocks, those that store a segment and those that read one.
  bool streams_a_wave = false;

  EpilogueWork epilogue;
  double input_bytes = 0;
  double output_bytes = 0;
  double output_runs = 0;  ///< The separate stretches of memory in which they lie.
};

/// A problem that the memory-source kernels run.
struct PassWork {
  double bytes = 0;
  double runs = 0;          ///< The separate stretches of memory in which they lie, if it reduces nothing.
  double loads = 0;         ///< Each as wide as its alignment allows.
  double instructions = 0;  ///< Of all threads.
  double sweeps = 0;        ///< The reductions along a row, each of which the next sweep waits for.
  double row_length = 0;
  bool transposes = false;
};

/// The small-product kernel.
struct SmallWork {
  double tiles = 0;
  double steps = 0;     ///< Of each tile.
  double warps = 0;     ///< Those of a block that multiply.
  double resident = 0;  ///< The blocks that a multiprocessor holds.

  // For one tile.
  double instructions = 0;     ///< Of whole warps.
  double multiply_clocks = 0;  ///< At the data sheet's rate.
  double shared_clocks = 0;    ///< Of shared memory and L1, which are one unit.
  double l2_bytes = 0;

  double bytes = 0;  ///< Of all arrays.
  double runs = 0;   ///< The short stretches of memory in which tiles meet them.
};

using Work = std::variant<ProductWork, PassWork, SmallWork>;

}  // namespace einfuse::cuda
