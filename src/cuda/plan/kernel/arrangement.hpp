// The steps around a product kernel: packs before it, for what it cannot read, and a pass after it, for what it
// cannot finish.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <array>
#include "cuda/plan/options.hpp"
#include "cuda/plan/rewrite/pass.hpp"

namespace einfuse::cuda {

/// A product's operands. A kernel's rows come from A, and its columns from B.
enum Side : std::uint8_t { kA, kB };
constexpr std::array<Side, 2> kSides{kA, kB};
constexpr Side other(Side side) { return side == kA ? kB : kA; }
template <class Value>
using PerSide = std::array<Value, 2>;

inline const Tensor& operand_of(const Product& product, Side side) { return side == kA ? product.a : product.b; }
inline Tensor& operand_of(Product& product, Side side) { return side == kA ? product.a : product.b; }
/// The operand's own modes: M or N.
inline const std::vector<int>& modes_on(const ModeLists& modes, Side side) { return side == kA ? modes.m : modes.n; }

/// Whether a kernel of this product decodes A in registers: A holds codes, or plain 8-bit numbers, beside 16 bits.
bool decodes(const Product& product);
/// The operand that has a plane for each accumulator. The accumulators share the other.
inline Side plane_side_of(const Product& product) { return decodes(product) ? kA : kB; }

/// The two parts of a complex product share both operands.
inline int plane_count_of(const Product& product) {
  return is_complex(product.operand_type) ? 1 : static_cast<int>(product.accumulators.size());
}

struct Route {
  bool swap = false;          ///< The kernel's rows are the product's N modes.
  Pack pack = Pack::kNone;    ///< A and B are the product's, before any swap.
  bool detour = false;        ///< The kernel stores bare sums, and a pass runs the epilogue on them.
  bool needs_detour = false;  ///< It would do so even without splits.
  int splits = 1;             ///< Ranges of K, summed by that pass.

  [[nodiscard]] bool packs(Side side) const {
    return pack == Pack::kBoth || pack == (side == kA ? Pack::kA : Pack::kB);
  }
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
  /// With addends, all summands lie end to end along the K mode, and these are their depths. Each starts at a multiple
  /// of `summand_unit` elements.
  std::vector<std::int64_t> summand_depths{};
  /// With groups, the mode of their rows, which is the only one on its side or along K; and their own, which is a batch
  /// mode.
  int ragged_mode = -1;
  int group_mode = -1;

  [[nodiscard]] bool has_groups() const { return group_mode >= 0; }
  /// Whether each tile has rows of one group, and whether each sums those of one.
  [[nodiscard]] bool picks_rows() const { return has_groups() && !product().groups->sums_rows; }
  [[nodiscard]] bool sums_rows() const { return has_groups() && product().groups->sums_rows; }
  /// Where a tile picks rows, the operand that has them. A decoded one holds the groups' weights.
  [[nodiscard]] Side ragged_side() const { return picks_rows() && decodes(product()) ? kB : kA; }
  [[nodiscard]] const Product& product() const { return *problem.product; }
  [[nodiscard]] int accumulators() const { return static_cast<int>(product().accumulators.size()); }
  [[nodiscard]] int summand_unit() const { return 128 / size_of(product().operand_type); }
  [[nodiscard]] const Tensor& first_output() const {
    return problem.outputs.empty() ? rows->outputs[0] : problem.outputs[0];
  }
};

/// Calls `visit` with a problem for each summand, in the order of the sum. Each has its own operands and depth.
void for_each_summand(const Arrangement& arrangement, const std::function<void(const Problem&)>& visit);

/// The type in which an operand is multiplied.
DType multiplied_type(const Product& product, const Tensor& operand);

struct Detour {
  Problem product;  ///< Stores the sums.
  Problem finish;   ///< Reads them. Its last mode counts the splits.
};

/// Neither problem is simplified, so both keep the numbers of the modes.
Detour take_detour(const Problem& problem, int splits, Buffers& buffers);

/// Whether the route leaves the rows of the product's groups as a kernel needs them, packs no operand that has a
/// lookup, and makes A of an operand that must be decoded.
bool suits_routing(const Problem& problem, const Route& route);

/// The problem with its extents as an operand's tensor counts them: along a packed mode, in bytes.
Problem as_stored(Problem problem, Side side);

/// The bytes that a product is expected to read of an operand's plane. Groups with no row are not read.
double bytes_read_of(const Problem& problem, Side side);

Arrangement arrange(Problem problem, const Route& route, Buffers buffers);

/// Computes each accumulator as a problem of its own, into a temporary; the last problem is the epilogue.
std::vector<Problem> separate_accumulators(const Problem& problem, Buffers& buffers);

}  // namespace einfuse::cuda
