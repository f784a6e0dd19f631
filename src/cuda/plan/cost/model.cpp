#include "cuda/plan/cost/model.hpp"

#include <algorithm>
#include <cmath>

namespace einfuse::cuda {
namespace {

constexpr double kCacheLineBytes = 128;
constexpr double kInstructionsPerClock = 128;
constexpr double kSharedBytesPerClock = 128;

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

/// A small tile moves more through shared memory for its arithmetic, and so draws more power. That slows the clock
/// only under sustained load, which the short turns of the fit's timings never reach; so this is set by hand.
double sustained_throttling(const StepWork& step) {
  constexpr double kShareOfExcess = 0.24;
  constexpr double kMost = 0.06;
  // For each sum: TMA writes both operands once, wgmma reads A once, and it reads B once for every 64 rows.
  const auto traffic = [](double rows, double columns) { return 1 / rows + 2 / columns + 1.0 / 64; };
  return std::clamp(kShareOfExcess * (traffic(step.rows, step.columns) / traffic(128, 256) - 1), 0.0, kMost);
}

/// A wgmma takes as long as its arithmetic, or as its reads of both operands from shared memory.
double multiply_clocks(const StepWork& step, double operations, const Rates& rates) {
  if (step.wgmmas == 0) return step.clocks * rates.mma_slowdown;
  const double throttling = rates.throttling + sustained_throttling(step);
  return std::max(step.clocks, step.wgmmas * (rates.wgmma_operand_clocks + step.columns / 4)) *
         (1 + throttling * past(operations, rates.throttled_operations));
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
    const double product = tile_product(tensor, work_.teams);
    const double lone_product = has_producer_ ? product : tile_product(tensor, 1);
    const double stores = store_clocks();
    const double exposed_stores = rates_.exposed_store_share * stores;
    const double arithmetic = epilogue_clocks() + input_wait_clocks();
    const double epilogue = slowest(arithmetic, exposed_stores);

    // Teams hide each other's epilogues. TMA both loads and stores.
    const double pace =
        slowest(std::max(product + unhidden_share() * epilogue, (lone_product + epilogue) / work_.teams),
                stores + work_.tile_steps * engine_clocks_);
    const double later_tiles = work_.tiles - 1 + rates_.uneven_tile_share * work_.uneven_tiles;
    const double last = (work_.warpgroups == 1 ? rates_.last_lone_share : 1) * arithmetic + exposed_stores;
    return launch_clocks() +
           overlapped(tensor + product + later_tiles * pace, memory_clocks(memory_bytes(), gpu_, rates_)) +
           last / std::min(work_.cluster_depth, work_.epilogue.chunks) + split_sum_clocks();
  }

 private:
  [[nodiscard]] double operand_bytes() const { return work_.operands[0].bytes + work_.operands[1].bytes; }

  [[nodiscard]] double unhidden_share() const {
    if (!has_producer_) return 1 / work_.teams;
    return work_.epilogue.exchanged_parts > 0 ? rates_.exchanging_share : 0;
  }

  /// A kernel that starts late overlaps nothing of the one before it, and so pays for its start twice.
  [[nodiscard]] double launch_clocks() const {
    const double early = work_.crowds_next ? rates_.crowded_start_clocks : 0;
    return start_clocks(operand_bytes(), gpu_, rates_) + (work_.starts_early ? early : rates_.start_clocks) +
           (work_.cluster_blocks > 1 ? rates_.cluster_start_clocks : 0);
  }

