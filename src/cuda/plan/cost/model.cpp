#include "cuda/plan/cost/model.hpp"

#include <algorithm>
#include <cmath>

namespace einfuse::cuda {
namespace {

constexpr double kCacheLineBytes = 128;
constexpr double kSharedBytesPerClock = 128;

/// A little more than the largest: limits that lie close together all count.
template <class... Limits>
double slowest(Limits... limits) {
  const auto eighth = [](double x) { return x * x * x * x * x * x * x * x; };
  return std::sqrt(std::sqrt(std::sqrt((eighth(limits) + ...))));
}

/// Two limits that overlap less well.
double overlapped(double first, double second) {
  return std::sqrt(std::sqrt(first * first * first * first + second * second * second * second));
}

/// Rises from 0 to 1 as the amount passes `half`.
double past(double amount, double half) { return amount / (amount + half); }

double memory_clocks(double bytes, const Gpu& gpu, const Rates& rates) {
  return bytes / (rates.memory_share * gpu.memory_bytes_per_second) * gpu.clock_hertz;
}

class ProductClocks {
 public:
  ProductClocks(const ProductWork& work, const Gpu& gpu, const Rates& rates) : work_(work), gpu_(gpu), rates_(rates) {}

  double total() {
    for (const OperandWork& operand : work_.operands) add_loads(operand);
    const double product = work_.tile_steps * step(work_.teams) + rates_.tile_clocks;
    const double lone_product = work_.has_producer ? product : work_.tile_steps * step(1) + rates_.tile_clocks;
    const double stores = stored_bytes() / rates_.store_bytes_per_clock;
    const double finish = slowest(epilogue(), stores);
    const double hidden = work_.has_producer ? rates_.hidden_epilogue_share : 1 / work_.teams;
    const double period = slowest(std::max(product + hidden * finish, (lone_product + finish) / work_.teams), stores);
    const double later_tiles = work_.tiles - 1 - (work_.tiles > 1 ? rates_.thin_wave_gain * (1 - work_.last_wave) : 0);
    const double running = product + later_tiles * period;
    const double last = rates_.last_epilogue_share * finish / std::min(work_.cluster_depth, work_.epilogue.chunks);
    return start() + overlapped(running, memory()) + last + split_sums(product);
  }

 private:
  [[nodiscard]] double operand_bytes() const { return work_.operands[0].memory.bytes + work_.operands[1].memory.bytes; }

  [[nodiscard]] double start() const {
    double clocks = rates_.start_clocks + rates_.first_miss_clocks * past(operand_bytes(), 0.05 * gpu_.l2_bytes);
    if (!work_.starts_early) return clocks + rates_.late_start_clocks;
    if (work_.crowds_next) clocks += rates_.crowded_start_clocks;
    return clocks + (work_.cluster_blocks > 1 ? rates_.cluster_start_clocks : 0);
  }

  [[nodiscard]] double requests(const Transfer& box) const {
    return box.lines + rates_.straddle_requests * box.straddles + rates_.split_sector_requests * box.split_lines;
  }

  void add_loads(const OperandWork& operand) {
    const Transfer& box = operand.step;
    issue_ += rates_.copy_clocks * box.copies;
    engine_ +=
        (rates_.request_clocks * requests(box) + rates_.filled_line_clocks * box.filled_lines) / operand.sharers +
        rates_.line_clocks * box.lines;
    hot_ += rates_.hot_request_clocks * requests(box) * work_.blocks / operand.sharers * past(operand.readers - 1, 1) /
            std::min(1.0, work_.blocks / (operand.readers * operand.sharers) * box.bytes / 16384 + 1e-3);
    gather_port_ += operand.gather.port_clocks;
    gather_instructions_ += operand.gather.instructions;
    gather_waits_ |= operand.gather.waits;
    const double merged = work_.starts_early && work_.tiles > 1 ? 0 : rates_.merged_share * (operand.near_readers - 1);
    const double late = past(operand.readers - 1, 3);
    l2_bytes_ += (box.bytes + rates_.straddle_l2_weight * kCacheLineBytes * box.straddles) *
                 (1 + rates_.late_reader_weight * late / std::sqrt(operand.readers)) / operand.sharers / (1 + merged) *
                 work_.busy_share;
  }

  [[nodiscard]] double multiplying() const {
    double clocks = 0;
    if (work_.has_producer) {
      clocks = work_.instructions *
               std::max(work_.columns / 2 + rates_.wgmma_clocks, rates_.wgmma_operand_clocks + work_.columns / 4);
      if (work_.waits_each_step) clocks *= 1 + rates_.lone_wait_share / (work_.warpgroups == 1 ? 1 : 7);
    } else {
      clocks = overlapped(work_.multiply_clocks / rates_.mma_efficiency, work_.fragment_bytes / kSharedBytesPerClock) +
               rates_.mma_copy_share * (gather_port_ + gather_instructions_ * work_.warpgroups);
    }
    const double power =
        work_.has_producer ? rates_.throttling * past(work_.operations, rates_.throttled_operations) : 0;
    return clocks * (1 + power * work_.busy_share) / rates_.clock_share + rates_.l2_kilobyte_clocks * l2_bytes_ / 1024;
  }

