// The rules of the Hopper product kernel, device/sm90.
#pragma once

#include <algorithm>

#include "cuda/plan/product/family.hpp"

namespace einfuse::cuda::sm90 {

const Family& family();

constexpr int kProducerThreads = 128;
inline bool gathers(const Readings& readings) { return readings.a.gather + readings.b.gather > 0; }

/// A multiprocessor has 504 registers for a thread of each warpgroup.
inline int producer_registers(const Readings& readings) { return gathers(readings) ? 72 : 24; }
inline int consumer_registers(const Readings& readings) { return (504 - producer_registers(readings)) / 2; }

/// A compact kernel starts with 128 registers a thread, so that two warpgroups take half a multiprocessor's.
constexpr int kCompactThreadBound = 512;
constexpr int kCompactConsumerRegisters = 176;
inline bool may_be_compact(const Config& config) {
  return config.elastic() && config.teams > 1 && config.can_share_depth();
}

/// Whether the next kernel finds too few idle multiprocessors to start on.
inline bool is_crowded(const Config& config, const Grid& grid, const Gpu& gpu) {
  return 2 * grid.clusters > gpu.resident_clusters.at(config.cluster());
}

inline int shared_bytes_of(const Config& config, const Gpu& gpu) {
  constexpr int kReservedBytes = 1024;  // The system takes them from each block.
  return config.leaves_room ? (gpu.shared_bytes_per_block - kReservedBytes) / 2 : gpu.shared_bytes_per_block;
}

/// Consecutive blocks start on neighbouring multiprocessors, whose reads of the same lines merge on their way to L2.
/// But under a dependent launch each takes whichever multiprocessor falls idle. This tells whether the kernel needs
/// that merging more than the early start: it is long, and its small tiles without multicast would outrun L2.
bool needs_blocks_in_order(const Arrangement& arrangement, const Config& config, const Grid& grid, const Gpu& gpu);

constexpr int kMostStages = 16;

/// The most blocks that share a tile's K range. One kernel serves each count.
constexpr int kMostDepthParts = 6;

/// See Method in device/sm90/multiply.hpp.
enum class Method : std::uint8_t { kDirect, kPromoted, kFromRegisters };
Method method_of(const Arrangement& arrangement, const Readings& readings);

inline bool allows_shared_depth(const Arrangement& arrangement) {
  return !arrangement.rows && !arrangement.route.detour && !arrangement.problem.batch_invariant;
}
/// Whether also each cluster takes one tile, and each of its blocks a part of K that is not empty.
bool may_share_depth(const Arrangement& arrangement, const Config& config, const Grid& grid);

bool has_light_epilogue(const Arrangement& arrangement);
/// Threads' stores arrive sooner than TMA's, which counts in the short calls that small tiles serve. They cost more
/// instructions, though.
inline bool drains_by_threads(const Config& config, bool light_epilogue) {
  constexpr int kWidest = 192;
  return config.elastic() && config.slabs == 1 && config.capacity <= kWidest && light_epilogue;
}

/// Whether an epilogue of so many instructions for each element would outgrow the instruction cache.
inline bool is_too_long_unrolled(const Config& config, double instructions) {
  constexpr double kMostInstructions = 2000;
  return config.slabs * std::max(config.width, config.capacity) / 2.0 * instructions > kMostInstructions;
}

/// How much longer a step takes where the consumers wait for each.
inline double waiting_factor(const Config& config) { return config.teams > 1 ? 1.365 : 1.05; }

/// A's copies or those of one accumulator's share of B.
std::optional<TmaPlan> plan_operand(const Arrangement& arrangement, const Design& design, bool is_a, int accumulator);

// The family's methods of these names.
std::vector<Config> shapes(const Arrangement& arrangement, const Readings& readings, const Context& context);
double least_seconds(const Arrangement& arrangement, const Config& config, const Gpu& gpu);
double seconds(const Arrangement& arrangement, const Design& design, const Gpu& gpu);
KernelBuilder::Launch print_main_loop(const Choice& choice, Printing& printing);

}  // namespace einfuse::cuda::sm90