  void add_loads(const OperandWork& operand) {
    const Transfer& box = operand.step;
    const double requests = box.lines + box.straddles + box.split_lines;
    // A multicast takes as long to issue as one more copy.
    issue_clocks_ += rates_.copy_clocks * (box.copies + (operand.sharers > 1 ? 1 : 0));
    engine_clocks_ +=
        (rates_.request_clocks * requests + rates_.filled_line_clocks * box.filled_lines) / operand.sharers + box.lines;
    gather_clocks_ += operand.gather_clocks;
    if (operand.gather_clocks > 0 && !operand.gathers_lines) tensor_slowdown_ = rates_.gather_slowdown;
    waits_ += operand.waits_for_loads ? 1 : 0;

    // The readers of one box queue at the few slices of L2 that hold it. There is one for every two multiprocessors.
    const double slices = std::min(gpu_.multiprocessors * operand.sharers * operand.readers / (2 * work_.blocks),
                                   box.bytes / kCacheLineBytes);
    if (requests > 0) queue_clocks_ += rates_.request_clocks * requests * operand.readers / slices;

    // Near blocks' requests merge on their way to L2, but an early start scatters the blocks that no cluster holds.
    const bool are_alone = work_.cluster_blocks == 1;
    const bool are_scattered = are_alone && work_.starts_early && work_.tiles > 1;
    const double merged = are_scattered ? 0 : rates_.merged_share * (operand.near_readers - 1);
    const double late =
        std::clamp(operand.readers / (are_alone ? operand.near_readers : 1) - 1, 0.0, rates_.most_late_readers);
    l2_bytes_ += (box.bytes + rates_.straddle_bytes * box.straddles) *
                 (1 + rates_.late_reader_weight * late / operand.readers) * work_.busy_share /
                 (operand.sharers * (1 + merged));
  }

  [[nodiscard]] double tensor_step() const {
    const double clocks = multiply_clocks(work_.step, work_.operations, rates_);
    if (!has_producer_) {
      return overlapped(clocks, work_.fragment_bytes / rates_.fragment_bytes_per_clock) +
             rates_.exposed_shared_share * (gather_clocks_ + work_.fragment_bytes / kSharedBytesPerClock);
    }
    const double waiting = rates_.waiting_clocks + (work_.warpgroups == 1 ? rates_.lone_waiting_share * clocks : 0);
    return (clocks + (work_.waits_each_step ? waiting : 0)) * tensor_slowdown_;
  }

  /// Where `blocks` blocks share the multiprocessor, each with a ring of its own.
  [[nodiscard]] double tile_product(double tensor, double blocks) const {
    const double all_l2_bytes = work_.tiles * work_.tile_steps * gpu_.multiprocessors * l2_bytes_;
    const double missed = std::min(1.0, operand_bytes() / (all_l2_bytes + 1));
    const double latency = rates_.latency_clocks * (1 + work_.busy_share + missed);
    const double waiting = rates_.gather_wait_share * waits_ * latency;
    const double gather =
        has_producer_ ? rates_.gather_slowdown * gather_clocks_ + waiting : gather_clocks_ + waiting / blocks;
    const double load = overlapped(engine_clocks_, gather, l2_bytes_ / rates_.l2_bytes_per_clock, queue_clocks_);
    // A stage is out of the ring while it is fetched, and while it is multiplied.
    const double step = has_producer_ ? slowest(tensor, load, rates_.step_clocks + issue_clocks_,
                                                (latency + load + tensor) / work_.stages)
                                      : overlapped(tensor, load, (latency + load) / ((work_.stages - 1) * blocks)) +
                                            rates_.barrier_clocks / (blocks * blocks);
    return work_.tile_steps * step + rates_.tile_clocks;
  }

  [[nodiscard]] double store_clocks() const {
    const EpilogueWork& work = work_.epilogue;
    const double requests = work.stores.lines + work.stores.straddles + work.stores.split_lines;
    const double lines = work.stores.bytes / kCacheLineBytes + work.input_bytes * work.elements * work_.warpgroups;
    return rates_.store_clocks * (requests + lines) / (1 + rates_.idle_store_gain * (1 - work_.busy_share));
  }

  [[nodiscard]] double epilogue_clocks() const {
    const EpilogueWork& work = work_.epilogue;
    const double instructions = work.instructions + rates_.thread_store_instructions * work.thread_stores;
    const double chunk = (work.stores_by_tma ? rates_.tma_chunk_clocks : 0) +
                         (work.skips_chunks ? rates_.branch_clocks : 0) +
                         rates_.input_load_clocks * work.input_loads * (work.loads_ahead ? 1 : 2);
    return rates_.issue_clocks * work.elements * instructions + work.chunks * chunk +
           rates_.exchange_clocks * work.exchanged_parts;
  }

  /// With one team on each, all multiprocessors finish their tiles together, and then all wait for memory. The fit's
  /// calls have too few large inputs to tell for how long, so the share is set by hand.
  [[nodiscard]] double input_wait_clocks() const {
    constexpr double kExposedShare = 0.5;
    if (!has_producer_ || work_.teams > 1) return 0;
    return kExposedShare * memory_clocks(work_.input_bytes / work_.tiles, gpu_, rates_);
  }

