// What the steps of a plan ask of the hardware. These are counts, not times: src/cuda/plan/cost prices them.
#pragma once

#include <array>
#include <variant>

namespace einfuse::cuda {

/// A box that moves between a block and L2. TMA works a line at a time, with a request for each cache line it touches.
struct Transfer {
  double bytes = 0;
  double lines = 0;         ///< Those that lie within the tensor.
  double straddles = 0;     ///< The further cache lines that they touch.
  double split_lines = 0;   ///< Those of them that start within a sector.
  double filled_lines = 0;  ///< Those beyond the tensor, which TMA fills with zeros.
  double copies = 0;        ///< TMA instructions.
};

/// What threads do to gather a stage.
struct GatherWork {
  double port_clocks = 0;   ///< Of the multiprocessor's path through L1 into shared memory.
  double instructions = 0;  ///< Of each thread.
  bool waits = false;       ///< The threads wait for their loads.
};

/// Bytes that cross the memory bus, and the separate runs in which they lie.
struct Traffic {
  double bytes = 0;
  double runs = 0;
};

struct OperandWork {
  Transfer step;  ///< Of one block.
  GatherWork gather;
  double sharers = 1;       ///< The blocks that one multicast serves.
  double readers = 1;       ///< The clusters that read the same box at the same time.
  double near_readers = 1;  ///< Those of them that lie side by side, if the blocks start in order.
  Traffic memory;           ///< Of the whole operand.
  bool mn_major = false;
};

/// One warpgroup's share of a tile.
struct EpilogueWork {
  double elements = 0;       ///< Of each thread.
  double instructions = 0;   ///< Of arithmetic, for each element.
  double single_writes = 0;  ///< The outputs whose elements are staged one by one.
  double thread_stores = 0;  ///< For each element, where TMA does not store it.
  double chunks = 0;
  double input_loads = 0;      ///< For each chunk.
  double input_bytes = 0;      ///< For each element.
  double exchanged_parts = 0;  ///< The parts of a row that share their statistics.
  bool loads_ahead = false;
  bool loops = false;
  bool stores_by_tma = false;
  Transfer stores;  ///< Of the whole tile.
};

struct ProductWork {
  double operations = 0;  ///< Multiply-adds, weighted by the bytes of an operand's element.

  double blocks = 0;
  double cluster_blocks = 1;
  double tiles = 0;       ///< That the busiest multiprocessor finishes.
  double tile_steps = 0;  ///< Its steps for each of them.
  double busy_share = 0;  ///< Of the multiprocessors, over all waves.
  double last_wave = 1;   ///< The share of the last wave that is not empty.
  double teams = 1;       ///< The teams or blocks that take turns on one multiprocessor.
  double warpgroups = 1;  ///< In a team.
  bool starts_early = true;
  bool crowds_next = false;  ///< The next kernel finds no room to start early.

  bool has_producer = true;
  bool waits_each_step = false;  ///< For the tensor cores.
  double instructions = 0;       ///< With a producer, a step's wgmma.
  double columns = 0;            ///< Of one of them.
  double multiply_clocks = 0;    ///< A step's, at the data sheet's rate.
  double fragment_bytes = 0;     ///< What a step's warps read from shared memory into registers.
  double stages = 0;
  std::array<OperandWork, 2> operands;

  double cluster_depth = 1;
  double inbox_bytes = 0;  ///< The sums that a block receives from its cluster.
  double segments = 1;     ///< Of a tile under stream-K.
  double segment_bytes = 0;

  EpilogueWork epilogue;
  Traffic inputs;
  Traffic outputs;
};

/// A problem that the memory-source kernels run.
struct PassWork {
  double read_bytes = 0;
  double written_bytes = 0;
  double instructions = 0;  ///< Of all threads.
  double sweeps = 1;        ///< Over a row, each of which waits for the one before it.
  double row_length = 0;
  double addends = 0;  ///< Of a sum across rows, such as that of a split product.
  bool transposes = false;
};

using Work = std::variant<ProductWork, PassWork>;

}  // namespace einfuse::cuda
