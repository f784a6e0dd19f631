// The cost model of the Hopper product kernel. Its constants are fitted to timings of an H100.
#include "cuda/plan/cost/cost.hpp"

#include <algorithm>
#include <numeric>

#include "core/integers.hpp"
#include "cuda/plan/kernel/gather.hpp"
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
constexpr double kL2BytesPerClock = 59.8;       // With every multiprocessor loader.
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
double tensor_clocks(const Arrangement& arrangement, const Tiling& tiling) {
  const Product& product = arrangement.product();
  const double width = tiling.width * static_cast<double>(product.accumulators.size());
  const int instructions =
      tiling.group_columns * tiling.tile_rows() / kSlabRows * tiling.depth * size_of(product.operand_type) / 32;
  return instructions * std::max(width / 2 + kInstructionClocks, kOperandClocks + width / 4);
}

double busy_share_of(const Schedule& schedule, const Tiling& tiling, const Gpu& gpu) {
  const std::int64_t slots = ceil_div(schedule.visits(), schedule.clusters) * gpu.multiprocessors;
  return static_cast<double>(schedule.visits() * tiling.cluster.blocks()) / static_cast<double>(slots);
}

double power_factor(const Schedule& schedule, const Tiling& tiling, const Gpu& gpu) {
  return 1 - kIdleGain * (1 - busy_share_of(schedule, tiling, gpu));
}

/// These tiles are so small that one block receives all the others' sums.
double depth_sum_clocks(const Arrangement& arrangement, const Tiling& tiling) {
  const int bytes = tiling.tile_rows() * tiling.tile_columns() * arrangement.accumulators() * 4;
  return tiling.cluster.depth == 1 ? 0 : kDepthSumClocks + (tiling.cluster.depth - 1) * bytes / kDepthSumBytesPerClock;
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

Loads loads_of(const Arrangement& arrangement, const KernelSpec& spec) {
  const Tiling& tiling = spec.tiling;
  Loads loads;
  const auto add = [&](Side side) {
    const OperandPlan& operand = spec.operands[side];
    const StageLayout& stage = operand.stage;
    const int sharers = operand.sharers;
    if (operand.resident) return;
    loads.bytes += stage.bytes;
    if (operand.loader.gathers()) {
      const GatherCost cost = gather_cost(arrangement.problem, spec, side);
      loads.gather_clocks +=
          std::max(cost.port_clocks * kGatherPortFactor, cost.instructions * kGatherInstructionClocks) +
          (cost.waits ? kGatherWaitClocks : 0);
      loads.l2_bytes += cost.l2_bytes;
      return;
    }
    const Transfer transfer = transfer_of(operand.tensor(), stage.plane, tiling.box_on(side) + tiling.depths,
                                          stage.bytes, arrangement.problem);

    loads.engine_clocks += transfer.requests * kIssuedRequestClocks / sharers + transfer.lines * kReceivedLineClocks +
                           transfer.filled_lines * kFilledLineClocks;
    loads.l2_bytes += transfer.sector_bytes / sharers;
  };
  for (const Side side : kSides) add(side);
  return loads;
}

/// The clocks for which one tile's stores hold the engine that also loads.
double store_clocks(const Problem& problem, const KernelSpec& spec) {
  const Tiling& tiling = spec.tiling;
  double requests = 0;
  for (std::size_t slot = 0; slot < problem.outputs.size(); ++slot) {
    const Tensor& output = problem.outputs[slot];
    const double bytes = static_cast<double>(tiling.tile_rows()) * tiling.tile_columns() * size_of(output.type);
    if (slot < spec.finish.staging.outputs.size() && spec.finish.staging.outputs[slot].tma) {
      requests +=
          transfer_of(output, spec.finish.staging.outputs[slot].layout, tiling.rows + tiling.columns, bytes, problem)
              .requests;
    }
  }
  return requests * kStoreRequestClocks;
}

}  // namespace

double least_seconds(const Arrangement& arrangement, const Tiling& tiling, const Gpu& gpu) {
  const Schedule schedule = schedule_of(arrangement, tiling, gpu);
  const auto steps = static_cast<double>(ceil_div(schedule.visits(), schedule.clusters) * schedule.steps_per_split);
  return clock_seconds(kStartClocks, gpu) +
         overlapped(
             clock_seconds(steps * tensor_clocks(arrangement, tiling) * power_factor(schedule, tiling, gpu), gpu),
             memory_seconds(scattered_bytes(arrangement, tiling), gpu));
}

double seconds(const Arrangement& arrangement, const KernelSpec& spec, const Gpu& gpu) {
  const Tiling& tiling = spec.tiling;
  const Schedule schedule = schedule_of(arrangement, tiling, gpu);
  const auto waves = static_cast<double>(ceil_div(schedule.visits(), schedule.clusters));
  const auto steps = static_cast<double>(schedule.steps_per_split);
  const double busy_share = busy_share_of(schedule, tiling, gpu);
  const bool ping_pong = tiling.teams > 1;

  double tensor = std::max(tensor_clocks(arrangement, tiling), kStepClocks);
  if (summation_of(arrangement, spec.loaders()) != Summation::kDirect) tensor *= waiting_factor(tiling);
  const Loads loads = loads_of(arrangement, spec);
  const double load = std::max({loads.engine_clocks, loads.gather_clocks,
                                loads.l2_bytes * busy_share / kL2BytesPerClock, loads.bytes / kPortBytesPerClock});
  // A stage is away from the ring while it is fetched, filled and multiplied, and until the next step is issued.
  const double supply = overlapped(load, (kLoadLatencyClocks + load + 2 * tensor) / spec.main_loop.stages);
  const double product = steps * (tensor + kClocksPerL2Kilobyte * loads.l2_bytes * busy_share / 1024) + kTileClocks;

  const double shared_epilogue = epilogue_clocks(arrangement.problem, spec, 2);
  const double epilogue = ping_pong ? epilogue_clocks(arrangement.problem, spec, 1) : shared_epilogue;
  const double consumers =
      ping_pong ? std::max({product, (product + epilogue) / 2, shared_epilogue / 2}) + kHiddenEpilogueShare * epilogue
                : product + epilogue + kDrainClocks;
  const double clocks = overlapped(product, steps * supply) + epilogue +
                        (waves - 1) * overlapped(consumers, steps * supply + store_clocks(arrangement.problem, spec));
  const double memory = memory_seconds(scattered_bytes(arrangement, tiling), gpu);
  const double cluster =
      tiling.cluster.blocks() > 1 ? clock_seconds(kClusterStartClocks + depth_sum_clocks(arrangement, tiling), gpu) : 0;
  return clock_seconds(kStartClocks, gpu) + cluster +
         (gathers(spec.loaders()) ? kGatherFactor : 1) *
             overlapped(clock_seconds(clocks * power_factor(schedule, tiling, gpu), gpu), memory);
}

}  // namespace einfuse::cuda::sm90