  [[nodiscard]] double step(double teams) const {
    const double tensor = multiplying();
    const double gathering = work_.has_producer ? std::max(rates_.gather_port_factor * gather_port_,
                                                           rates_.gather_instruction_clocks * gather_instructions_) +
                                                      (gather_waits_ ? rates_.gather_wait_clocks : 0)
                                                : gather_port_;
    const double load = slowest(engine_, gathering, l2_bytes_ / rates_.l2_bytes_per_clock, hot_);
    const double missed =
        std::min(1.0, operand_bytes() / (work_.tiles * work_.tile_steps * gpu_.multiprocessors * l2_bytes_ + 1));
    const double latency =
        rates_.latency_clocks + rates_.busy_latency_clocks * work_.busy_share + rates_.miss_clocks * missed;
    if (work_.has_producer)
      return slowest(tensor, load, rates_.step_clocks + issue_, (latency + load / 2 + tensor) / work_.stages);
    const double stalls = rates_.barrier_clocks + (gather_waits_       ? rates_.gather_wait_clocks
                                                   : work_.stages == 2 ? gather_port_
                                                                       : 0);
    const double lone = teams * work_.warpgroups == 1 ? rates_.lone_warp_factor : 1;
    return overlapped(overlapped(tensor, load) * lone + stalls / (teams * teams),
                      (latency + load / 2) / (work_.stages - 1) / teams);
  }

  [[nodiscard]] double stored_bytes() const {
    const EpilogueWork& work = work_.epilogue;
    return work.stores.bytes +
           rates_.store_request_bytes * (requests(work.stores) - work.stores.bytes / kCacheLineBytes) +
           work.input_bytes * work.elements * 128 * work_.warpgroups;
  }

  [[nodiscard]] double epilogue() const {
    const EpilogueWork& work = work_.epilogue;
    const double instructions =
        rates_.element_instructions + work.instructions + rates_.single_write_instructions * work.single_writes +
        rates_.thread_store_instructions * work.thread_stores + (work.loops ? rates_.looped_instructions : 0);
    const double chunk = rates_.chunk_clocks + (work.stores_by_tma ? rates_.tma_chunk_clocks : 0) +
                         rates_.input_load_clocks * work.input_loads * (work.loads_ahead ? 1 : 2);
    double exchange = rates_.exchange_clocks * work.exchanged_parts;
    if (work.exchanged_parts > 0 && work_.cluster_blocks > 1 && work_.warpgroups > 1)
      exchange += rates_.lockstep_clocks;
    return work.elements * instructions *
               (work_.warpgroups == 1 ? rates_.lone_issue_clocks : rates_.shared_issue_clocks) +
           work.chunks * chunk + exchange;
  }

  [[nodiscard]] double split_sums(double product) const {
    if (work_.cluster_depth > 1)
      return work_.inbox_bytes / rates_.cluster_sum_bytes_per_clock + rates_.straggler_share * product;
    if (work_.segments == 1) return 0;
    const double clocks = rates_.stream_clocks + work_.segments * work_.segment_bytes / rates_.segment_bytes_per_clock;
    return clocks * (work_.teams > 1 ? rates_.hidden_stream_share : 1);
  }

  [[nodiscard]] double memory() const {
    double bytes = work_.inputs.bytes + rates_.read_run_bytes * work_.inputs.runs +
                   rates_.write_weight * work_.outputs.bytes + rates_.write_run_bytes * work_.outputs.runs;
    for (const OperandWork& operand : work_.operands) {
      bytes += operand.memory.bytes * (1 + rates_.reread_weight * std::min(operand.readers - 1, 6.0)) +
               rates_.read_run_bytes * operand.memory.runs;
    }
    return memory_clocks(bytes, gpu_, rates_);
  }

  const ProductWork& work_;
  const Gpu& gpu_;
  const Rates& rates_;
  double issue_ = 0;
  double engine_ = 0;
  double hot_ = 0;
  double l2_bytes_ = 0;
  double gather_port_ = 0;
  double gather_instructions_ = 0;
  bool gather_waits_ = false;
};

}  // namespace

double Model::seconds(const ProductWork& work) const {
  return ProductClocks(work, gpu_, rates_).total() / gpu_.clock_hertz;
}

double Model::seconds(const PassWork& work) const {
  const double bytes = work.read_bytes + work.written_bytes;
  const double uncached = past(bytes, 0.5 * static_cast<double>(gpu_.l2_bytes));
  const double memory = memory_clocks(bytes, gpu_, rates_) * rates_.pass_slowdown *
                        (uncached + (1 - uncached) / rates_.cached_speedup) *
                        (work.transposes ? rates_.transposing_slowdown : 1);
  const double issue = work.instructions / (rates_.instructions_per_clock * gpu_.multiprocessors);
  const double waits =
      rates_.addend_clocks * std::min(work.addends, 64.0) +
      (work.sweeps - 1) * (rates_.sweep_clocks + rates_.row_element_clocks * std::min(work.row_length, 65536.0));
  return (rates_.pass_clocks + waits + overlapped(memory, issue)) / gpu_.clock_hertz;
}

double Model::seconds(const std::vector<Work>& work) const {
  double sum = 0;
  for (const Work& each : work) sum += std::visit([&](const auto& kind) { return seconds(kind); }, each);
  return sum;
}

double Model::least_seconds(double multiply_clocks, double memory_bytes) const {
  return (rates_.start_clocks + std::max(multiply_clocks / rates_.clock_share,
                                         memory_clocks(rates_.write_weight * memory_bytes, gpu_, rates_))) /
         gpu_.clock_hertz;
}

}  // namespace einfuse::cuda
