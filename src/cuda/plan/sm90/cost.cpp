// The cost model of the Hopper product kernel. Its constants are fitted to timings of an H100.
#include "cuda/plan/product/cost.hpp"

#include <algorithm>
#include <numeric>

#include "core/integers.hpp"
#include "cuda/plan/product/gather.hpp"
#include "cuda/plan/sm90/hopper.hpp"

namespace einfuse::cuda::sm90 {
namespace {

constexpr int kCacheLineBytes = 128;

constexpr double kStartClocks = 2660;
constexpr double kClusterStartClocks = 270;
constexpr double kIdleGain = 0.399;    // Idle multiprocessors leave their power to the others.
constexpr double kDrainClocks = 35.6;  // For the tensor cores to empty and fill again around an epilogue.
constexpr double kDepthSumClocks = 141;
constexpr double kDepthSumBytesPerClock = 30.5;
constexpr double kTileClocks = 20.3;
constexpr double kStepClocks = 216;
constexpr double kInstructionClocks = 8.78;  // What a wgmma takes beyond its arithmetic.
constexpr double kOperandClocks = 26.6;      // What it takes to read A from shared memory.
constexpr double kHiddenEpilogueShare = 0.0322;
constexpr double kL2BytesPerClock = 59.8;       // With every multiprocessor reading.
constexpr double kPortBytesPerClock = 64.2;     // Into one multiprocessor.
constexpr double kClocksPerL2Kilobyte = 0.619;  // Power that the tensor cores then lack.
constexpr double kLoadLatencyClocks = 46.3;
constexpr double kIssuedRequestClocks = 1.17;
constexpr double kReceivedLineClocks = 0.913;
constexpr double kFilledLineClocks = 4.84;  // For a line out of range.
constexpr double kStoreRequestClocks = 1.86;
constexpr double kStraddleWeight = 1.92;
constexpr double kSplitSectorWeight = 2.92;
// The gather's constants are cautious estimates.
constexpr double kGatherFactor = 1.3;
constexpr double kGatherPortFactor = 2;
constexpr double kGatherInstructionClocks = 4;  // The producer has one warp on each scheduler.
constexpr double kGatherWaitClocks = 1500;

/// The clocks for which one step of one tile holds the tensor cores.
double tensor_clocks(const Arrangement& arrangement, const Config& config) {
  const Product& product = arrangement.product();
  const double width = config.width * static_cast<double>(product.accumulators.size());
  const int instructions =
      config.group_columns * config.tile_rows() / kSlabRows * config.depth * size_of(product.operand_type) / 32;
  return instructions * std::max(width / 2 + kInstructionClocks, kOperandClocks + width / 4);
}

double busy_share_of(const Grid& grid, const Config& config, const Gpu& gpu) {
  const std::int64_t slots = ceil_div(grid.visits(), grid.clusters) * gpu.multiprocessors;
  return static_cast<double>(grid.visits() * config.cluster()) / static_cast<double>(slots);
}

double power_factor(const Grid& grid, const Config& config, const Gpu& gpu) {
  return 1 - kIdleGain * (1 - busy_share_of(grid, config, gpu));
}

/// These tiles are so small that one block receives all the others' sums.
double depth_sum_clocks(const Arrangement& arrangement, const Config& config) {
  const int bytes = config.tile_rows() * config.tile_columns() * accumulators_of(arrangement) * 4;
  return config.cluster_depth == 1 ? 0 : kDepthSumClocks + (config.cluster_depth - 1) * bytes / kDepthSumBytesPerClock;
}

/// What TMA does for an average box. It works a line at a time, with a request for each cache line that one touches.
struct Transfer {
  double lines = 0;
  double requests = 0;
  double filled_lines = 0;
  double sector_bytes = 0;
};

Transfer transfer_of(const Tensor& tensor, const SharedLayout& layout, const Box& box, double bytes,
                     const Problem& problem) {
  const int line_mode = layout.axes[0].mode;
  const int line_bytes = layout.line_bytes();
  const std::int64_t line_extent_bytes = problem.extents[line_mode] * size_of(tensor.type);
  const std::int64_t lines_in_range = ceil_div(line_extent_bytes, line_bytes);
  double in_range = 1;
  for (const auto& [mode, size] : box) {
    const std::int64_t used = mode == line_mode ? lines_in_range * layout.axes[0].extent : problem.extents[mode];
    in_range *= static_cast<double>(used) / static_cast<double>(round_up(problem.extents[mode], size));
  }
  std::int64_t alignment = lines_in_range > 1 ? std::gcd(line_bytes, kCacheLineBytes) : kCacheLineBytes;
  for (int mode = 0; mode < problem.rank(); ++mode) {
    if (mode != line_mode) alignment = std::gcd(alignment, tensor.strides[mode] * size_of(tensor.type));
  }
  const double lines = bytes / line_bytes;
  const double length = static_cast<double>(line_extent_bytes) / static_cast<double>(lines_in_range);
  const double straddles = std::max(0.0, length - static_cast<double>(alignment)) / kCacheLineBytes;
  return {.lines = lines * in_range,
          .requests = lines * in_range *
                      (1 + kStraddleWeight * straddles +
                       (alignment < kSectorBytes ? kSplitSectorWeight * length / kCacheLineBytes : 0)),
          .filled_lines = lines * (1 - in_range),
          .sector_bytes = lines * in_range * (length + (alignment < kSectorBytes ? kSectorBytes / 2 : 0))};
}

/// One step's loads.
struct Loads {
  double engine_clocks = 0;
  double gather_clocks = 0;
  double l2_bytes = 0;
  double bytes = 0;
};

Loads loads_of(const Arrangement& arrangement, const Design& design) {
  const Config& config = design.config;
  Loads loads;
  const auto add = [&](const Tensor& operand, const OperandStage& stage, const Box& side, int sharers) {
    if (stage.resident) return;
    loads.bytes += stage.bytes;
    const bool is_a = &stage == &design.a;
    if ((is_a ? design.readings.a : design.readings.b).gather > 0) {
      const GatherCost cost = gather_cost(arrangement, design, is_a, kProducerThreads);
      loads.gather_clocks +=
          std::max(cost.port_clocks * kGatherPortFactor, cost.instructions * kGatherInstructionClocks) +
          (cost.waits ? kGatherWaitClocks : 0);
      loads.l2_bytes += cost.l2_bytes;
      return;
    }
    const Transfer transfer =
        transfer_of(operand, stage.layout, side + config.depths, stage.bytes, arrangement.problem);

    loads.engine_clocks += transfer.requests * kIssuedRequestClocks / sharers + transfer.lines * kReceivedLineClocks +
                           transfer.filled_lines * kFilledLineClocks;
    loads.l2_bytes += transfer.sector_bytes / sharers;
  };
  add(arrangement.product().a, design.a, config.rows, config.cluster_columns);
  add(arrangement.product().b, design.b, config.columns, config.cluster_rows);
  return loads;
}

/// The clocks for which one tile's stores hold the engine that also loads.
double store_clocks(const Problem& problem, const Design& design) {
  const Config& config = design.config;
  double requests = 0;
  for (std::size_t slot = 0; slot < problem.outputs.size(); ++slot) {
    const Tensor& output = problem.outputs[slot];
    const double bytes = static_cast<double>(config.tile_rows()) * config.tile_columns() * size_of(output.type);
    if (slot < design.staging.outputs.size() && design.staging.outputs[slot].tma) {
      requests += transfer_of(output, design.staging.outputs[slot].layout, config.rows + config.columns, bytes, problem)
                      .requests;
    }
  }
  return requests * kStoreRequestClocks;
}

}  // namespace

double least_seconds(const Arrangement& arrangement, const Config& config, const Gpu& gpu) {
  const Grid grid = grid_of(arrangement, config, gpu);
  const auto steps = static_cast<double>(ceil_div(grid.visits(), grid.clusters) * grid.steps_per_split);
  return clock_seconds(kStartClocks, gpu) +
         overlapped(clock_seconds(steps * tensor_clocks(arrangement, config) * power_factor(grid, config, gpu), gpu),
                    memory_seconds(scattered_bytes(arrangement, config), gpu));
}

double seconds(const Arrangement& arrangement, const Design& design, const Gpu& gpu) {
  const Config& config = design.config;
  const Grid grid = grid_of(arrangement, config, gpu);
  const auto waves = static_cast<double>(ceil_div(grid.visits(), grid.clusters));
  const auto steps = static_cast<double>(grid.steps_per_split);
  const double busy_share = busy_share_of(grid, config, gpu);
  const bool ping_pong = config.teams > 1;

  double tensor = std::max(tensor_clocks(arrangement, config), kStepClocks);
  if (method_of(arrangement, design.readings) != Method::kDirect) tensor *= waiting_factor(config);
  const Loads loads = loads_of(arrangement, design);
  const double load = std::max({loads.engine_clocks, loads.gather_clocks,
                                loads.l2_bytes * busy_share / kL2BytesPerClock, loads.bytes / kPortBytesPerClock});
  // A stage is away from the ring while it is fetched, filled and multiplied, and until the next step is issued.
  const double supply = overlapped(load, (kLoadLatencyClocks + load + 2 * tensor) / design.stages);
  const double product = steps * (tensor + kClocksPerL2Kilobyte * loads.l2_bytes * busy_share / 1024) + kTileClocks;

  const double shared_epilogue = epilogue_clocks(arrangement.problem, design, 2);
  const double epilogue = ping_pong ? epilogue_clocks(arrangement.problem, design, 1) : shared_epilogue;
  const double consumers =
      ping_pong ? std::max({product, (product + epilogue) / 2, shared_epilogue / 2}) + kHiddenEpilogueShare * epilogue
                : product + epilogue + kDrainClocks;
  const double clocks = overlapped(product, steps * supply) + epilogue +
                        (waves - 1) * overlapped(consumers, steps * supply + store_clocks(arrangement.problem, design));
  const double memory = memory_seconds(scattered_bytes(arrangement, config), gpu);
  const double cluster =
      config.cluster() > 1 ? clock_seconds(kClusterStartClocks + depth_sum_clocks(arrangement, config), gpu) : 0;
  return clock_seconds(kStartClocks, gpu) + cluster +
         (gathers(design.readings) ? kGatherFactor : 1) *
             overlapped(clock_seconds(clocks * power_factor(grid, config, gpu), gpu), memory);
}

}  // namespace einfuse::cuda::sm90
