// The cost model of the Hopper product kernel.
#include "cuda/plan/product/cost.hpp"

#include <algorithm>

#include "core/integers.hpp"
#include "cuda/plan/sm90/hopper.hpp"

namespace einfuse::cuda::sm90 {
namespace {

constexpr double kL2BytesPerClock = 34;    // With every multiprocessor reading.
constexpr double kPortBytesPerClock = 60;  // Into one multiprocessor.
constexpr double kLoadLatencyClocks = 1100;
constexpr double kClocksPerTmaLine = 1.2;

/// The clocks for which one step of one tile holds the tensor cores.
double tensor_clocks(const Arrangement& arrangement, const Config& config) {
  const Product& product = arrangement.product();
  const double width = config.width * static_cast<double>(product.accumulators.size());
  const int instructions =
      config.group_columns * config.tile_rows() / kSlabRows * config.depth * size_of(product.operand_type) / 32;
  // A narrow instruction waits for its operands from shared memory, and spends more power on them.
  return instructions * std::max(width / 2 + 4, 20 + width / 4);
}

/// The clocks in which TMA fills one stage.
double load_clocks(const Design& design, double busy_share) {
  const Config& config = design.config;
  const double a = static_cast<double>(design.a.bytes) / config.cluster_columns;
  const double b = static_cast<double>(design.b.bytes) / config.cluster_rows;
  const double lines = a / design.a.layout.line_bytes() + b / design.b.layout.line_bytes();
  return std::max({(a + b) * busy_share / kL2BytesPerClock, (design.a.bytes + design.b.bytes) / kPortBytesPerClock,
                   lines * kClocksPerTmaLine, kLoadLatencyClocks / (design.stages - 0.5)});
}

}  // namespace

double least_seconds(const Arrangement& arrangement, const Config& config, const Gpu& gpu) {
  const Grid grid = grid_of(arrangement, config, gpu);
  const auto steps = static_cast<double>(ceil_div(grid.visits(), grid.clusters) * grid.steps_per_split);
  return kLaunchSeconds + overlapped(clock_seconds(steps * tensor_clocks(arrangement, config), gpu),
                                     memory_seconds(traffic_bytes(arrangement.problem), gpu));
}

double seconds(const Arrangement& arrangement, const Design& design, const Gpu& gpu) {
  const Config& config = design.config;
  const Grid grid = grid_of(arrangement, config, gpu);
  const auto waves = static_cast<double>(ceil_div(grid.visits(), grid.clusters));
  const double busy_share = static_cast<double>(grid.clusters * config.cluster()) / gpu.multiprocessors;
  const bool ping_pong = config.teams > 1;

  double tensor = std::max(tensor_clocks(arrangement, config), 120.0);
  if (method_of(arrangement, design.readings) != Method::kDirect) tensor *= ping_pong ? 1.6 : 1.06;
  const double product =
      static_cast<double>(grid.steps_per_split) * overlapped(tensor, load_clocks(design, busy_share)) + 150;
  const double epilogue = epilogue_clocks(arrangement.problem, design, ping_pong ? 1 : 2);
  double clocks = waves * (product + epilogue);
  if (ping_pong) {
    const double both = epilogue_clocks(arrangement.problem, design, 2);
    clocks = product + epilogue +
             (waves - 1) * std::max(product + 0.05 * epilogue, overlapped(product + epilogue, both) / 2);
  }
  if (config.cluster() > 1) clocks += 400;
  return kLaunchSeconds +
         overlapped(clock_seconds(clocks, gpu), memory_seconds(scattered_bytes(arrangement, design), gpu));
}

}  // namespace einfuse::cuda::sm90
