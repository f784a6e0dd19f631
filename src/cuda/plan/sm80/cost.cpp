// The cost model of the Ampere product kernel. Its warps copy, multiply and finish in turn; only other warps and other
// blocks on the multiprocessor fill their gaps.
#include "cuda/plan/cost/cost.hpp"

#include <algorithm>

#include "core/integers.hpp"
#include "cuda/plan/kernel/gather.hpp"
#include "cuda/plan/sm80/ampere.hpp"

namespace einfuse::cuda::sm80 {
namespace {

constexpr double kL2BytesPerClock = 45;  // With every multiprocessor loader.
constexpr double kSharedBytesPerClock = 128;
constexpr double kLoadLatencyClocks = 1100;
constexpr double kBarrierClocks = 70;
constexpr double kTileClocks = 250;

/// The multiply-adds of one multiprocessor in a clock.
double terms_per_clock(const Problem& problem, const Gpu& gpu) {
  const bool for_data_centres = gpu.capability % 10 == 0 && gpu.capability < 110;
  const Unit unit = unit_of(problem, gpu);
  if (unit == Unit::kScalar) return gpu.capability == 80 ? 56 : 100;
  if (unit == Unit::kDouble) return gpu.capability == 90 ? 128 : for_data_centres ? 64 : 2;
  const double halves = gpu.capability == 90 ? 1400 : for_data_centres ? 1024 : 512;
  return unit == Unit::kWidening ? 0.6 * halves : 2 * halves / size_of(problem.product->operand_type);
}

/// The clocks for which one step of one tile holds the multipliers and the reads of shared memory that feed them.
double multiply_clocks(const Arrangement& arrangement, const Tiling& tiling, const Gpu& gpu) {
  const Product& product = arrangement.product();
  const double width = tiling.width * static_cast<double>(product.accumulators.size());
  const double rows = tiling.slabs * kSlabRows;
  const double steps = tiling.warpgroups() * tiling.depth;
  // Each of a warpgroup's four warps reads all of its columns.
  const double reads = steps * (rows + 4 * width) * size_of(product.operand_type) / kSharedBytesPerClock;
  return overlapped(steps * rows * width / terms_per_clock(arrangement.problem, gpu), reads) + 0.1 * reads;
}

/// The tiles of the busiest multiprocessor.
double tiles_of(const Schedule& schedule, const Gpu& gpu) {
  return static_cast<double>(ceil_div(schedule.visits(), gpu.multiprocessors));
}

}  // namespace

double least_seconds(const Arrangement& arrangement, const Tiling& tiling, const Gpu& gpu) {
  const Schedule schedule = schedule_of(arrangement, tiling, gpu);
  const double steps = tiles_of(schedule, gpu) * static_cast<double>(schedule.steps_per_split);
  return kLaunchSeconds + overlapped(clock_seconds(steps * multiply_clocks(arrangement, tiling, gpu), gpu),
                                     memory_seconds(traffic_bytes(arrangement.problem), gpu));
}

double seconds(const Arrangement& arrangement, const KernelSpec& spec, const Gpu& gpu) {
  const Tiling& tiling = spec.tiling;
  const Schedule schedule = schedule_of(arrangement, tiling, gpu);
  const double tiles = tiles_of(schedule, gpu);
  const double blocks = std::min<double>(tiles, tiling.blocks_per_multiprocessor);
  const double busy_share = std::min(1.0, static_cast<double>(schedule.visits()) / gpu.multiprocessors);
  const auto steps = static_cast<double>(schedule.steps_per_split);

  GatherCost gather = gather_cost(arrangement.problem, spec, kA);
  gather += gather_cost(arrangement.problem, spec, kB);
  const double copying = 0.3 * gather.port_clocks + 0.3 * gather.instructions * tiling.warpgroups();
  const double loading = std::max(gather.l2_bytes * busy_share / kL2BytesPerClock, gather.port_clocks);
  const double step = overlapped(multiply_clocks(arrangement, tiling, gpu) + copying, loading);

  // What one block takes when it is alone, against what it takes from the others. One warp cannot keep its
  // scheduler's multiplier busy.
  // With two stages, all copies leave at once and hold up the reads behind them.
  const bool bursts = spec.main_loop.stages == 2;
  const double stalls = kBarrierClocks + (gather.waits ? 2 * kLoadLatencyClocks : bursts ? gather.port_clocks : 0);
  const double supply = bursts ? kLoadLatencyClocks + loading : kLoadLatencyClocks / (spec.main_loop.stages - 1.75);
  const double lone_step = overlapped(step * (tiling.warpgroups() == 1 ? 1.3 : 1) + stalls, supply);
  const double epilogue = epilogue_clocks(arrangement.problem, spec, tiling.warpgroups()) + kTileClocks;
  const double alone =
      static_cast<double>(ceil_div(schedule.visits(), schedule.clusters)) * (steps * lone_step + epilogue);
  const double shared = tiles * (steps * (step + stalls / (blocks * blocks)) + epilogue / blocks);
  const double clocks = kLoadLatencyClocks + std::max(alone, shared);
  return kLaunchSeconds +
         overlapped(clock_seconds(clocks, gpu), memory_seconds(scattered_bytes(arrangement, tiling), gpu));
}

}  // namespace einfuse::cuda::sm80
