#include "cuda/plan/sm90/parts.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/integers.hpp"
#include "cuda/plan/map/rewrite.hpp"
#include "cuda/plan/product/cost.hpp"
#include "epilogue/builder.hpp"

namespace einfuse::cuda::sm90 {
namespace {

constexpr int kProducts = 6;
constexpr int kStepDepth = 64;
// As PartWeights in device/sm90/multiply.hpp undoes it. No scaled part exceeds the high one, so none overflows sooner.
constexpr double kPartScale = 128;
constexpr double kLargestBf16 = 0x1.FEp127;
constexpr double kLargestF32 = 0x1.FFFFFEp127;
// Tensor cores truncate within a step. Only in a sum this long does f32's own rounding outweigh that.
constexpr std::int64_t kShortestSum = 512;

/// Rounds toward zero, so that the parts share a sign and their products overflow to the same infinity.
Wire leading_bits(GraphBuilder& graph, Wire x) {
  const auto rounded = [&](Wire value) { return graph.cast(value, DType::kBF16, DType::kF32); };
  const Wire below = graph.pointwise(Op::kMinimum, {x, x.like(kLargestBf16)});
  const Wire nearest = rounded(graph.pointwise(Op::kMaximum, {below, x.like(-kLargestBf16)}));
  const Wire too_far =
      graph.pointwise(Op::kLess, {graph.pointwise(Op::kAbs, {x}), graph.pointwise(Op::kAbs, {nearest})});
  return graph.pointwise(Op::kWhere, {too_far, rounded(nearest * x.like(1 - 0x1p-8)), nearest});
}

/// One operand's factor in each product. An infinity or NaN enters the last alone, where no zero part meets it.
Graph factors(bool is_a, DType type, ModeSet modes) {
  GraphBuilder graph;
  const Wire x = graph.convert(graph.leaf(Op::kInput, computing_type(type), 0, modes), DType::kF32);
  const Wire finite = graph.pointwise(Op::kLessEqual, {graph.pointwise(Op::kAbs, {x}), x.like(kLargestF32)});
  const Wire value = graph.pointwise(Op::kWhere, {finite, x, x.like(0)});
  const Wire high = leading_bits(graph, value);
  const Wire rest = (value - high) * x.like(kPartScale);
  const Wire middle = leading_bits(graph, rest);
  const Wire low = (rest - middle) * x.like(kPartScale);
  const Wire last = graph.pointwise(Op::kWhere, {finite, high, x});
  return graph.finish(is_a ? std::vector{low, high, middle, middle, high, last}
                           : std::vector{high, low, middle, high, middle, last});
}

/// Keeps the operand's fastest mode. Each product takes whole steps, so only a K of whole steps merges with
/// `part_mode`.
void cut(Parts& parts, bool is_a, const ModeLists& modes, int part_mode, Buffers& buffers) {
  Problem& problem = parts.product;
  Tensor& operand = is_a ? problem.product->a : problem.product->b;
  const std::vector<int> side = fastest_first(is_a ? modes.m : modes.n, problem.outputs[0].strides);
  const bool transposed = !side.empty() && operand.strides[side[0]] == 1;

  Tensor target{.type = DType::kBF16, .strides = Strides(problem.rank())};
  std::int64_t elements = 1;
  const auto add = [&](const std::vector<int>& list) {
    for (const int mode : list) target.strides[mode] = std::exchange(elements, elements * problem.extents[mode]);
  };
  if (transposed) add(side);
  const std::int64_t line = transposed ? round_up(elements, kStepDepth) : 1;
  elements = line;
  add(modes.k);
  elements = round_up(elements, line * kStepDepth);
  add({part_mode});
  if (!transposed) add(side);
  add(modes.batch);

  const std::vector<std::int64_t> offsets = renumber_shares(*problem.product, is_a, elements);
  target.buffer = buffers.add_temporary(std::ssize(offsets) * elements * size_of(target.type));
  for (std::size_t share = 0; share < offsets.size(); ++share) {
    const ModeSet kept = modes_of(target.strides) & ~mode_bit(part_mode);
    Problem pass = blank(problem, kept);
    pass.graph = factors(is_a, operand.type, kept);
    pass.inputs = {operand};
    pass.inputs[0].offset += offsets[share];
    for (int product = 0; product < kProducts; ++product) {
      pass.outputs.push_back(target);
      pass.outputs.back().offset = static_cast<std::int64_t>(share) * elements + product * target.strides[part_mode];
    }
    parts.cuts.push_back({is_a ? "cut A into bf16 parts" : "cut B into bf16 parts", simplified(std::move(pass))});
  }
  operand = target;
}

}  // namespace

bool gains_from_parts(const Problem& problem, const Context& context) {
  const bool full_f32 = problem.product->operand_type == DType::kF32 && problem.precision == Precision::kHighest;
  if (!full_f32 || problem.batch_invariant || context.gpu.capability != 90) return false;
  // The parts are dense, so they would repeat an operand along a mode that it lacks.
  const Product& product = *problem.product;
  for (int mode = 0; mode < problem.rank(); ++mode) {
    const int lacking = (product.a.strides[mode] == 0 ? 1 : 0) + (product.b.strides[mode] == 0 ? 1 : 0);
    if (lacking > (contains(product.contracted, mode) ? 0 : 1)) return false;
  }
  if (context.forced("family")) return context.allows("family", "sm90");

  constexpr double kTensorTermsPerClock = 1700;
  constexpr double kFmaTermsPerClock = 100;
  const ModeLists modes = sort_modes(problem);
  const auto length = [&](const std::vector<int>& list) { return static_cast<double>(length_of(list, problem)); };
  const double lines = length(modes.batch) * length(modes.k);
  const double terms = lines * length(modes.m) * length(modes.n) / context.gpu.multiprocessors;
  // Each element is read, and its six factors are written and read again.
  const double cutting =
      memory_seconds(28 * lines * (length(modes.m) + length(modes.n)), context.gpu) + 3 * kLaunchSeconds;
  return length_of(modes.k, problem) >= kShortestSum &&
         cutting + clock_seconds(kProducts * terms / kTensorTermsPerClock, context.gpu) <
             clock_seconds(terms / kFmaTermsPerClock, context.gpu);
}

Parts cut_into_parts(const Problem& problem, Buffers& buffers) {
  ModeLists modes = sort_modes(problem);
  modes.k = fastest_first(modes.k, problem.product->b.strides);
  Parts parts{.product = problem};
  const int part_mode = add_mode(parts.product, kProducts, "part");
  cut(parts, true, modes, part_mode, buffers);
  cut(parts, false, modes, part_mode, buffers);
  Product& product = *parts.product.product;
  product.contracted |= mode_bit(part_mode);
  product.operand_type = DType::kBF16;
  product.in_parts = true;
  parts.product = simplified(std::move(parts.product));
  return parts;
}

bool keeps_parts_apart(const Arrangement& arrangement, const Config& config) {
  const std::int64_t slowest = arrangement.problem.extents[config.depths.back().mode];
  return !arrangement.route.pack_a && !arrangement.route.pack_b &&
         slowest % (kProducts * config.depths.back().size) == 0;
}

}  // namespace einfuse::cuda::sm90
