// Prints a Problem's graph as the `Epilogue` struct that device/epilogue/phases.hpp describes.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cuda/codegen/kernel_builder.hpp"
#include "problem/problem.hpp"

namespace einfuse::cuda {

/// The phase in which each node is computed: one after the last reduction that it depends on.
/// A reduction is fed in its own phase.
std::vector<int> phases_of(const Graph& graph);

/// Declares the epilogue and returns its name. Tensors' strides are listed along `modes`. Reductions are numbered in
/// the graph's order; each is a sum, a maximum or a minimum.
std::string declare_epilogue(KernelBuilder& kernel, const Problem& problem, std::span<const int> modes);

}  // namespace einfuse::cuda
