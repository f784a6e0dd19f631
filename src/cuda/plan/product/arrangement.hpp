// The steps around a product kernel: packs before it, for what it cannot read, and a pass after it, for what it
// cannot finish.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "problem/problem.hpp"

namespace einfuse::cuda {

struct Route {
  bool swap = false;    ///< The kernel's rows are the product's N modes.
  bool pack_a = false;  ///< A and B are the product's, before any swap.
  bool pack_b = false;
  bool detour = false;        ///< The kernel stores bare sums, and a pass runs the epilogue on them.
  bool needs_detour = false;  ///< It would do so even without splits.
  int splits = 1;             ///< Parts of K, summed by that pass.
};

struct Pass {
  std::string purpose;
  Problem problem;
};

/// Asks that the kernel run the problem's reductions, which are all over one mode.
struct RowRequest {
  bool whole = false;  ///< If not, each warpgroup reduces only its own columns, and stores its own row outputs.
  int width = 0;       ///< Of a warpgroup's columns; 0 is any.
  std::size_t row_outputs = 0;  ///< The problem's last outputs, which do not vary along a warpgroup's columns.
};

/// How a kernel reduces along its columns: see src/cuda/plan/rows.
struct RowFusion {
  RowRequest request;
  int along = 0;
  Graph graph;                    ///< What the kernel runs. Its results are the problem's, then those of `outputs`.
  std::vector<Tensor> outputs{};  ///< The row outputs, which the arranged problem no longer lists.
  std::vector<int> summary{};     ///< The nodes that the parts of a row send each other.
};

struct Arrangement {
  Route route;
  Buffers buffers;  ///< The plan's, and the temporaries that this arrangement adds.
  std::vector<Pass> before;
  std::vector<Pass> after;

  /// What the kernel computes. A mode of extent 1 stands in for each of M, N and K that the product lacks.
  Problem problem;
  ModeLists modes;
  int split_mode = -1;  ///< On a detour, the last batch mode; neither operand has it.
  std::optional<RowFusion> rows{};

  [[nodiscard]] const Product& product() const { return *problem.product; }
  [[nodiscard]] const Tensor& first_output() const {
    return problem.outputs.empty() ? rows->outputs[0] : problem.outputs[0];
  }
};

/// The same modes with nothing on them. Those outside `kept` have extent 1.
Problem blank(const Problem& problem, ModeSet kept);

/// The type in which a graph reads a tensor of this type.
DType computing_type(DType type);

/// Moves the accumulators' distinct shares of an operand to multiples of `pitch`, and returns where they were.
std::vector<std::int64_t> renumber_shares(Product& product, bool is_a, std::int64_t pitch);

/// The type in which an operand is multiplied.
DType multiplied_type(const Product& product, const Tensor& operand);

Arrangement arrange(Problem problem, const Route& route, Buffers buffers);

/// Computes each accumulator as a problem of its own, into a temporary; the last problem is the epilogue.
std::vector<Problem> separate_accumulators(const Problem& problem, Buffers& buffers);

}  // namespace einfuse::cuda
