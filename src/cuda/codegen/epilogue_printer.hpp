// Prints a Problem's graph as the `Epilogue` struct that device/epilogue/phases.hpp describes.
#pragma once

#include <span>
#include <vector>

#include "cuda/codegen/kernel_builder.hpp"
#include "problem/problem.hpp"

namespace einfuse::cuda {

/// The phase in which each node is computed: one after the last reduction that it depends on.
/// A reduction is fed in its own phase.
std::vector<int> phases_of(const Graph& graph);

/// Whether the cheaper forms of functions vanish in the rounding of each of these outputs.
bool are_narrow(const std::vector<Tensor>& outputs);

/// Whether a graph's code would be slow to compile with each function written out where it is used. It calls them
/// instead.
bool is_long(const Graph& graph);
/// For how many elements a graph's code may be repeated, for a kernel that compiles quickly. At least 1. If the
/// elements differ along just one mode, `along` has it.
int affordable_copies(const Graph& graph, ModeSet along = 0);

/// The `Reduction` type of a plain reduction.
Code reduction_of(const Node& node);

/// Prints a graph's leaves and pointwise nodes.
class Expressions {
 public:
  /// Gives each scalar that the graph reads its word.
  Expressions(KernelBuilder& kernel, const Problem& problem, const Graph& graph);

  [[nodiscard]] Code of(int id, const std::vector<Code>& arguments, bool narrow) const;

 private:
  const Graph& graph_;
  bool calls_functions_;
  std::vector<int> words_;
};

Code tensors_of(KernelBuilder& kernel, const std::vector<Tensor>& tensors, std::span<const int> modes);

/// A type of device/tile/lookup.hpp.
Code declare_lookup(KernelBuilder& kernel, const Lookup& lookup, std::span<const int> modes);

/// An epilogue's Inputs, Outputs, Indices and kDraws.
Members declare_tensors(KernelBuilder& kernel, const Problem& problem, std::span<const int> modes);

/// Declares the epilogue and returns its name. Tensors' strides are listed along `modes`. Reductions are numbered in
/// the graph's order; each is a sum, a maximum or a minimum.
Code declare_epilogue(KernelBuilder& kernel, const Problem& problem, std::span<const int> modes);

}  // namespace einfuse::cuda
