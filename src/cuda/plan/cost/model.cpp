#include "cuda/plan/cost/model.hpp"

#include <algorithm>
#include <cmath>

namespace einfuse::cuda {
namespace {

constexpr double kCacheLineBytes = 128;
constexpr double kInstructionsPerClock = 128;

/// A little more than the largest: limits that lie close together all count.
template <class... Limits>
double slowest(Limits... limits) {
  const auto eighth = [](double x) { return x * x * x * x * x * x * x * x; };
  return std::sqrt(std::sqrt(std::sqrt((eighth(limits) + ...))));
}

/// Limits that overlap less well.
template <class... Limits>
double overlapped(Limits... limits) {
  return std::sqrt(std::sqrt(((limits * limits * limits * limits) + ...)));
}

/// Rises from 0 to 1 as the amount passes `half`.
double past(double amount, double half) { return amount / (amount + half); }

double memory_clocks(double bytes, const Gpu& gpu, const Rates& rates) {
  return bytes * gpu.clock_hertz / (rates.memory_share * gpu.memory_bytes_per_second);
}

/// The share of so many bytes that L2 no longer holds when they are next wanted.
double uncached_share(double bytes, const Gpu& gpu, const Rates& rates) {
  return past(bytes, rates.cached_share * static_cast<double>(gpu.l2_bytes));
}

double start_clocks(double operand_bytes, const Gpu& gpu, const Rates& rates) {
  return rates.start_clocks + rates.first_miss_clocks * uncached_share(operand_bytes, gpu, rates);
}

/// A wgmma takes as long as its arithmetic, or as its reads of both operands from shared memory.
double multiply_clocks(const StepWork& step, double operations, const Rates& rates) {
  if (step.wgmmas == 0) return step.clocks / rates.mma_share;
  return step.wgmmas * std::max(step.columns / 2 + rates.wgmma_clocks, rates.wgmma_operand_clocks + step.columns / 4) *
         (1 + rates.throttling * past(operations, rates.throttled_operations));
}

class ProductClocks {
 public:
  ProductClocks(const ProductWork& work, const Gpu& gpu, const Rates& rates)
      : work_(work), gpu_(gpu), rates_(rates), has_producer_(work.step.wgmmas > 0) {
    for (const OperandWork& operand : work_.operands) add_loads(operand);
  }

  /// The first tile's product, the later tiles at the pace of the slowest unit, and the last tile's epilogue.
  [[nodiscard]] double total() const {
    const double tensor = tensor_step();
    const double product = work_.tile_steps * step(tensor, work_.teams) + rates_.tile_clocks;
    const double lone_product = has_producer_ ? product : work_.tile_steps * step(tensor, 1) + rates_.tile_clocks;
    const double stores = store_clocks();
    const double arithmetic = epilogue_clocks();
    const double epilogue = slowest(arithmetic, rates_.stalling_store_share * stores);

    // Teams hide each other's epilogues. TMA both loads and stores.
    const double hidden = has_producer_ ? rates_.hidden_epilogue_share : 1 / work_.teams;
    const double pace = slowest(std::max(product + hidden * epilogue, (lone_product + epilogue) / work_.teams),
                                stores + work_.tile_steps * engine_clocks_);
    const double later_tiles = work_.tiles == 1 ? 0 : work_.tiles - 1 - rates_.thin_wave_gain * (1 - work_.last_wave);
    const double running = tensor + product + later_tiles * pace;
    const double last = (work_.warpgroups == 1 ? rates_.last_lone_share : rates_.last_epilogue_share) * arithmetic +
                        rates_.last_store_share * stores;
    return launch_clocks() + overlapped(running, memory_clocks(memory_bytes(), gpu_, rates_)) +
           last / std::min(work_.cluster_depth, work_.epilogue.chunks) + split_sum_clocks();
  }

 private:
  [[nodiscard]] double operand_bytes() const { return work_.operands[0].bytes + work_.operands[1].bytes; }

