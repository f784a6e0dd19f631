// The rules of the Hopper product kernel, device/sm90.
#pragma once

#include <algorithm>

#include "cuda/plan/kernel/family.hpp"

namespace einfuse::cuda::sm90 {

const Family& family();

constexpr int kProducerThreads = 128;

/// A multiprocessor has 504 registers for a thread of each warpgroup.
inline int producer_registers(const Loaders& loaders) { return gathers(loaders) ? 72 : 24; }
inline int consumer_registers(const Loaders& loaders) { return (504 - producer_registers(loaders)) / 2; }

/// A compact kernel starts with 128 registers a thread, so that two warpgroups take half a multiprocessor's.
constexpr int kCompactThreadBound = 512;
constexpr int kCompactConsumerRegisters = 176;
inline bool may_be_compact(const Tiling& tiling) {
  return tiling.elastic() && tiling.teams > 1 && tiling.can_split_in_cluster();
}

/// Whether the next kernel finds too few idle multiprocessors to start on.
inline bool is_crowded(const Tiling& tiling, const Schedule& schedule, const Gpu& gpu) {
  return 2 * schedule.clusters > gpu.resident_clusters.at(tiling.cluster.blocks());
}

inline int shared_bytes_of(const Tiling& tiling, const Gpu& gpu) {
  constexpr int kReservedBytes = 1024;  // The system takes them from each block.
  return tiling.leaves_room ? (gpu.shared_bytes_per_block - kReservedBytes) / 2 : gpu.shared_bytes_per_block;
}

/// Consecutive blocks start on neighbouring multiprocessors, whose reads of the same lines merge on their way to L2.
/// But under a dependent launch each takes whichever multiprocessor falls idle. This tells whether the kernel needs
/// that merging more than the early start: it is long, and its small tiles without multicast would outrun L2.
bool needs_blocks_in_order(const Arrangement& arrangement, const Tiling& tiling, const Schedule& schedule,
                           const Gpu& gpu);

constexpr int kMostStages = 16;

/// The most blocks that share a tile's K range. One kernel serves each count.
constexpr int kMostClusterDepth = 6;

Summation summation_of(const Arrangement& arrangement, const Loaders& loaders);

inline bool allows_shared_depth(const Arrangement& arrangement) {
  return !arrangement.rows && !arrangement.route.detour && !arrangement.problem.batch_invariant;
}
/// Whether also each cluster takes one tile, and each of its blocks a part of K that is not empty.
bool may_share_depth(const Arrangement& arrangement, const Tiling& tiling, const Schedule& schedule);

bool has_light_epilogue(const Arrangement& arrangement);
/// Threads' stores arrive sooner than TMA's, which counts in the short calls that small tiles serve. They cost more
/// instructions, though.
inline bool drains_by_threads(const Tiling& tiling, bool light_epilogue) {
  constexpr int kWidest = 192;
  return tiling.elastic() && tiling.slabs == 1 && tiling.capacity <= kWidest && light_epilogue;
}

/// Whether an epilogue of so many instructions for each element would outgrow the instruction cache.
inline bool is_too_long_unrolled(const Tiling& tiling, double instructions) {
  constexpr double kMostInstructions = 2000;
  return tiling.slabs * std::max(tiling.width, tiling.capacity) / 2.0 * instructions > kMostInstructions;
}

/// How much longer a step takes where the consumers wait for each.
inline double waiting_factor(const Tiling& tiling) { return tiling.teams > 1 ? 1.365 : 1.05; }

/// The copies of one plane of an operand.
std::optional<TmaPlan> plan_copies(const Problem& problem, const KernelSpec& spec, Side side, int plane);

// The family's methods of these names.
std::vector<Tiling> shapes(const Arrangement& arrangement, const Loaders& loaders, const Context& context);
double least_seconds(const Arrangement& arrangement, const Tiling& tiling, const Gpu& gpu);
double seconds(const Arrangement& arrangement, const KernelSpec& spec, const Gpu& gpu);
KernelBuilder::Launch print_main_loop(const Choice& choice, Printing& printing);

}  // namespace einfuse::cuda::sm90
