#include "cuda/plan/map/layout.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/integers.hpp"
#include "cuda/codegen/epilogue_printer.hpp"
#include "problem/rewrite.hpp"

namespace einfuse::cuda::map {

ModeSet all_modes(const Problem& problem) { return modes_of(problem.extents); }

std::vector<const Tensor*> tensors_of(const Problem& problem) {
  std::vector<const Tensor*> tensors;
  tensors.reserve(problem.inputs.size() + problem.outputs.size());
  for (const Tensor& input : problem.inputs) tensors.push_back(&input);
  for (const Tensor& output : problem.outputs) tensors.push_back(&output);
  return tensors;
}

int fastest_mode(const Tensor& tensor) {
  const std::vector<int> order = in_order_of(tensor.strides, modes_of(tensor.strides));
  return order.empty() ? -1 : order.front();
}

int aligned_width(const Buffers& buffers, const Tensor& tensor, int mode, int most) {
  if (stride_of(tensor, mode) != 1) return 1;
  std::int64_t bits = most | std::max(1, buffers.alignment_of(tensor) / size_of(tensor.type));
  for (int other = 0; other < std::ssize(tensor.strides); ++other) {
    if (other != mode) bits |= tensor.strides[other];
  }
  return static_cast<int>(bits & -bits);
}

std::int64_t longest_axis(const Context& context) {
  return std::clamp<std::int64_t>(context.options.map.value_or(kLongestAxis), 2, kLongestAxis);
}

std::array<Problem, 2> halves(const Problem& problem, ModeSet modes) {
  const int mode = in_order_of(problem.extents, modes).back();
  const std::int64_t extent = problem.extents[mode];
  const std::int64_t cut = round_up(extent / 2, extent > std::int64_t{4} * kVectorBytes ? kVectorBytes : 1);
  return {sliced(problem, mode, 0, cut), sliced(problem, mode, cut, extent)};
}

std::int64_t axis_length(const Problem& problem, std::span<const int> modes, int chunk) {
  std::int64_t length = ceil_div(extent_of(problem, modes.front()), chunk);
  for (const int mode : modes.subspan(1)) length *= extent_of(problem, mode);
  return length;
}

Code declare_axis(KernelBuilder& kernel, const Problem& problem, std::span<const int> modes, int first, int chunk) {
  const std::int64_t extent = extent_of(problem, modes.front());
  Code text = Code("map::Axis<", first, ", ", chunk, ", ", kernel.word(axis_length(problem, modes, chunk)));
  text.add(", ", extent % chunk == 0 ? "Fixed<0>" : kernel.word(extent));
  for (std::size_t i = 0; i + 1 < modes.size(); ++i) {
    text.add(", ", kernel.divisor(ceil_div(extent_of(problem, modes[i]), i == 0 ? chunk : 1)));
  }
  return text.add(">");
}

Code pieces_of(int width) { return Code("map::Pieces<", width, ">"); }

Code declare_map_epilogue(KernelBuilder& kernel, Problem problem, const Buffers& buffers, std::span<const int> modes) {
  Node& node = problem.graph.nodes.front();
  const Tensor& output = problem.outputs.front();
  // A result saturates E5M2's infinities; a packed operand must keep them.
  const bool saturates = output.type == DType::kE5M2 && buffers[output.buffer].argument >= 0;
  if (problem.graph.nodes.size() == 1 && problem.outputs.size() == 1 && node.op == Op::kInput &&
      problem.inputs[node.slot].type == output.type && !saturates) {
    node.type = output.type;
  }
  return declare_epilogue(kernel, problem, modes);
}

std::string shape_of(const Problem& problem, std::span<const int> modes) {
  std::vector<std::int64_t> extents;
  for (std::size_t i = modes.size(); i-- > 0;) extents.push_back(extent_of(problem, modes[i]));
  return join(extents, "x");
}

}  // namespace einfuse::cuda::map