  [[nodiscard]] double launch_clocks() const {
    const double early = work_.crowds_next ? rates_.crowded_start_clocks : 0;
    return start_clocks(operand_bytes(), gpu_, rates_) + (work_.starts_early ? early : rates_.late_start_clocks) +
           (work_.cluster_blocks > 1 ? rates_.cluster_start_clocks : 0);
  }

  void add_loads(const OperandWork& operand) {
    constexpr double kMostLateReaders = 6;
    constexpr double kSliceBytes = 160;
    const Transfer& box = operand.step;
    const double requests = box.lines + box.straddles + box.split_lines;
    issue_clocks_ += rates_.copy_clocks * box.copies + (operand.sharers > 1 ? rates_.multicast_clocks : 0);
    engine_clocks_ +=
        (rates_.request_clocks * requests + rates_.filled_line_clocks * box.filled_lines) / operand.sharers + box.lines;
    gather_clocks_ += operand.gather_clocks;

    // The readers of one box queue at the few slices of L2 that hold it.
    const double slices =
        std::min(rates_.slices * operand.sharers * operand.readers / work_.blocks, box.bytes / kSliceBytes);
    if (requests > 0) queue_clocks_ += rates_.slice_request_clocks * requests * operand.readers / slices;

    // Near blocks' requests merge on their way to L2, but an early start scatters the blocks that no cluster holds.
    const bool are_alone = work_.cluster_blocks == 1;
    const bool are_scattered = are_alone && work_.starts_early && work_.tiles > 1;
    const double merged = are_scattered ? 0 : rates_.merged_share * (operand.near_readers - 1);
    const double late = std::clamp(operand.readers / (are_alone ? operand.near_readers : 1) - 1, 0.0, kMostLateReaders);
    l2_bytes_ += (box.bytes + rates_.straddle_weight * kCacheLineBytes * box.straddles) *
                 (1 + rates_.late_reader_weight * late / operand.readers) * work_.busy_share /
                 (operand.sharers * (1 + merged));
    read_bytes_ += operand.bytes * (1 + rates_.late_reader_memory_weight * late);
  }

  [[nodiscard]] double tensor_step() const {
    const double clocks = multiply_clocks(work_.step, work_.operations, rates_);
    if (!has_producer_) {
      return overlapped(clocks, work_.fragment_bytes / rates_.fragment_bytes_per_clock) +
             rates_.mma_gather_share * gather_clocks_;
    }
    const double waiting = work_.warpgroups == 1 ? rates_.lone_waiting_share : rates_.waiting_share;
    return clocks * (1 + (work_.waits_each_step ? waiting : 0)) *
           (1 + (gather_clocks_ > 0 ? rates_.gather_slowdown : 0));
  }

  /// Where `blocks` blocks share the multiprocessor, each with a ring of its own.
  [[nodiscard]] double step(double tensor, double blocks) const {
    const double load = overlapped(engine_clocks_, (has_producer_ ? rates_.gather_factor : 1) * gather_clocks_,
                                   l2_bytes_ / rates_.l2_bytes_per_clock, queue_clocks_);
    const double all_l2_bytes = work_.tiles * work_.tile_steps * gpu_.multiprocessors * l2_bytes_;
    const double missed = std::min(1.0, read_bytes_ / (all_l2_bytes + 1));
    const double fetch = rates_.latency_clocks * (1 + work_.busy_share + missed) + load;
    // A stage is out of the ring while it is fetched, and while it is multiplied.
    if (has_producer_)
      return slowest(tensor, load, rates_.step_clocks + issue_clocks_, (fetch + tensor) / work_.stages);
    return overlapped(tensor, load, fetch / ((work_.stages - 1) * blocks));
  }

  [[nodiscard]] double store_clocks() const {
    const EpilogueWork& work = work_.epilogue;
    const double requests = work.stores.lines + work.stores.straddles + work.stores.split_lines;
    const double lines = work.stores.bytes / kCacheLineBytes + work.input_bytes * work.elements * work_.warpgroups;
    return (rates_.store_request_clocks * requests + rates_.store_line_clocks * lines) /
           (1 + rates_.busy_store_share * (1 - work_.busy_share));
  }