  [[nodiscard]] double split_sum_clocks() const {
    if (work_.cluster_depth > 1) return rates_.latency_clocks + work_.inbox_bytes / rates_.sum_bytes_per_clock;
    if (work_.segments == 1) return 0;
    const double clocks_per_byte =
        work_.segments / rates_.sum_bytes_per_clock + work_.segment_share / rates_.busy_sum_bytes_per_clock;
    // Streaming blocks stand at different depths, and so share fewer of their reads.
    const double missed_bytes = rates_.streamed_miss_share * work_.streamed_bytes *
                                past(operand_bytes(), static_cast<double>(gpu_.l2_bytes) / 2);
    return memory_clocks(missed_bytes, gpu_, rates_) +
           (rates_.stream_clocks + work_.segment_bytes * clocks_per_byte) *
               (work_.teams > 1 && work_.streams_a_wave ? rates_.exposed_stream_share : 1);
  }

  [[nodiscard]] double memory_bytes() const {
    return operand_bytes() + rates_.read_run_bytes * (work_.operands[0].runs + work_.operands[1].runs) +
           work_.input_bytes +
           (work_.output_bytes + rates_.run_bytes * work_.output_runs) *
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
  double tensor_slowdown_ = 1;
  double waits_ = 0;  ///< For loads into registers.
  double queue_clocks_ = 0;
  double l2_bytes_ = 0;  ///< For each multiprocessor, the idle ones too.
};

}  // namespace

double Model::seconds(const ProductWork& work) const {
  return ProductClocks(work, gpu_, rates_).total() / gpu_.clock_hertz;
}

double Model::seconds(const PassWork& work) const {
  constexpr double kLongestRow = 65536;  // Longer ones are split among blocks.
  const double bytes = (work.bytes + rates_.run_bytes * work.runs) * uncached_share(work.bytes, gpu_, rates_);
  const double memory = memory_clocks(bytes, gpu_, rates_) * (work.transposes ? rates_.transposing_slowdown : 1) *
                        (1 + rates_.sweep_slowdown * work.sweeps);
  const double issue =
      (work.instructions + rates_.load_instructions * work.loads) / (kInstructionsPerClock * gpu_.multiprocessors);
  const double waits =
      work.sweeps * (rates_.latency_clocks + rates_.row_element_clocks * std::min(work.row_length, kLongestRow));
  return (rates_.pass_clocks + waits + overlapped(memory, issue)) / gpu_.clock_hertz;
}

/// A block waits for its copies and then computes, so only the other blocks of its multiprocessor can fill that wait.
double Model::seconds(const SmallWork& work) const {
  constexpr double kSchedulers = 4;
  // The fit has no such calls, so this is set by hand. Few blocks often all wait, or all compute.
  constexpr double kLoneBlockLoss = 0.3;
  const double tiles = std::ceil(work.tiles / gpu_.multiprocessors);
  const double computing =
      overlapped(std::max(work.instructions / kSchedulers, work.multiply_clocks), work.shared_clocks);
  const double loading = work.l2_bytes / rates_.l2_bytes_per_clock;
  const double alone =
      rates_.latency_clocks * (2 + work.steps) + loading + computing * std::max(1.0, 2 * kSchedulers / work.warps);
  const double bytes = (work.bytes + rates_.read_run_bytes * work.runs) * uncached_share(work.bytes, gpu_, rates_);
  const double in_turn = alone * std::max(1.0, tiles / work.resident);
  const double running = overlapped(tiles * computing, tiles * loading, in_turn, memory_clocks(bytes, gpu_, rates_));
  return (rates_.pass_clocks + running * (1 + kLoneBlockLoss / std::max(work.resident, 1.0))) / gpu_.clock_hertz;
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

double Model::least_streaming_seconds(double sums) const {
  constexpr double kBytesOfTwoSegments = 2 * 4;
  return std::min(1.0, rates_.exposed_stream_share) *
         (rates_.stream_clocks + kBytesOfTwoSegments * sums / rates_.sum_bytes_per_clock) / gpu_.clock_hertz;
}

}  // namespace einfuse::cuda
