// Rewrites of a Problem that let it run as several passes.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "problem/problem.hpp"

namespace einfuse {

/// The same modes with nothing on them. Those outside `kept` have extent 1.
Problem blank(const Problem& problem, ModeSet kept);

/// Builds a new graph from the nodes in order. `visit` gets the new graph, a node whose arguments already refer to it,
/// and the node's old number; it adds what it likes and returns the node that stands for the old one.
Graph rewritten(const Graph& graph, const std::function<int(Graph&, Node, int)>& visit);

/// Adds a pointwise node of the arguments' modes.
int add_pointwise(Graph& graph, Op op, DType type, std::vector<int> arguments);

/// The same problem with kReduceSumExp and kReduceSquaredDeviation written out as plain sums.
Problem with_plain_reductions(Problem problem);

/// The same problem without the nodes, inputs, scalars and indices that no result needs.
Problem pruned(Problem problem);

/// Whether an input varies along the groups of which each row meets one.
bool has_group_inputs(const Problem& problem);

/// Whether the product's epilogue reduces nothing, and each output has all its modes.
bool has_pointwise_epilogue(const Problem& problem);

/// If the graph reads none, the product goes too.
Problem without_unused_accumulators(Problem problem);

/// The pruned problem that stores these nodes to these outputs. The modes keep their numbers.
Problem extracted(Problem problem, std::vector<int> nodes, std::vector<Tensor> outputs);

/// As `extracted`, but simplified, and with no product if the nodes need none.
Problem part_of(const Problem& problem, std::vector<int> nodes, std::vector<Tensor> outputs);

/// Adds an input and returns a node, not yet in the graph, that reads it.
Node input_node(Problem& problem, Tensor tensor, DType type);
/// The same, unless the problem has that input already.
Node shared_input_node(Problem& problem, Tensor tensor, DType type);

/// Adds a mode that no tensor or node has, and returns its number.
int add_mode(Problem& problem, std::int64_t extent, std::string name);

/// Cuts `along` into `count` parts of `width` positions, which start `pitch` apart, and returns the mode that counts
/// them.
int add_parts(Problem& problem, int along, std::int64_t count, std::int64_t width, std::int64_t pitch);

inline void add_output(Problem& problem, int node, Tensor output) {
  problem.graph.results.push_back(node);
  problem.outputs.push_back(std::move(output));
}

/// A new dense tensor in workspace, over these modes of the problem, the first fastest.
Tensor add_temporary(Buffers& buffers, const Problem& problem, DType type, std::span<const int> modes);

/// An operand's planes are the matrices that the accumulators read of it. This moves the distinct ones to multiples of
/// `pitch`, and returns where they were.
std::vector<Plane> renumber_planes(Product& product, bool of_a, std::int64_t pitch);

/// The part of a problem in which `mode` runs from `begin` to `end`. Addends go with the start of a contracted mode.
/// It is no mode of the product's groups. See also `slicing_unit_of`.
Problem sliced(Problem problem, int mode, std::int64_t begin, std::int64_t end);

/// The modes whose stride is not 0.
ModeSet modes_of(const Strides& strides);

/// The product of the extents, or the largest i64 if that is less.
std::int64_t elements_in(const Problem& problem, ModeSet modes);
double bytes_of(const Problem& problem, const Tensor& tensor);

/// The modes from the tensor's fastest to its slowest; then those that it lacks, the problem's last first.
std::vector<int> in_order_of(const Strides& strides, ModeSet modes);

/// Whether each node is one of `roots` or is needed by one. Unless `through_reductions`, a reduction counts as a leaf.
std::vector<bool> needed_by(const Graph& graph, std::span<const int> roots, bool through_reductions);

}  // namespace einfuse