  [[nodiscard]] double epilogue_clocks() const {
    const EpilogueWork& work = work_.epilogue;
    const double instructions = work.instructions * (1 + (work.masks_rows ? rates_.masking_share : 0)) +
                                rates_.thread_store_instructions * work.thread_stores;
    const double chunk = (work.stores_by_tma ? rates_.tma_chunk_clocks : 0) +
                         (work.skips_chunks ? rates_.branch_clocks : 0) +
                         rates_.input_load_clocks * work.input_loads * (work.loads_ahead ? 1 : 2);
    return rates_.issue_clocks * work.elements * instructions + work.chunks * chunk +
           rates_.exchange_clocks * work.exchanged_parts;
  }

  [[nodiscard]] double split_sum_clocks() const {
    if (work_.cluster_depth > 1) return rates_.cluster_sum_clocks + work_.inbox_bytes / rates_.inbox_bytes_per_clock;
    if (work_.segments == 1) return 0;
    const double clocks_per_byte =
        work_.segments / rates_.segment_bytes_per_clock + work_.segment_share / rates_.busy_segment_bytes_per_clock;
    return (rates_.stream_clocks + work_.segment_bytes * clocks_per_byte) *
           (work_.teams > 1 && work_.streams_a_wave ? rates_.exposed_stream_share : 1);
  }

  [[nodiscard]] double memory_bytes() const {
    return read_bytes_ + work_.input_bytes +
           (work_.output_bytes + rates_.write_run_bytes * work_.output_runs) *
               uncached_share(work_.output_bytes + operand_bytes(), gpu_, rates_);
  }

  const ProductWork& work_;
  const Gpu& gpu_;
  const Rates& rates_;
  bool has_producer_;

  // Of one step.
  double issue_clocks_ = 0;
  double engine_clocks_ = 0;
  double gather_clocks_ = 0;
  double queue_clocks_ = 0;
  double l2_bytes_ = 0;  ///< For each multiprocessor, the idle ones too.

  double read_bytes_ = 0;  ///< Of the operands, from memory.
};

}  // namespace

double Model::seconds(const ProductWork& work) const {
  return ProductClocks(work, gpu_, rates_).total() / gpu_.clock_hertz;
}

double Model::seconds(const PassWork& work) const {
  constexpr double kLongestRow = 65536;  // Longer ones are split among blocks.
  const double memory = memory_clocks(work.bytes * uncached_share(work.bytes, gpu_, rates_), gpu_, rates_) *
                        (work.transposes ? rates_.transposing_slowdown : rates_.pass_slowdown) *
                        (1 + rates_.sweep_slowdown * work.sweeps);
  const double issue =
      (work.instructions + rates_.load_instructions * work.loads) / (kInstructionsPerClock * gpu_.multiprocessors);
  const double waits =
      work.sweeps * (rates_.sweep_clocks + rates_.row_element_clocks * std::min(work.row_length, kLongestRow));
  return (rates_.pass_clocks + waits + overlapped(memory, issue)) / gpu_.clock_hertz;
}

double Model::seconds(const std::vector<Work>& work) const {
  double sum = 0;
  for (const Work& each : work) sum += std::visit([&](const auto& kind) { return seconds(kind); }, each);
  return sum;
}

double Model::least_seconds(double operations, double operand_bytes, const StepWork& step, double steps,
                            double tiles) const {
  const double tensor = multiply_clocks(step, operations, rates_);
  const double running =
      steps * std::max(tensor, step.wgmmas > 0 ? rates_.step_clocks : 0) + tiles * rates_.tile_clocks;
  return (start_clocks(operand_bytes, gpu_, rates_) + std::max(running, memory_clocks(operand_bytes, gpu_, rates_))) /
         gpu_.clock_hertz;
}

}  // namespace einfuse::cuda
