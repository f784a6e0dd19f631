#include "cuda/plan/rows/fusion.hpp"

#include <algorithm>
#include <bit>

#include "core/integers.hpp"
#include "cuda/plan/map/rewrite.hpp"
#include "cuda/plan/rows/split.hpp"

namespace einfuse::cuda::rows {
namespace {

constexpr int kLargestCluster = 8;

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
    if (needed[id] && (cut.is_local(nodes[id]) || (overwritten && !contains(nodes[id].modes, cut.along))))
      summary.push_back(id);
  }
  std::ranges::stable_sort(summary, {}, [&](int id) { return -size_of(nodes[id].type); });
  return summary;
}

}  // namespace

bool may_alias(const Tensor& output, const Tensor& input) {
  return size_of(output.type) == size_of(input.type) && output.strides == input.strides;
}

bool fuse_rows(Arrangement& arrangement, const RowRequest& request) {
  Problem& problem = arrangement.problem;
  const ModeSet reduced = std::ranges::find_if(problem.graph.nodes, is_reduction, &Node::op)->reduced;
  RowFusion fusion{.request = request, .along = std::countr_zero(reduced), .graph = problem.graph};
  if (std::ranges::count(arrangement.modes.n, fusion.along) == 0) return false;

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

std::vector<Config> fitted_shapes(const Arrangement& arrangement, const std::vector<Config>& shapes) {
  const RowRequest& request = arrangement.rows->request;
  const std::int64_t length = arrangement.problem.extents[arrangement.rows->along];
  const bool has_clusters = std::ranges::any_of(shapes, [](const Config& shape) { return shape.cluster() > 1; });
  std::vector<Config> fitted;
  for (Config shape : shapes) {
    if (request.width != 0 && shape.width != request.width) continue;
    if (request.whole) {
      const std::int64_t blocks = ceil_div(length, shape.tile_columns());
      const bool side_by_side = shape.group_columns > 1;
      if (shape.cluster_columns > 1 || (side_by_side && (inboxes_of(shape) > 1 || length <= shape.width))) continue;
      if (blocks > (has_clusters && !side_by_side && shape.cluster_rows == 1 ? kLargestCluster : 1)) continue;
      shape.cluster_columns = static_cast<int>(blocks);
    }
    fitted.push_back(shape);
  }
  return fitted;
}

Box columns_of(const Arrangement& arrangement, int length) {
  Box box{{.mode = arrangement.rows->along, .size = length}};
  for (const int mode : arrangement.modes.n) {
    if (mode != box[0].mode) box.push_back({.mode = mode});
  }
  return box;
}

int parts_of(const RowFusion& fusion, const Config& config) {
  return fusion.request.whole ? config.group_columns * config.cluster_columns : 1;
}

int exchange_bytes(const RowFusion& fusion, const Config& config) {
  constexpr int kQuads = 8;
  constexpr int kSetsPerInbox = 2 * 4;  // Two for each warp.
  const int parts = parts_of(fusion, config);
  if (parts == 1) return 0;
  int summary = 0;
  for (const int id : fusion.summary) summary += size_of(fusion.graph.nodes[id].type);
  const std::int64_t row = round_up(summary, size_of(fusion.graph.nodes[fusion.summary.front()].type));
  const auto message = static_cast<int>(round_up(2 * row * config.slabs, 16));
  return inboxes_of(config) * kSetsPerInbox * (parts * kQuads * message + 8);
}

}  // namespace einfuse::cuda::rows
