#include "cuda/plan/product/cost.hpp"

#include <algorithm>
#include <cmath>

#include "core/integers.hpp"

namespace einfuse::cuda {
namespace {

// Rates are those of an H100, per multiprocessor and clock; other GPUs scale by their description.
constexpr double kLaunchSeconds = 2.0e-6;
constexpr double kSustainedClock = 0.85;      // Of the peak, under the power limit.
constexpr double kSustainedBandwidth = 0.88;  // Of the data sheet's.
constexpr double kL2BytesPerClock = 34;       // With every multiprocessor reading.
constexpr double kPortBytesPerClock = 60;     // Into one multiprocessor.
constexpr double kStoreBytesPerClock = 28;    // Out of one.
constexpr double kLoadLatencyClocks = 1100;
constexpr double kClocksPerTmaLine = 1.2;

double elements_of(const Tensor& tensor, const Problem& problem) {
  double count = 1;
  for (int mode = 0; mode < problem.rank(); ++mode) {
    if (tensor.strides[mode] != 0) count *= static_cast<double>(problem.extents[mode]);
  }
  return count;
}

double bytes_of(const Tensor& tensor, const Problem& problem) {
  return elements_of(tensor, problem) * size_of(tensor.type);
}
double memory_seconds(double bytes, const Gpu& gpu) {
  return bytes / (kSustainedBandwidth * gpu.memory_bytes_per_second);
}
double clock_seconds(double clocks, const Gpu& gpu) { return clocks / (kSustainedClock * gpu.clock_hertz); }

/// How much longer memory takes over short runs of bytes.
double scatter_factor(std::int64_t run_bytes) {
  return 1 + 14.0 / static_cast<double>(std::min<std::int64_t>(run_bytes, 512));
}

/// Two limits that overlap well, but not perfectly.
double overlapped(double first, double second) { return std::pow(std::pow(first, 6) + std::pow(second, 6), 1.0 / 6); }

/// The clocks for which one step of one tile holds the tensor cores.
double tensor_clocks(const Arrangement& arrangement, const Config& config) {
  const Product& product = arrangement.product();
  const double width = config.width * static_cast<double>(product.accumulators.size());
  const int instructions =
      config.group_columns() * config.tile_rows() / kSlabRows * config.depth * size_of(product.operand_type) / 32;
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

/// The clocks of one warpgroup's epilogue, while `sharers` warpgroups run theirs.
double epilogue_clocks(const Problem& problem, const Design& design, int sharers) {
  const Staging& staging = design.staging;
  const double elements = design.config.slabs * design.config.width / 2.0;
  const double chunks = elements * 2 / (staging.chunk_slabs * staging.chunk_columns);
  double instructions = epilogue_instructions(problem);
  double memory = 0;
  for (std::size_t i = 0; i < staging.outputs.size(); ++i) {
    const OutputStaging& output = staging.outputs[i];
    instructions += output.write == Write::kSingles ? 5 : output.write == Write::kPairs ? 1.5 : 1;
    if (!output.tma) instructions += 14.0 / output.vector;
    memory += 128 * size_of(problem.outputs[i].type) * scatter_factor(output.run_bytes);
  }
  double waits = 60;
  for (std::size_t i = 0; i < staging.inputs.size(); ++i) {
    const Tensor& input = problem.inputs[i];
    const auto varies = [&](const Box& box) { return input.strides[box[0].mode] != 0; };
    if (!varies(design.config.rows) || !varies(design.config.columns)) continue;
    memory += (staging.inputs[i].row_step > 0 ? 0.5 * size_of(input.type) : 32) * 128;
    waits = design.loads_ahead ? 250 : 500;
  }
  if (!staging.inputs.empty() && !design.loads_ahead) waits = std::max(waits, 200.0);
  // A warpgroup has one warp on each scheduler, which cannot issue in every clock.
  const double issue = elements * instructions * std::max(1.5, 1.1 * sharers);
  return overlapped(issue + chunks * waits, elements * memory * sharers / kStoreBytesPerClock);
}

/// The bytes that cross the memory bus, weighted by how scattered they are.
double scattered_bytes(const Arrangement& arrangement, const Design& design) {
  const Problem& problem = arrangement.problem;
  const Product& product = arrangement.product();
  const Config& config = design.config;
  const Box tile = config.rows + config.columns;
  const auto weighted = [&](const Tensor& tensor, const Box& box) {
    return bytes_of(tensor, problem) * scatter_factor(run_bytes(tensor, box, problem));
  };
  double bytes = weighted(product.a, config.rows + config.depths) +
                 weighted(product.b, config.columns + config.depths) * static_cast<double>(product.accumulators.size());
  for (const Tensor& input : problem.inputs) bytes += weighted(input, tile);
  for (const Tensor& output : problem.outputs) bytes += weighted(output, tile) * config.splits;
  return bytes;
}

}  // namespace

double traffic_bytes(const Problem& problem) {
  double bytes = problem.product ? bytes_of(problem.product->a, problem) + bytes_of(problem.product->b, problem) : 0;
  for (const Tensor& input : problem.inputs) bytes += bytes_of(input, problem);
  for (const Tensor& output : problem.outputs) bytes += bytes_of(output, problem);
  return bytes;
}

double map_seconds(const Problem& problem, const Gpu& gpu) {
  constexpr double kTermsPerClock = 12;
  double terms = problem.product ? 1 : 0;
  for (const std::int64_t extent : problem.extents) terms *= static_cast<double>(extent);
  return kLaunchSeconds + std::max(1.15 * memory_seconds(traffic_bytes(problem), gpu),
                                   clock_seconds(terms / (kTermsPerClock * gpu.multiprocessors), gpu));
}

double passes_seconds(const Arrangement& arrangement, int splits, const Gpu& gpu) {
  double seconds = 0;
  for (const Pass& pass : arrangement.before) seconds += map_seconds(pass.problem, gpu);
  for (const Pass& pass : arrangement.after) seconds += map_seconds(pass.problem, gpu);
  for (const Tensor& sums : arrangement.problem.outputs) {
    seconds += memory_seconds(bytes_of(sums, arrangement.problem) * (splits - 1), gpu);
  }
  return seconds;
}

double least_kernel_seconds(const Arrangement& arrangement, const Config& config, const Gpu& gpu) {
  const Grid grid = grid_of(arrangement, config, gpu);
  const auto steps = static_cast<double>(ceil_div(grid.visits(), grid.clusters) * grid.steps_per_split);
  return kLaunchSeconds + overlapped(clock_seconds(steps * tensor_clocks(arrangement, config), gpu),
                                     memory_seconds(traffic_bytes(arrangement.problem), gpu));
}

double kernel_seconds(const Arrangement& arrangement, const Design& design, const Gpu& gpu) {
  const Config& config = design.config;
  const Grid grid = grid_of(arrangement, config, gpu);
  const auto waves = static_cast<double>(ceil_div(grid.visits(), grid.clusters));
  const double busy_share = static_cast<double>(grid.clusters * config.cluster()) / gpu.multiprocessors;
  const bool ping_pong = config.schedule == Schedule::kPingPong;

  double tensor = std::max(tensor_clocks(arrangement, config), 120.0);
  if (design.readings.method != Method::kDirect) tensor *= ping_pong ? 1.6 : 1.06;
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

}  // namespace einfuse::cuda
