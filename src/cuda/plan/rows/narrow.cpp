#include "cuda/plan/rows/narrow.hpp"

#include <algorithm>
#include <utility>

#include "cuda/codegen/epilogue_printer.hpp"
#include "cuda/plan/rows/long_rows.hpp"

namespace einfuse::cuda::rows {
namespace {

class Narrower {
 public:
  Narrower(const Problem& problem, const Norm& norm, Buffers& buffers)
      : problem_(problem), along_(norm.along), norm_(norm), buffers_(buffers), kernel_(problem), pass_(problem) {
    for (Problem* part : {&kernel_, &pass_}) {
      part->outputs.clear();
      part->graph.results.clear();
    }
    pass_.product.reset();
    for (const int output : norm.early) add_output(kernel_, problem.graph.results[output], problem.outputs[output]);
    for (const Normalised& late : norm.late)
      add_output(pass_, problem.graph.results[late.output], problem.outputs[late.output]);
  }

  std::optional<NarrowRows> rewrite(int width) {
    const auto is_like_first = [&](const Tensor& output) { return output.type == pass_.outputs.front().type; };
    if (!are_narrow(pass_.outputs) || !std::ranges::all_of(pass_.outputs, is_like_first)) return std::nullopt;
    stored_ = pass_.outputs.front();
    const bool scales = stored_.type == DType::kF16;
    const bool has_parts = norm_.centres || scales;
    if (has_parts && problem_.extents[along_] % width != 0) return std::nullopt;

    int value = norm_.argument;
    if (has_parts) part_ = add_parts(pass_, along_, problem_.extents[along_] / width, width, width);
    if (norm_.centres) value = centred(value, width);
    if (scales) value = scaled(value);
    store(value);
    if (!read_stored_argument()) return std::nullopt;

    for (const auto& [node, tensor] : statistics_) add_output(kernel_, node, tensor);
    NarrowRows rows{simplified(pruned(std::move(kernel_))), std::nullopt, std::move(pass_)};
    if (has_parts) rows.request = {.width = width, .row_outputs = statistics_.size()};
    return rows;
  }

 private:
  int apply(Op op, const std::vector<int>& arguments) {
    return add_pointwise(kernel_.graph, op, DType::kF32, arguments);
  }
  int constant(float value) { return kernel_.graph.add({.value = {.real = value}}); }
  int over_part(Op op, int value) {
    const ModeSet along = mode_bit(along_);
    return kernel_.graph.add(
        {.op = op, .arguments = {value}, .modes = full_modes(problem_) & ~along, .reduced = along});
  }

  /// The kernel stores the statistic, and the pass undoes its effect with `inverse`.
  void hand_over(int statistic, Op inverse) {
    std::vector<int> modes = in_order_of(stored_.strides, full_modes(problem_) & ~mode_bit(along_));
    modes.insert(modes.begin(), part_);
    Tensor tensor = add_temporary(buffers_, pass_, DType::kF32, modes);
    inverses_.insert(inverses_.begin(), {inverse, tensor});
    // In the kernel, a statistic's stride along the cut mode steps from part to part.
    tensor.strides[along_] = tensor.strides[part_];
    tensor.strides.pop_back();
    statistics_.emplace_back(statistic, std::move(tensor));
  }

  int centred(int value, int width) {
    const int mean =
        apply(Op::kMultiply, {over_part(Op::kReduceSum, value), constant(1.0F / static_cast<float>(width))});
    hand_over(mean, Op::kAdd);
    return apply(Op::kSubtract, {value, mean});
  }

  /// The largest becomes 1024. The scale is bounded, so that its reciprocal is finite and no infinity spreads.
  int scaled(int value) {
    const int largest = over_part(Op::kReduceMax, apply(Op::kAbs, {value}));
    const int unbounded = apply(Op::kMultiply, {largest, constant(0x1p-10F)});
    const int scale = apply(Op::kMinimum, {apply(Op::kMaximum, {unbounded, constant(0x1p-120F)}), constant(0x1p120F)});
    hand_over(scale, Op::kMultiply);
    return apply(Op::kMultiply, {value, apply(Op::kDivide, {constant(1), scale})});
  }

  /// In the norm's own output, unless another output holds the value anyway.
  void store(int value) {
    for (std::size_t slot = 0; slot < kernel_.outputs.size(); ++slot) {
      if (kernel_.graph.results[slot] != value || kernel_.outputs[slot].type != stored_.type) continue;
      stored_ = kernel_.outputs[slot];
      return;
    }
    add_output(kernel_, value, stored_);
    stored_ = pass_.outputs.front();
  }

  /// False if the pass also reads another full array, which the kernel may have overwritten.
  bool read_stored_argument() {
    pass_.graph = rewritten(pass_.graph, [&](Graph& graph, const Node& node, int id) {
      if (id != norm_.argument) return graph.add(node);
      int value = graph.add(input_node(pass_, stored_, DType::kF32));
      for (const auto& [op, tensor] : inverses_)
        value = add_pointwise(graph, op, DType::kF32, {value, graph.add(input_node(pass_, tensor, DType::kF32))});
      return value;
    });
    pass_ = pruned(std::move(pass_));
    const ModeSet full = modes_of(stored_.strides);
    return std::ranges::count(pass_.inputs, full, [](const Tensor& input) { return modes_of(input.strides); }) == 1;
  }

  const Problem& problem_;
  int along_;
  const Norm& norm_;
  Buffers& buffers_;
  Problem kernel_;
  Problem pass_;
  int part_ = -1;  ///< The pass's.
  Tensor stored_;  ///< Where the kernel leaves the norm's argument.
  std::vector<std::pair<int, Tensor>> statistics_;
  std::vector<std::pair<Op, Tensor>> inverses_;
};

}  // namespace

std::optional<NarrowRows> narrow_rows(const Problem& problem, const Norm& norm, int width, Buffers& buffers) {
  return Narrower(problem, norm, buffers).rewrite(width);
}

}  // namespace einfuse::cuda::rows
