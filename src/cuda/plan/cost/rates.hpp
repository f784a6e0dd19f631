// The numbers of the cost model that are fitted to timings.
#pragma once

#include "cuda/types/gpu.hpp"

namespace einfuse::cuda {

/// Clocks are those of the GPU's peak frequency, and rates are for one multiprocessor. So the rates of one card carry
/// over to another by its description.
struct Rates {
  double start_clocks;
  double crowded_start_clocks;
  double late_start_clocks;
  double cluster_start_clocks;
  double first_miss_clocks;
  double clock_share;
  double wgmma_clocks;
  double wgmma_operand_clocks;
  double lone_wait_share;
  double throttling;
  double throttled_operations;
  double l2_kilobyte_clocks;
  double step_clocks;
  double copy_clocks;
  double request_clocks;
  double line_clocks;
  double filled_line_clocks;
  double straddle_requests;
  double split_sector_requests;
  double l2_bytes_per_clock;
  double straddle_l2_weight;
  double merged_share;
  double late_reader_weight;
  double hot_request_clocks;
  double latency_clocks;
  double busy_latency_clocks;
  double miss_clocks;
  double gather_port_factor;
  double gather_instruction_clocks;
  double gather_wait_clocks;
  double mma_efficiency;
  double mma_copy_share;
  double barrier_clocks;
  double lone_warp_factor;
  double tile_clocks;
  double element_instructions;
  double lone_issue_clocks;
  double shared_issue_clocks;
  double single_write_instructions;
  double thread_store_instructions;
  double looped_instructions;
  double chunk_clocks;
  double tma_chunk_clocks;
  double input_load_clocks;
  double exchange_clocks;
  double lockstep_clocks;
  double store_bytes_per_clock;
  double store_request_bytes;
  double hidden_epilogue_share;
  double last_epilogue_share;
  double cluster_sum_bytes_per_clock;
  double straggler_share;
  double stream_clocks;
  double segment_bytes_per_clock;
  double hidden_stream_share;
  double thin_wave_gain;
  double memory_share;
  double read_run_bytes;
  double write_run_bytes;
  double write_weight;
  double reread_weight;
  double pass_clocks;
  double pass_slowdown;
  double cached_speedup;
  double transposing_slowdown;
  double instructions_per_clock;
  double addend_clocks;
  double sweep_clocks;
  double row_element_clocks;
};

/// Those that were fitted on cards of the GPU's compute capability, or else on Hopper.
const Rates& rates_of(const Gpu& gpu);

}  // namespace einfuse::cuda
