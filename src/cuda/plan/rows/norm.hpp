// Recognises LayerNorm and RMSNorm in a graph.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "problem/problem.hpp"

namespace einfuse::cuda::rows {

/// A kernel holds a row of this length at little cost. Norms of longer ones have further routes.
constexpr std::int64_t kLongestPlainNorm = 1024;

/// An output that is the norm, times or plus values that need no sums.
struct Normalised {
  int output = 0;
  int mean = -1;                            ///< The node that LayerNorm subtracts.
  int factor = -1;                          ///< The reciprocal deviation.
  std::vector<std::pair<Op, int>> steps{};  ///< What follows, in order: an operation and its other argument.
};

struct Norm {
  int along = 0;
  int argument = -1;
  bool centres = false;  ///< It is LayerNorm, and not RMSNorm.
  std::vector<Normalised> late{};
  std::vector<int> early{};  ///< The other outputs. They wait for no reduction.
};

/// There is none unless the norm is in f32 and of the sums, its statistics are the only reductions, and each output has
/// all modes.
std::optional<Norm> norm_of(const Problem& problem);

}  // namespace einfuse::cuda::rows
