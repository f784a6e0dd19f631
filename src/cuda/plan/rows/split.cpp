#include "cuda/plan/rows/split.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <optional>

#include "cuda/plan/rewrite/rewrite.hpp"

namespace einfuse::cuda::rows {
namespace {

/// Numbers here are those of the new graph.
class Splitter {
 public:
  explicit Splitter(const Cut& cut) : cut_(cut) {}

  int add(Graph& graph, const Node& node, bool splits) {
    graph_ = &graph;
    if (splits && node.op == Op::kReduceSumExp) return sum_of_exponentials(node);
    if (splits && node.op == Op::kReduceSquaredDeviation) return squared_deviation(node);
    if (splits) return merge(node, node.op, local(node, node.op, node.arguments[0]));
    const std::optional<Scaled> scaled = cut_.reuses_exponentials ? as_scaled(node) : std::nullopt;
    if (!scaled) return graph.add(node);
    const int product = apply(Op::kMultiply, {scaled->exponential, scaled->factor});
    scaled_[product] = *scaled;
    return product;
  }

 private:
  struct Exponential {
    int shift;
    int value;
  };
  struct Scaled {
    int exponential;
    int factor;
  };

  [[nodiscard]] const Node& at(int id) const { return graph_->nodes[id]; }
  int apply(Op op, const std::vector<int>& arguments) {
    return add_pointwise(*graph_, op, at(arguments[0]).type, arguments);
  }
  int constant(DType type, double value) { return graph_->add({.type = type, .value = {.real = value}}); }

  int local(const Node& whole, Op op, int argument) {
    const ModeSet along = mode_bit(cut_.along);
    return graph_->add({.op = op,
                        .type = whole.type,
                        .arguments = {argument},
                        .modes = ((whole.modes | whole.reduced) & ~along) | mode_bit(cut_.part),
                        .reduced = along});
  }

  int merge(const Node& whole, Op op, int argument) {
    return graph_->add({.op = op,
                        .type = whole.type,
                        .arguments = {argument},
                        .modes = whole.modes,
                        .reduced = (whole.reduced & ~mode_bit(cut_.along)) | mode_bit(cut_.part)});
  }

  /// The nearest finite number. Subtracting it from a part that is all -inf leaves -inf, which adds nothing.
  int bounded(int maximum) {
    const DType type = at(maximum).type;
    const double largest = type == DType::kF32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
    return apply(Op::kMinimum, {apply(Op::kMaximum, {maximum, constant(type, -largest)}), constant(type, largest)});
  }

  int exponential_of_difference(int x, int shift) {
    const int id = apply(Op::kExp, {apply(Op::kSubtract, {x, shift})});
    graph_->nodes[id].slot = kUnderMaximum;
    return id;
  }

  /// exp(x - its part's maximum), given the merged maximum of x.
  Exponential exponential(int maximum) {
    if (!exponentials_.contains(maximum)) {
      const int local_maximum = at(maximum).arguments[0];
      const int shift = bounded(local_maximum);
      exponentials_[maximum] = {shift, exponential_of_difference(at(local_maximum).arguments[0], shift)};
    }
    return exponentials_[maximum];
  }

  int sum_of_exponentials(const Node& node) {
    const auto [shift, value] = exponential(node.arguments[1]);
    const int sum = local(node, Op::kReduceSum, value);
    const int weight = exponential_of_difference(shift, bounded(node.arguments[1]));
    return merge(node, Op::kReduceSum, apply(Op::kMultiply, {sum, weight}));
  }

  /// Each part's deviations are from its own mean, so nothing cancels; the means' own spread is added to them.
  int squared_deviation(const Node& node) {
    const int total = node.arguments[1];
    const int one = constant(node.type, 1);
    const int count = local(node, Op::kReduceSum, one);
    const int mean = apply(Op::kDivide, {at(total).arguments[0], apply(Op::kMaximum, {count, one})});
    const int deviation = apply(Op::kSubtract, {node.arguments[0], mean});
    const int squares = local(node, Op::kReduceSum, apply(Op::kMultiply, {deviation, deviation}));
    const int gap = apply(Op::kSubtract, {mean, apply(Op::kDivide, {total, merge(node, Op::kReduceSum, count)})});
    const int between = apply(Op::kMultiply, {apply(Op::kMultiply, {count, gap}), gap});
    return merge(node, Op::kReduceSum, apply(Op::kAdd, {squares, between}));
  }

  std::optional<Scaled> as_scaled(const Node& node) {
    if (node.op == Op::kExp && at(node.arguments[0]).op == Op::kSubtract) {
      const int x = at(node.arguments[0]).arguments[0];
      const int maximum = at(node.arguments[0]).arguments[1];
      if (!exponentials_.contains(maximum) || at(at(maximum).arguments[0]).arguments[0] != x) return std::nullopt;
      const auto [shift, value] = exponentials_[maximum];
      return Scaled{value, exponential_of_difference(shift, maximum)};
    }
    for (int side = 0; node.op == Op::kMultiply && side < 2; ++side) {
      const auto found = scaled_.find(node.arguments[side]);
      const int other = node.arguments[1 - side];
      if (found == scaled_.end() || contains(at(other).modes, cut_.along)) continue;
      return Scaled{found->second.exponential, apply(Op::kMultiply, {found->second.factor, other})};
    }
    return std::nullopt;
  }

  Cut cut_;
  Graph* graph_ = nullptr;
  std::map<int, Exponential> exponentials_;  ///< By merged maximum.
  std::map<int, Scaled> scaled_;             ///< By their product.
};

}  // namespace

std::vector<bool> needs_sums(const Graph& graph) {
  std::vector<bool> needs;
  for (const Node& node : graph.nodes) {
    const bool through_argument = std::ranges::any_of(node.arguments, [&](int id) -> bool { return needs[id]; });
    needs.push_back(node.op == Op::kAccumulator || (through_argument && !is_reduction(node.op)));
  }
  return needs;
}

Graph split_reductions(const Graph& graph, const Cut& cut) {
  const std::vector<bool> needs = needs_sums(graph);
  Splitter splitter(cut);
  return rewritten(graph, [&](Graph& result, const Node& node, int id) {
    return splitter.add(result, node, is_reduction(node.op) && needs[graph.nodes[id].arguments[0]]);
  });
}

}  // namespace einfuse::cuda::rows
