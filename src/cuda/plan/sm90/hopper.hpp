// The rules of the Hopper product kernel, device/sm90.
#pragma once

#include "cuda/plan/kernel/family.hpp"

namespace einfuse::cuda::sm90 {

const Family& family();

constexpr int kProducerThreads = 128;

/// A multiprocessor has 504 registers for a thread of each warpgroup.
int producer_registers(const Arrangement& arrangement, const Loaders& loaders, const Tiling& tiling);
inline int consumer_registers(int of_producer) { return (504 - of_producer) / 2; }

/// A compact kernel starts with 128 registers a thread, so that two warpgroups take half a multiprocessor's.
constexpr int kCompactThreadBound = 512;
inline int compact_consumer_registers(int of_producer) { return (3 * 128 - of_producer) / 16 * 8; }

inline bool has_light_epilogue(const Problem& problem) {
  constexpr double kHeavyInstructions = 8;
  return epilogue_instructions(problem) < kHeavyInstructions;
}

Summation summation_of(const Arrangement& arrangement, const Loaders& loaders);

/// The accumulators that one instruction covers.
inline int joined_accumulators(const Arrangement& arrangement) {
  return arrangement.problem.is_coded() || decodes(arrangement.product()) ? 1 : arrangement.accumulators();
}

/// The blocks among which an operand's copies are divided when they share it. Slices are divided at run time.
inline int issuers_of(const KernelSpec& spec, Side side) {
  if (spec.tiling.elastic()) return spec.tiling.slices(side) ? 1 : 2;
  return spec.operands[side].sharers;
}

/// The copies of one plane of an operand.
std::optional<TmaPlan> plan_copies(const Problem& problem, const KernelSpec& spec, Side side, const Tensor& plane);

// The family's methods of these names.
std::vector<Tiling> tilings(const Arrangement& arrangement, const Loaders& loaders, Breadth breadth,
                            const Context& context);
KernelBuilder::Launch print_main_loop(const Choice& choice, Printing& printing);

}  // namespace einfuse::cuda::sm90
