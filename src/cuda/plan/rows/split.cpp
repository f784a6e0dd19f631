#include "cuda/plan/rows/split.hpp"

#include <algorithm>
#include <iterator>
#include <limits>
#include <map>
#include <numeric>
#include <optional>
#include <tuple>

#include "core/types.hpp"
#include "problem/rewrite.hpp"

namespace einfuse::cuda::rows {
namespace {

/// Numbers here are those of the new graph.
class Splitter {
 public:
  explicit Splitter(const Cut& cut) : cut_(cut) {}

  int add(Graph& graph, const Node& node, bool splits) {
    graph_ = &graph;
    if (splits && is_selection(node.op)) return within_parts(node);
    if (splits && node.op == Op::kReduceSumExp) return sum_of_exponentials(node);
    if (splits && node.op == Op::kReduceSquaredDeviation) return squared_deviation(node);
    if (splits && cut_.avoids_waits && waits(node.arguments[0])) {
      if (const auto merged = node.op == Op::kReduceSum ? weighted_sum(node) : among_ties(node)) return *merged;
    }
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

  /// Factors of an element that wait for no merge, and factors of its part.
  struct Term {
    std::vector<int> of_element{};
    std::vector<int> of_part{};
    int exponentials = 0;
    int mask = -1;  ///< If there is one, only the elements for which it holds count.
  };
  using Terms = std::vector<Term>;
  /// x less its maximum, and perhaps less a logarithm, as the sum of two values that do not cancel.
  struct LogWeight {
    int maximum;
    int of_element;
    int of_part;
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

  int within_parts(Node selection) {
    selection.modes |= mode_bit(cut_.part);
    return graph_->add(std::move(selection));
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
    const int sum = local_sum(node, {value}, -1);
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

  bool waits(int id) {
    for (auto next = static_cast<int>(waits_.size()); next <= id; ++next) {
      waits_.push_back((is_reduction(at(next).op) && !cut_.is_local(at(next))) ||
                       std::ranges::any_of(at(next).arguments, [&](int argument) -> bool { return waits_[argument]; }));
    }
    return waits_[id];
  }
  [[nodiscard]] bool varies(int id) const { return contains(at(id).modes, cut_.along); }

  /// Whether the node merges the parts' maxima or minima of x.
  bool is_extremum_of(int id, int x) {
    return (at(id).op == Op::kReduceMax || at(id).op == Op::kReduceMin) && cut_.is_merge(at(id)) &&
           at(at(id).arguments[0]).op == at(id).op && at(at(id).arguments[0]).arguments[0] == x && !waits(x);
  }

  std::optional<LogWeight> as_log_weight(int id) {
    if (at(id).op != Op::kSubtract) return std::nullopt;
    const int left = at(id).arguments[0];
    const int right = at(id).arguments[1];
    if (at(right).op == Op::kReduceMax && is_extremum_of(right, left)) {
      const auto [shift, value] = exponential(right);
      return LogWeight{right, at(value).arguments[0], apply(Op::kSubtract, {shift, right})};
    }
    std::optional<LogWeight> weight = at(right).op == Op::kLog && !varies(right) ? as_log_weight(left) : std::nullopt;
    if (weight) weight->of_part = apply(Op::kSubtract, {weight->of_part, right});
    return weight;
  }

  /// The value as a short sum of terms.
  std::optional<Terms> expanded(int id, int depth = 0) {
    constexpr int kMostDepth = 6;
    constexpr std::size_t kMostTerms = 2;
    if (!varies(id)) return Terms{{.of_part = {id}}};
    if (!waits(id)) return Terms{{.of_element = {id}}};
    if (const auto weight = as_log_weight(id)) {
      return Terms{{.of_element = {weight->of_element}}, {.of_part = {weight->of_part}}};
    }
    const Node node = at(id);
    if (node.op == Op::kExp) {
      const auto weight = as_log_weight(node.arguments[0]);
      if (!weight) return std::nullopt;
      return Terms{{{exponential(weight->maximum).value}, {apply(Op::kExp, {weight->of_part})}, 1}};
    }
    if (node.op == Op::kWhere) return masked(node, depth);
    const bool scales = node.op == Op::kNegate || (node.op == Op::kDivide && !varies(node.arguments[1]));
    if (depth == kMostDepth || (!scales && node.op != Op::kMultiply)) return std::nullopt;
    const std::optional<Terms> left = expanded(node.arguments[0], depth + 1);
    std::optional<Terms> right = Terms{{.of_part = {constant(node.type, -1)}}};
    if (node.op == Op::kDivide)
      right = Terms{{.of_part = {apply(node.op, {constant(node.type, 1), node.arguments[1]})}}};
    if (node.op == Op::kMultiply) right = expanded(node.arguments[1], depth + 1);
    if (!left || !right || left->size() * right->size() > kMostTerms) return std::nullopt;
    Terms products;
    for (const Term& first : *left) {
      for (const Term& second : *right) {
        Term& product = products.emplace_back(first);
        std::ranges::copy(second.of_element, std::back_inserter(product.of_element));
        std::ranges::copy(second.of_part, std::back_inserter(product.of_part));
        product.exponentials += second.exponentials;
        if (first.mask >= 0 || second.mask >= 0) return std::nullopt;
      }
    }
    return products;
  }

  std::optional<Terms> masked(const Node& choice, int depth) {
    const Node otherwise = at(choice.arguments[2]);
    if (depth > 0 || waits(choice.arguments[0]) || otherwise.op != Op::kConstant || otherwise.value.real != 0)
      return std::nullopt;
    std::optional<Terms> terms = expanded(choice.arguments[1], 1);
    if (!terms) return std::nullopt;
    for (Term& term : *terms) term.mask = choice.arguments[0];
    return terms;
  }

  /// The terms of a sum's summands. Only an outermost sum is taken apart: within a product, its terms could cancel.
  std::optional<Terms> summands(int id) {
    constexpr std::size_t kMostTerms = 6;
    const Node node = at(id);
    const bool is_sum = node.op == Op::kAdd || node.op == Op::kSubtract;
    if (!is_sum || !waits(id) || !varies(id) || as_log_weight(id)) {
      const std::optional<Terms> terms = expanded(id);
      // Other factors of a part could be large beside the whole.
      const bool is_bounded = terms && (terms->front().exponentials > 0 || terms->front().mask >= 0 || !waits(id));
      return is_bounded ? terms : std::nullopt;
    }
    std::optional<Terms> left = summands(node.arguments[0]);
    std::optional<Terms> right = left ? summands(node.arguments[1]) : std::nullopt;
    if (!right || left->size() + right->size() > kMostTerms) return std::nullopt;
    for (Term& term : *right) {
      if (node.op == Op::kSubtract) term.of_part.push_back(constant(node.type, -1));
      left->push_back(std::move(term));
    }
    return left;
  }

  int combined(Op op, const std::vector<int>& values) {
    return std::accumulate(values.begin() + 1, values.end(), values[0],
                           [&](int x, int y) { return apply(op, {x, y}); });
  }

  /// The sum within each part of the product of these factors, where the mask holds. Equal sums are one statistic.
  int local_sum(const Node& whole, const std::vector<int>& factors, int mask) {
    const auto [known, is_new] = local_sums_.try_emplace({factors, mask, whole.modes | whole.reduced});
    if (!is_new) return known->second;
    int term = factors.empty() ? constant(whole.type, 1) : combined(Op::kMultiply, factors);
    if (mask >= 0) term = add_pointwise(*graph_, Op::kWhere, whole.type, {mask, term, constant(whole.type, 0)});
    return known->second = local(whole, Op::kReduceSum, term);
  }

  /// Each part sums under its own maximum, and the merge weighs the parts.
  std::optional<int> weighted_sum(const Node& node) {
    std::optional<Terms> terms = is_floating(node.type) ? summands(node.arguments[0]) : std::nullopt;
    if (!terms) return std::nullopt;
    std::vector<int> sums;
    for (Term& term : *terms) {
      term.of_part.push_back(local_sum(node, term.of_element, term.mask));
      sums.push_back(combined(Op::kMultiply, term.of_part));
      if (term.mask < 0) continue;
      // A part's factors may be NaN, which must not count if the mask holds nowhere.
      const int zero = constant(node.type, 0);
      const int is_empty = add_pointwise(*graph_, Op::kEqual, DType::kBool, {local_sum(node, {}, term.mask), zero});
      sums.back() = add_pointwise(*graph_, Op::kWhere, node.type, {is_empty, zero, sums.back()});
    }
    return merge(node, Op::kReduceSum, combined(Op::kAdd, sums));
  }

  /// An extremum of where(x == max(x) | x != x, value, otherwise), as argmax is written. Each part searches the ties of
  /// its own maximum, and the merge searches the parts that tie.
  std::optional<int> among_ties(const Node& node) {
    const Node choice = at(node.arguments[0]);
    if (choice.op != Op::kWhere || waits(choice.arguments[1]) || at(choice.arguments[2]).op != Op::kConstant)
      return std::nullopt;
    const Node either = at(choice.arguments[0]);
    if (either.op != Op::kOr) return std::nullopt;
    const Node ties = at(either.arguments[0]);
    const Node is_nan = at(either.arguments[1]);
    if (ties.op != Op::kEqual || !is_extremum_of(ties.arguments[1], ties.arguments[0])) return std::nullopt;
    const int x = ties.arguments[0];
    if (is_nan.op != Op::kNotEqual || is_nan.arguments != std::vector{x, x}) return std::nullopt;

    const auto chosen = [&](int candidate, int extremum, int value) {
      const auto test = [&](Op op, int left, int right) {
        return add_pointwise(*graph_, op, DType::kBool, {left, right});
      };
      const int equals = test(Op::kEqual, candidate, extremum);
      const int wins = test(Op::kOr, equals, test(Op::kNotEqual, candidate, candidate));
      return add_pointwise(*graph_, Op::kWhere, node.type, {wins, value, choice.arguments[2]});
    };
    const int of_part = at(ties.arguments[1]).arguments[0];
    const int found = local(node, node.op, chosen(x, of_part, choice.arguments[1]));
    return merge(node, node.op, chosen(of_part, ties.arguments[1], found));
  }

  Cut cut_;
  Graph* graph_ = nullptr;
  std::map<int, Exponential> exponentials_;  ///< By merged maximum.
  std::map<std::tuple<std::vector<int>, int, ModeSet>, int> local_sums_;
  std::map<int, Scaled> scaled_;  ///< By their product.
  std::vector<bool> waits_;       ///< Whether each node needs a reduction that is not local.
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
