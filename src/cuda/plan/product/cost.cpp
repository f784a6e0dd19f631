#include "cuda/plan/product/cost.hpp"

#include <algorithm>
#include <cmath>

#include "core/integers.hpp"

namespace einfuse::cuda {
namespace {

// Rates are those of an H100, per multiprocessor and clock; other GPUs scale by their description.
constexpr double kSustainedClock = 0.85;      // Of the peak, under the power limit.
constexpr double kSustainedBandwidth = 0.88;  // Of the data sheet's.
constexpr double kStoreBytesPerClock = 28;    // Out of one multiprocessor.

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
/// How much longer memory takes over short runs of bytes.
double scatter_factor(std::int64_t run_bytes) {
  return 1 + 14.0 / static_cast<double>(std::min<std::int64_t>(run_bytes, 512));
}

}  // namespace

double memory_seconds(double bytes, const Gpu& gpu) {
  return bytes / (kSustainedBandwidth * gpu.memory_bytes_per_second);
}
double clock_seconds(double clocks, const Gpu& gpu) { return clocks / (kSustainedClock * gpu.clock_hertz); }

double overlapped(double first, double second) { return std::pow(std::pow(first, 6) + std::pow(second, 6), 1.0 / 6); }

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
  const double exchange = design.exchange_bytes == 0 ? 0 : design.config.cluster_columns > 1 ? 900 : 400;
  return overlapped(issue + chunks * waits + exchange, elements * memory * sharers / kStoreBytesPerClock);
}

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

}  // namespace einfuse::cuda
