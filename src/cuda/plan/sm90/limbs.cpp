#include "cuda/plan/sm90/limbs.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/integers.hpp"
#include "core/types.hpp"
#include "cuda/plan/cost/count.hpp"
#include "cuda/plan/cost/model.hpp"
#include "epilogue/builder.hpp"
#include "problem/rewrite.hpp"

namespace einfuse::cuda::sm90 {
namespace {

constexpr int kProducts = 6;
constexpr int kStepDepth = 64;
// As LimbWeights in device/sm90/multiply.hpp undoes it. No scaled limb exceeds the high one, so none overflows sooner.
constexpr double kLimbScale = 128;
constexpr double kLargestBf16 = 0x1.FEp127;
constexpr double kLargestF32 = 0x1.FFFFFEp127;
// Tensor cores truncate within a step. Only in a sum this long does f32's own rounding outweigh that.
constexpr std::int64_t kShortestSum = 512;

/// Rounds toward zero, so that the limbs share a sign and their products overflow to the same infinity.
Wire leading_bits(GraphBuilder& graph, Wire x) {
  const auto rounded = [&](Wire value) { return graph.cast(value, DType::kBF16, DType::kF32); };
  const Wire below = graph.pointwise(Op::kMinimum, {x, x.like(kLargestBf16)});
  const Wire nearest = rounded(graph.pointwise(Op::kMaximum, {below, x.like(-kLargestBf16)}));
  const Wire too_far =
      graph.pointwise(Op::kLess, {graph.pointwise(Op::kAbs, {x}), graph.pointwise(Op::kAbs, {nearest})});
  return graph.pointwise(Op::kWhere, {too_far, rounded(nearest * x.like(1 - 0x1p-8)), nearest});
}

/// One operand's factor in each product. An infinity or NaN enters the last alone, where no zero limb meets it.
Graph factors(Side side, DType type, ModeSet modes) {
  GraphBuilder graph;
  const Wire x = graph.convert(graph.leaf(Op::kInput, computing_type_of(type), 0, modes), DType::kF32);
  const Wire finite = graph.pointwise(Op::kLessEqual, {graph.pointwise(Op::kAbs, {x}), x.like(kLargestF32)});
  const Wire value = graph.pointwise(Op::kWhere, {finite, x, x.like(0)});
  const Wire high = leading_bits(graph, value);
  const Wire rest = (value - high) * x.like(kLimbScale);
  const Wire middle = leading_bits(graph, rest);
  const Wire low = (rest - middle) * x.like(kLimbScale);
  const Wire last = graph.pointwise(Op::kWhere, {finite, high, x});
  return graph.finish(side == kA ? std::vector{low, high, middle, middle, high, last}
                                 : std::vector{high, low, middle, high, middle, last});
}

/// Keeps the operand's fastest mode. Each product takes whole steps, so only a K of whole steps merges with
/// `limb_mode`.
void cut(Limbs& limbs, Side side, const ModeLists& modes, int limb_mode, Buffers& buffers) {
  Problem& problem = limbs.product;
  Tensor& operand = operand_of(*problem.product, side);
  const std::vector<int> own = fastest_first(modes_on(modes, side), problem.outputs[0].strides);
  const bool mn_major = !own.empty() && operand.strides[own[0]] == 1;

  Tensor target{.type = DType::kBF16, .strides = Strides(problem.rank())};
  std::int64_t elements = 1;
  const auto add = [&](const std::vector<int>& list) {
    for (const int mode : list) target.strides[mode] = std::exchange(elements, elements * problem.extents[mode]);
  };
  if (mn_major) add(own);
  const std::int64_t line = mn_major ? round_up(elements, kStepDepth) : 1;
  elements = line;
  add(modes.k);
  elements = round_up(elements, line * kStepDepth);
  add({limb_mode});
  if (!mn_major) add(own);
  add(modes.batch);

  const std::vector<Plane> planes = renumber_planes(*problem.product, side == kA, elements);
  target.buffer = buffers.add_temporary(std::ssize(planes) * elements * size_of(target.type));
  for (std::size_t plane = 0; plane < planes.size(); ++plane) {
    const ModeSet kept = modes_of(target.strides) & ~mode_bit(limb_mode);
    Problem pass = blank(problem, kept);
    pass.graph = factors(side, operand.type, kept);
    pass.inputs = {planes[plane].of(operand)};
    for (int product = 0; product < kProducts; ++product) {
      pass.outputs.push_back(target);
      pass.outputs.back().offset = static_cast<std::int64_t>(plane) * elements + product * target.strides[limb_mode];
    }
    limbs.cuts.push_back({side == kA ? "cut A into bf16 limbs" : "cut B into bf16 limbs", simplified(std::move(pass))});
  }
  operand = target;
}

}  // namespace

bool gains_from_limbs(const Problem& problem, const Context& context) {
  const bool full_f32 = problem.product->operand_type == DType::kF32 && problem.precision == Precision::kHighest;
  if (!full_f32 || problem.batch_invariant || problem.has_addends() || context.gpu.capability != 90) return false;
  // The limbs are dense, so they would repeat an operand along a mode that it lacks.
  const Product& product = *problem.product;
  for (int mode = 0; mode < problem.rank(); ++mode) {
    const int lacking = (product.a.strides[mode] == 0 ? 1 : 0) + (product.b.strides[mode] == 0 ? 1 : 0);
    if (lacking > (contains(product.contracted, mode) ? 0 : 1)) return false;
  }
  if (context.options.family) return context.options.family == FamilyName::kSm90;

  const ModeLists modes = sort_modes(problem);
  const auto length = [&](const std::vector<int>& list) { return static_cast<double>(length_of(list, problem)); };
  const double lines = length(modes.batch) * length(modes.k);
  const Model model(context.gpu);
  const auto product_seconds = [&](double operations, Unit unit, DType type) {
    return model.least_seconds(operations, 0, even_share_of(operations, unit, type, context.gpu), 1, 1);
  };
  // A limb has half the bytes of an f32.
  double seconds = product_seconds(operations_of(problem) * kProducts / 2, Unit::kWgmma, DType::kBF16);
  for (const Side side : kSides) {
    // Each element is read, and its six factors are written and read again.
    seconds += model.seconds(PassWork{.bytes = (4 + 4 * kProducts) * lines * length(modes_on(modes, side))});
  }
  return length_of(modes.k, problem) >= kShortestSum &&
         seconds < product_seconds(operations_of(problem), Unit::kScalar, DType::kF32);
}

Limbs cut_into_limbs(const Problem& problem, Buffers& buffers) {
  ModeLists modes = sort_modes(problem);
  modes.k = fastest_first(modes.k, problem.product->b.strides);
  Limbs limbs{.product = problem};
  const int limb_mode = add_mode(limbs.product, kProducts, "limb");
  for (const Side side : kSides) cut(limbs, side, modes, limb_mode, buffers);
  Product& product = *limbs.product.product;
  product.contracted |= mode_bit(limb_mode);
  product.operand_type = DType::kBF16;
  product.in_limbs = true;
  limbs.product = simplified(std::move(limbs.product));
  return limbs;
}

bool keeps_limbs_apart(const Arrangement& arrangement, const Tiling& tiling) {
  const std::int64_t slowest = arrangement.problem.extents[tiling.depths.back().mode];
  return arrangement.route.pack == Pack::kNone && slowest % (kProducts * tiling.depths.back().size) == 0;
}

}  // namespace einfuse::cuda::sm90
