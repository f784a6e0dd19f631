// Cuts reductions in two: one within each part of a row, and one that merges the parts.
#pragma once

#include <vector>

#include "epilogue/graph.hpp"

namespace einfuse::cuda::rows {

/// The slot of a kExp whose argument is at most 0, and 0 somewhere in its sum: there a cheap form loses nothing.
constexpr int kUnderMaximum = 1;

struct Cut {
  int along = 0;  ///< The mode that is cut into parts.
  int part = 0;   ///< A mode that no node has yet, which counts them.
  /// Whether exp(x - maximum) becomes the exponential that its part has summed, times one factor for the part.
  bool reuses_exponentials = false;
  /// Whether a softmax-weighted sum, or a search among the ties of an extremum, works from its part's own extremum.
  /// That saves a second product, where the parts cannot wait for each other.
  bool avoids_waits = false;

  [[nodiscard]] bool is_local(const Node& node) const { return is_reduction(node.op) && contains(node.modes, part); }
  [[nodiscard]] bool is_merge(const Node& node) const { return contains(node.reduced, part); }
};

/// Whether the node is the number of columns in a part, which a kernel knows without adding.
inline bool counts_columns(const Graph& graph, const Node& node) {
  return node.op == Op::kReduceSum && graph.nodes[node.arguments[0]].op == Op::kConstant;
}

/// Whether each node needs a sum of products other than through a reduction.
std::vector<bool> needs_sums(const Graph& graph);

/// The graph with each reduction of such a node, which must be over `cut.along`, as plain local reductions and plain
/// merges. No local reduction waits for the merge of its own pair. A selection is only local. Some nodes
/// may be left unused.
Graph split_reductions(const Graph& graph, const Cut& cut);

}  // namespace einfuse::cuda::rows
