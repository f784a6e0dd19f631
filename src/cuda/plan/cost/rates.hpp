// The numbers of the cost model that are fitted to timings.
#pragma once

#include "cuda/types/gpu.hpp"

namespace einfuse::cuda {

/// Clocks are those of the GPU's peak frequency, and rates are for one multiprocessor. So the rates of one card carry
/// over to another by its description.
struct Rates {
  // A launch.
  double start_clocks;          ///< From the end of one kernel to the first step of the next, if that starts early.
  double crowded_start_clocks;  ///< More where the kernel leaves the next no multiprocessor to start on.
  double late_start_clocks;     ///< More where it does not start early.
  double cluster_start_clocks;
  double first_miss_clocks;  ///< More where the operands are far too large to stay in L2 between calls.
  double cached_share;       ///< The share of L2 that holds half of what a call reads or writes until the next call.

  // Arithmetic.
  double wgmma_clocks;              ///< What a wgmma takes beyond its arithmetic.
  double wgmma_operand_clocks;      ///< What it takes to read A from shared memory.
  double waiting_share;             ///< What a step takes more where two warpgroups wait for each of their steps,
  double lone_waiting_share;        ///< and where one does.
  double throttling;                ///< What the power limit adds to a long product.
  double throttled_operations;      ///< The length at which it adds half of that.
  double mma_share;                 ///< Of the data sheet's rate, what the kernels without wgmma reach.
  double fragment_bytes_per_clock;  ///< From shared memory into their registers.
  double mma_gather_share;          ///< How much of their gathering holds up their arithmetic.
  double gather_slowdown;           ///< What a gathering producer adds to wgmma's time.

  // Loads.
  double step_clocks;         ///< A producer's instructions for a step,
  double copy_clocks;         ///< for each copy,
  double multicast_clocks;    ///< and for each operand that it multicasts.
  double request_clocks;      ///< TMA's time for a request to L2,
  double filled_line_clocks;  ///< and for a line out of range.
  double gather_factor;       ///< A producer's gather against the rate of its path.
  double l2_bytes_per_clock;  ///< With every multiprocessor loading.
  double straddle_weight;     ///< What the second cache line of a line weighs in L2.
  double merged_share;        ///< Of a near block's requests, those that merge with a block's own.
  double late_reader_weight;  ///< A request for a line that is still on its way from memory weighs so much more in L2,
  double late_reader_memory_weight;  ///< and so much in memory.
  double slices;                     ///< The slices of L2, at which the readers of one line queue,
  double slice_request_clocks;       ///< and their time for a request.
  double latency_clocks;             ///< Of an idle L2. Load doubles it, and so does a miss.

  // The epilogue.
  double tile_clocks;    ///< From one tile to the next.
  double issue_clocks;   ///< For an instruction of a warpgroup's.
  double masking_share;  ///< What masks add to a reduction.
  double thread_store_instructions;
  double tma_chunk_clocks;
  double branch_clocks;  ///< For a chunk that cannot overlap the one before it.
  double input_load_clocks;
  double exchange_clocks;        ///< For each part of a row.
  double store_request_clocks;   ///< With every multiprocessor storing,
  double store_line_clocks;      ///< and for each 128 bytes.
  double busy_store_share;       ///< The share of those that the other multiprocessors cause.
  double stalling_store_share;   ///< The share of a tile's stores that its epilogue must wait for.
  double hidden_epilogue_share;  ///< What an epilogue takes from the other team's product.
  double last_epilogue_share;    ///< What the next kernel cannot hide of the last epilogue,
  double last_lone_share;        ///< the same where one warpgroup has the tile,
  double last_store_share;       ///< and of its stores.
  double thin_wave_gain;         ///< What a last wave saves, of the share of it that is empty.

  // Sums of a split K.
  double cluster_sum_clocks;
  double inbox_bytes_per_clock;
  double stream_clocks;
  double segment_bytes_per_clock;       ///< For the block that adds them,
  double busy_segment_bytes_per_clock;  ///< and with all blocks storing and reading theirs.
  double exposed_stream_share;          ///< What the other team cannot hide of that, given whole tiles to work on.

  // Memory.
  double memory_share;     ///< Of the data sheet's bandwidth.
  double write_run_bytes;  ///< What a run of results weighs beyond its own bytes.

  // The memory-source kernels.
  double pass_clocks;
  double pass_slowdown;  ///< Against memory at that rate.
  double transposing_slowdown;
  double sweep_slowdown;      ///< More for each further sweep over a row.
  double sweep_clocks;        ///< The wait for one,
  double row_element_clocks;  ///< and for each of its row's elements.
  double load_instructions;
};

/// Those that were fitted on cards of the GPU's compute capability, or else on Hopper.
const Rates& rates_of(const Gpu& gpu);

}  // namespace einfuse::cuda
