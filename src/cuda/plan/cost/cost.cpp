#include "cuda/plan/cost/cost.hpp"

#include <algorithm>
#include <cmath>

#include "core/integers.hpp"

namespace einfuse::cuda {
namespace {

// The constants are fitted to timings of an H100. Rates are per multiprocessor and clock, so that other GPUs scale by
// their description.
constexpr double kSustainedClock = 0.932;      // Of the peak, under the power limit.
constexpr double kSustainedBandwidth = 0.947;  // Of the data sheet's.
constexpr double kOverlapPower = 3.09;
constexpr double kReadScatterBytes = 16.2;  // What a run costs beyond its own bytes.
constexpr double kWriteScatterBytes = 93.5;
constexpr double kWriteWeight = 0.966;
constexpr double kStoreBytesPerClock = 39.8;
constexpr double kChunkClocks = 238;
constexpr double kInputClocks = 1230;   // A chunk's wait for an input that has all of its modes.
constexpr double kPiecesClocks = 700;   // The same for one that is read in pieces.
constexpr double kInputWeight = 0.728;  // Of a byte read, against one stored.
constexpr double kLoneIssueClocks = 3.97;
constexpr double kSharedIssueClocks = 3.46;
constexpr double kSingleWriteInstructions = 10.2;
constexpr double kDrainInstructions = 15.4;
constexpr double kBlockExchangeClocks = 400;
constexpr double kClusterExchangeClocks = 400;  // For each block.
constexpr double kLockstepClocks = 2200;        // More for that, where all warpgroups wait at once.
constexpr double kPassSeconds = 1.21e-06;
constexpr double kPassSlowdown = 1.13;
constexpr double kSplitSumsSpeedUp = 4;  // They are still in L2.

/// How much longer memory takes over short runs.
double scatter_factor(std::int64_t run_bytes, double extra_bytes) {
  return 1 + extra_bytes / static_cast<double>(std::min<std::int64_t>(run_bytes, 512));
}

/// For the parts of a row to share their statistics.
double exchange_clocks(const KernelSpec& spec) {
  const Tiling& tiling = spec.tiling;
  if (spec.finish.exchange_bytes == 0) return 0;
  if (tiling.cluster.columns == 1) return kBlockExchangeClocks;
  return kClusterExchangeClocks * tiling.cluster.columns + (tiling.teams == 1 ? kLockstepClocks : 0);
}

}  // namespace

double memory_seconds(double bytes, const Gpu& gpu) {
  return bytes / (kSustainedBandwidth * gpu.memory_bytes_per_second);
}
double clock_seconds(double clocks, const Gpu& gpu) { return clocks / (kSustainedClock * gpu.clock_hertz); }

double overlapped(double first, double second) {
  return std::pow(std::pow(first, kOverlapPower) + std::pow(second, kOverlapPower), 1 / kOverlapPower);
}

EpilogueWork epilogue_work(const Problem& problem, const Staging& staging, int row_mode, int column_mode,
                           bool loads_ahead) {
  EpilogueWork work{.instructions = epilogue_instructions(problem)};
  for (const OutputStaging& output : staging.outputs) {
    work.instructions += output.write == Write::kSingles ? kSingleWriteInstructions
                         : output.write == Write::kPairs ? 1.5
                                                         : 1;
    if (!output.tma) work.instructions += kDrainInstructions / (output.shifts ? 3 : output.vector);
  }
  double wait = !staging.inputs.empty() && !loads_ahead ? kInputClocks : kChunkClocks;
  for (std::size_t i = 0; i < staging.inputs.size(); ++i) {
    const Tensor& input = problem.inputs[i];
    if (input.strides[row_mode] == 0 || input.strides[column_mode] == 0) continue;
    work.input_bytes += staging.inputs[i].row_step > 0 ? kInputWeight * size_of(input.type) : 32;
    wait = std::max(wait,
                    (staging.inputs[i].read == Read::kPieces ? kPiecesClocks : kInputClocks) * (loads_ahead ? 1 : 2));
  }
  work.input_clocks = wait - kChunkClocks;
  return work;
}

double epilogue_clocks(const Problem& problem, const KernelSpec& spec, int sharers) {
  const Staging& staging = spec.finish.staging;
  const Tiling& tiling = spec.tiling;
  const double elements = tiling.slabs * tiling.width / 2.0;
  const double chunks = elements * 2 / (staging.chunk_slabs * staging.chunk_columns);
  const EpilogueWork work =
      epilogue_work(problem, staging, tiling.rows[0].mode, tiling.columns[0].mode, spec.finish.loads_ahead);
  double bytes = work.input_bytes;
  for (std::size_t i = 0; i < staging.outputs.size(); ++i) {
    bytes += size_of(problem.outputs[i].type) * scatter_factor(staging.outputs[i].run_bytes, kWriteScatterBytes);
  }
  // A warpgroup has one warp on each scheduler, which cannot issue in every clock.
  const double issue =
      elements * work.instructions * (sharers == 1 ? kLoneIssueClocks : kSharedIssueClocks * sharers / 2);
  return overlapped(issue + chunks * (kChunkClocks + work.input_clocks) + exchange_clocks(spec),
                    128 * elements * bytes * sharers / kStoreBytesPerClock);
}

double scattered_bytes(const Arrangement& arrangement, const Tiling& tiling) {
  const Problem& problem = arrangement.problem;
  const Product& product = arrangement.product();
  const Box tile = tiling.rows + tiling.columns;
  const auto weighted = [&](const Tensor& tensor, const Box& box, double extra_bytes = kReadScatterBytes) {
    return bytes_of(problem, tensor) * scatter_factor(run_bytes(tensor, box, problem), extra_bytes);
  };
  double bytes = weighted(product.a, tiling.rows + tiling.depths) +
                 weighted(product.b, tiling.columns + tiling.depths) * static_cast<double>(product.accumulators.size());
  for (const Tensor& input : problem.inputs) bytes += weighted(input, tile);
  for (const Tensor& output : problem.outputs)
    bytes += kWriteWeight * weighted(output, tile, kWriteScatterBytes) * tiling.splits;
  return bytes;
}

double traffic_bytes(const Problem& problem) {
  double bytes = problem.product ? bytes_of(problem, problem.product->a) + bytes_of(problem, problem.product->b) : 0;
  for (const Tensor& input : problem.inputs) bytes += bytes_of(problem, input);
  for (const Tensor& output : problem.outputs) bytes += bytes_of(problem, output);
  return bytes;
}

double map_seconds(const Problem& problem, const Gpu& gpu) {
  constexpr double kTermsPerClock = 12;
  double terms = problem.product ? 1 : 0;
  for (const std::int64_t extent : problem.extents) terms *= static_cast<double>(extent);
  return kPassSeconds + std::max(kPassSlowdown * memory_seconds(traffic_bytes(problem), gpu),
                                 clock_seconds(terms / (kTermsPerClock * gpu.multiprocessors), gpu));
}

double split_sums_seconds(const Arrangement& arrangement, int splits, const Gpu& gpu) {
  double bytes = 0;
  for (const Tensor& sums : arrangement.problem.outputs) bytes += bytes_of(arrangement.problem, sums) * (splits - 1);
  return memory_seconds(bytes, gpu) / kSplitSumsSpeedUp;
}

double passes_seconds(const Arrangement& arrangement, int splits, const Gpu& gpu) {
  double seconds = split_sums_seconds(arrangement, splits, gpu);
  for (const Pass& pass : arrangement.before) seconds += map_seconds(pass.problem, gpu);
  for (const Pass& pass : arrangement.after) seconds += map_seconds(pass.problem, gpu);
  return seconds;
}

}  // namespace einfuse::cuda
