// The numbers of the cost model that are fitted to timings.
#pragma once

#include "cuda/types/gpu.hpp"

namespace einfuse::cuda {

/// Clocks are those of the GPU's peak frequency, and rates are for one multiprocessor. So the rates of one card carry
/// over to another by its description.
struct Rates {
  // A launch.
  double start_clocks;          ///< From the end of one kernel to the first step of the next, if that starts early.
  double crowded_start_clocks;  ///< More where the kernel leaves the next no multiprocessor to start on,
  double cluster_start_clocks;  ///< where it has clusters,
  double first_miss_clocks;     ///< and where the operands are far too large to stay in L2 between calls.
  double cached_share;          ///< Of a call whose arrays take this share of L2, half is still there at the next call.

  // Arithmetic.
  double wgmma_operand_clocks;      ///< What a wgmma takes to read A from shared memory.
  double waiting_clocks;            ///< What a step takes more where the warpgroups wait for each of their steps,
  double lone_waiting_share;        ///< and the share of it on top where one has the tile alone.
  double throttling;                ///< What the power limit adds to a long product.
  double throttled_operations;      ///< The length at which it adds half of that.
  double mma_slowdown;              ///< The kernels without wgmma, against the data sheet's rate.
  double fragment_bytes_per_clock;  ///< From shared memory into their registers.
  double exposed_shared_share;      ///< How much of their traffic through shared memory holds up their arithmetic.
  double barrier_clocks;            ///< For each of their steps, if no other block fills the wait.
  double uneven_tile_share;         ///< How many of `ProductWork::uneven_tiles` their busiest multiprocessor does get.

  // Loads.
  double step_clocks;         ///< A producer's instructions for a step,
  double copy_clocks;         ///< and for each copy.
  double request_clocks;      ///< TMA's time for a request to L2, and a slice's time to serve it.
  double filled_line_clocks;  ///< TMA's time for a line out of range.
  double gather_slowdown;     ///< By this factor a gathering producer and wgmma slow each other.
  double gather_wait_share;   ///< The share of the latency that a gather through registers cannot hide.
  double l2_bytes_per_clock;  ///< With every multiprocessor loading.
  double straddle_bytes;      ///< What a line's second cache line weighs there.
  double merged_share;        ///< Of a near block's requests, those that merge with a block's own.
  double late_reader_weight;  ///< A request for a line that is still on its way from memory weighs so much more.
  double most_late_readers;   ///< Later ones find the line in L2.
  double latency_clocks;      ///< Of an idle L2. Load doubles it, and so does a miss.

  // The epilogue.
  double tile_clocks;                ///< From one tile to the next.
  double issue_clocks;               ///< For an instruction of a warpgroup's.
  double thread_store_instructions;  ///< For a store that TMA does not make.
  double tma_chunk_clocks;           ///< For a chunk that TMA stores,
  double branch_clocks;              ///< and for one that cannot overlap the chunk before it.
  double input_load_clocks;          ///< For a load of an input.
  double exchange_clocks;            ///< For each part of a row.
  double exchanging_share;           ///< What the other team cannot hide of an epilogue that waits for other blocks.
  double store_clocks;               ///< For each request and each 128 bytes, with every multiprocessor storing.
  double idle_store_gain;            ///< How much faster they are where no other stores.
  double exposed_store_share;        ///< The share of a tile's stores that its epilogue must wait for.
  double last_lone_share;  ///< What the next kernel cannot hide of the last epilogue, if one warpgroup has it.

  // Sums of a split K.
  double stream_clocks;             ///< For handing over a segment under stream-K.
  double sum_bytes_per_clock;       ///< For the block that adds partial sums,
  double busy_sum_bytes_per_clock;  ///< and with all blocks storing and reading theirs.
  double exposed_stream_share;      ///< The share of those times that is left where another team has tiles to work on.
  double streamed_miss_share;       ///< Of the loads for segments, those that miss L2 if the operands are large.

  // Memory.
  double memory_share;    ///< Of the data sheet's bandwidth.
  double run_bytes;       ///< What a separate stretch of memory weighs beyond its own bytes.
  double read_run_bytes;  ///< The same for a stretch that a gather reads.

  // The memory-source kernels.
  double pass_clocks;           ///< For a launch.
  double transposing_slowdown;  ///< Against memory at that rate.
  double sweep_slowdown;        ///< More for each further sweep over a row.
  double row_element_clocks;    ///< The wait for a sweep, for each of its row's elements.
  double load_instructions;     ///< What a load weighs in instructions.
};

/// Those that were fitted on cards of the GPU's compute capability, or else on Hopper.
const Rates& rates_of(const Gpu& gpu);

}  // namespace einfuse::cuda
