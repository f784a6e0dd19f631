#include "cuda/plan/rows/fusion.hpp"

#include <algorithm>
#include <limits>

#include "core/integers.hpp"
#include "cuda/plan/rows/split.hpp"
#include "problem/rewrite.hpp"

namespace einfuse::cuda::rows {
namespace {

/// Widest first, so that their struct has no gaps.
std::vector<int> summary_of(const Problem& problem, const RowFusion& fusion) {
  const Cut cut{.along = fusion.along, .part = problem.rank()};
  const std::vector<Node>& nodes = fusion.graph.nodes;
  const std::vector<bool> needed = needed_by(fusion.graph, fusion.graph.results, true);
  std::vector<int> summary;
  for (int id = 0; id < std::ssize(nodes); ++id) {
    // A part that sends an input has read it, and so the first part may overwrite it.
    const bool overwritten =
        nodes[id].op == Op::kInput && std::ranges::any_of(fusion.outputs, [&](const Tensor& output) {
          return may_alias(output, problem.inputs[nodes[id].slot]);
        });
    const bool is_statistic = cut.is_local(nodes[id]) && !counts_columns(fusion.graph, nodes[id]);
    if (needed[id] && (is_statistic || (overwritten && !contains(nodes[id].modes, cut.along)))) summary.push_back(id);
  }
  std::ranges::stable_sort(summary, {}, [&](int id) { return -size_of(nodes[id].type); });
  return summary;
}

/// Turns comparisons of a column's index with a value of its row into comparisons of 32-bit distances from the
/// thread's first column. A kIndex of type i32 is a column's distance; one that lacks `along` is taken at that column.
Graph with_narrow_comparisons(const Graph& graph, const Problem& problem, int along) {
  return rewritten(graph, [&](Graph& result, Node node, int) {
    const bool compares = node.op >= Op::kLess && node.op <= Op::kNotEqual;
    for (int side = 0; compares && side < 2; ++side) {
      Node index = result.nodes[node.arguments[side]];
      int bound = node.arguments[1 - side];
      if (index.op != Op::kIndex || problem.indices[index.slot][along] != 1) continue;
      if (contains(result.nodes[bound].modes, along)) continue;
      // Far from every index, and from where the subtraction would wrap.
      constexpr std::int64_t kFar = std::int64_t{1} << 62;
      for (const auto& [op, limit] : {std::pair(Op::kMaximum, -kFar), std::pair(Op::kMinimum, kFar)}) {
        bound = add_pointwise(result, op, index.type,
                              {bound, result.add({.type = index.type, .value = {.integer = limit}})});
      }
      index.modes &= ~mode_bit(along);
      const int distance = add_pointwise(result, Op::kSubtract, index.type, {bound, result.add(index)});
      node.arguments[1 - side] = add_pointwise(result, Op::kCast, DType::kI32, {distance});
      result.nodes.back().storage = DType::kI32;
      node.arguments[side] =
          result.add({.op = Op::kIndex, .type = DType::kI32, .modes = mode_bit(along), .slot = index.slot});
      break;
    }
    return result.add(std::move(node));
  });
}

/// Lets the search for a first column, as `argmax` has it, compare positions in 32 bits.
Graph with_narrow_searches(const Graph& graph, const Problem& problem, int along) {
  return rewritten(graph, [&](Graph& result, Node node, int) {
    const Node choice = node.op == Op::kReduceMin ? result.nodes[node.arguments[0]] : Node{};
    if (choice.op != Op::kWhere || node.type != DType::kI64) return result.add(std::move(node));
    Node index = result.nodes[choice.arguments[1]];
    const Node otherwise = result.nodes[choice.arguments[2]];
    if (index.op != Op::kIndex || index.modes != mode_bit(along) || problem.indices[index.slot][along] != 1 ||
        otherwise.op != Op::kConstant || otherwise.value.integer != std::numeric_limits<std::int64_t>::max()) {
      return result.add(std::move(node));
    }
    const auto cast = [&](int value, DType type) {
      const int id = add_pointwise(result, Op::kCast, type, {value});
      result.nodes[id].storage = type;
      return id;
    };
    const int distance = result.add({.op = Op::kIndex, .type = DType::kI32, .modes = index.modes, .slot = index.slot});
    index.modes = 0;
    const int column = add_pointwise(result, Op::kAdd, DType::kI32, {cast(result.add(index), DType::kI32), distance});
    const int none = result.add({.type = DType::kI32, .value = {.integer = std::numeric_limits<std::int32_t>::max()}});
    node.type = DType::kI32;
    node.arguments[0] = add_pointwise(result, Op::kWhere, DType::kI32, {choice.arguments[0], column, none});
    const int found = result.add(std::move(node));
    const int is_none = add_pointwise(result, Op::kEqual, DType::kBool, {found, none});
    return add_pointwise(result, Op::kWhere, DType::kI64, {is_none, choice.arguments[2], cast(found, DType::kI64)});
  });
}

}  // namespace

bool may_alias(const Tensor& output, const Tensor& input) {
  return size_of(output.type) == size_of(input.type) && output.strides == input.strides;
}

bool fuse_rows(Arrangement& arrangement, const RowRequest& request) {
  Problem& problem = arrangement.problem;
  const ModeSet reduced = std::ranges::find_if(problem.graph.nodes, is_reduction, &Node::op)->reduced;
  RowFusion fusion{.request = request, .along = first_mode(reduced), .graph = {}};
  if (std::ranges::count(arrangement.modes.n, fusion.along) == 0 || fusion.along == arrangement.ragged_mode)
    return false;

  fusion.graph =
      with_narrow_searches(with_narrow_comparisons(problem.graph, problem, fusion.along), problem, fusion.along);
  const std::size_t staged = problem.outputs.size() - request.row_outputs;
  fusion.outputs.assign(problem.outputs.begin() + static_cast<std::ptrdiff_t>(staged), problem.outputs.end());
  problem.outputs.resize(staged);
  problem.graph.results.resize(staged);
  if (request.whole) {
    fusion.graph =
        split_reductions(fusion.graph, {.along = fusion.along, .part = problem.rank(), .reuses_exponentials = true});
    fusion.summary = summary_of(problem, fusion);
  }
  arrangement.rows = std::move(fusion);
  return true;
}

bool span_rows(const Arrangement& arrangement, bool has_clusters, Tiling& tiling) {
  const RowRequest& request = arrangement.rows->request;
  if (request.width != 0 && tiling.width != request.width) return false;
  if (!request.whole) return true;
  const std::int64_t length = arrangement.problem.extents[arrangement.rows->along];
  const std::int64_t blocks = ceil_div(length, tiling.tile_columns());
  const bool side_by_side = tiling.group_columns > 1;
  if (tiling.cluster.columns > 1 || (side_by_side && (inboxes_of(tiling) > 1 || length <= tiling.width))) return false;
  if (blocks > (has_clusters && !side_by_side && tiling.cluster.rows == 1 ? kLargestCluster : 1)) return false;
  tiling.cluster.columns = static_cast<int>(blocks);
  return true;
}

Box columns_of(const Arrangement& arrangement, int length) {
  Box box{{.mode = arrangement.rows->along, .size = length}};
  for (const int mode : arrangement.modes.n) {
    if (mode != box[0].mode) box.push_back({.mode = mode});
  }
  return box;
}

}  // namespace einfuse::cuda::rows
