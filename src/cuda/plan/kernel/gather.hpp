// How threads copy an operand into a stage: the plan of device/tile/gather.hpp.
#pragma once

#include <optional>
#include <vector>

#include "cuda/plan/kernel/family.hpp"

namespace einfuse::cuda {

/// The ways to gather both operands, the widest copies first. A loader is MN-major only if `transposes`.
std::vector<Loaders> gather_loaders(const Arrangement& arrangement, bool transposes);

struct GatherPlan {
  std::vector<Axis> threads;  ///< Their pitches count threads.
  std::vector<Axis> rounds;   ///< Their pitches count rounds.
  int thread_count = 1;
  int round_count = 1;
  int copies = 0;  ///< Of each thread in each step, for all accumulators.
  int copy_bytes = 0;
};

/// Spreads an operand's stage over the gathering threads. There is no plan if each would have too many copies.
std::optional<GatherPlan> plan_gather(const KernelSpec& spec, Side side);

/// What gathering one stage takes.
struct GatherCost {
  double l2_bytes = 0;       ///< In whole sectors.
  double port_clocks = 0;    ///< Of the multiprocessor's path through L1 into shared memory.
  double runs_per_byte = 0;  ///< The separate stretches of memory beyond those of long runs.
  bool through_registers = false;
};

GatherCost gather_cost(const Problem& problem, const KernelSpec& spec, Side side);

/// Adds what Gather needs to the operand's declaration.
void declare_gather(const Choice& choice, Side side, Printing& printing);

/// "K-major by 16-byte copies".
std::string describe_gather(const OperandPlan& operand);

}  // namespace einfuse::cuda
