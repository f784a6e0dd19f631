#include "cuda/plan/map/select.hpp"

#include <algorithm>

#include "core/integers.hpp"
#include "cuda/codegen/epilogue_printer.hpp"
#include "cuda/plan/map/layout.hpp"
#include "cuda/plan/rewrite/selection.hpp"

namespace einfuse::cuda {
namespace map {
namespace {

constexpr int kBlockThreads = 256;

/// Fewer lanes merge sooner, but search longer for each successor.
int lanes_for(std::int64_t length) { return length <= 256 ? 8 : length <= 2048 ? 32 : kBlockThreads; }

/// The problem's first index is the position of each row's first element. Rows are cut off at the position `end`.
void add_step(const Problem& problem, std::int64_t end, std::string_view purpose, Context& context) {
  const Node& top = problem.graph.nodes[problem.graph.results[0]];
  const ModeSet rows = modes_of(problem.outputs[0].strides);
  const std::vector<int> kept = rows == 0 ? std::vector{-1} : in_order_of(problem.outputs[0].strides, rows);
  const std::int64_t length = elements_in(problem, top.reduced);
  const int lanes = lanes_for(length);
  context.plan.steps.push_back(KernelBuilder::build(context.gpu, [&](KernelBuilder& kernel) -> KernelBuilder::Launch {
    Members config;
    config.integer("kThreads", kBlockThreads).integer("kLanes", lanes);
    config.type("Kept", declare_axis(kernel, problem, kept, 0, 1)).type("Count", kernel.word(top.slot));
    config.type("Length", kernel.word(length)).type("End", kernel.word(end));
    const Code tensors = kernel.declare("Tensors", declare_tensors(kernel, problem, kept));
    return {.name = "einfuse_select",
            .header = "map/select.hpp",
            .entry = Code("map::Selector<", kernel.declare("Config", config), ", ", tensors, ">::run"),
            .description = concat(purpose, ": select ", top.slot, " of ", length, " for each of ",
                                  shape_of(problem, kept), ", ", lanes, " threads a row"),
            .blocks = ceil_div(elements_in(problem, rows), kBlockThreads / lanes),
            .threads = kBlockThreads,
            .shared_bytes = lanes > 32 ? lanes / 32 * kVectorBytes : 0};
  }));
  check_count_of(context.plan.steps);
}

/// The length of the parts into which a row is cut, so that each axis fits the kernel and few rows fill the GPU.
std::int64_t part_length_of(std::int64_t length, std::int64_t rows, int count, const Context& context) {
  constexpr std::int64_t kShortestPart = 8192;
  constexpr int kBlocksPerMultiprocessor = 4;
  const std::int64_t even = ceil_div(length, ceil_div(kBlocksPerMultiprocessor * context.gpu.multiprocessors, rows));
  // Each part gives `count` candidates, which must be far fewer than its elements.
  return std::max(std::min(std::max(even, kShortestPart), longest_axis(context)), std::int64_t{16} * count);
}

}  // namespace
}  // namespace map

void plan_selection(const Problem& problem, std::string_view purpose, Context& context) {
  const Node& top = problem.graph.nodes[problem.graph.results[0]];
  const int along = first_mode(top.reduced);
  const ModeSet kept = modes_of(problem.outputs[0].strides);
  const std::int64_t rows = elements_in(problem, kept);
  if (rows > map::longest_axis(context)) {
    for (const Problem& half : map::halves(problem, kept)) plan_selection(half, purpose, context);
    return;
  }

  const std::int64_t length = problem.extents[along];
  const std::int64_t part_length = map::part_length_of(length, rows, top.slot, context);
  Problem parts = problem;
  parts.indices = {Strides(parts.extents.size())};
  if (part_length >= length) return map::add_step(parts, length, purpose, context);

  Candidates candidates = candidates_of(problem, 0, ceil_div(length, part_length), DType::kI64, context.plan.buffers);
  parts.outputs = {candidates.values, candidates.positions};
  const int part = add_mode(parts, ceil_div(length, part_length), "part");
  parts.extents[along] = parts.indices[0][part] = part_length;
  for (Tensor& input : parts.inputs) input.strides[part] = part_length;
  for (Tensor& output : parts.outputs) std::swap(output.strides[part], output.strides[along]);
  map::add_step(parts, length, purpose, context);
  plan_selection(candidates.merge, purpose, context);
}

}  // namespace einfuse::cuda
