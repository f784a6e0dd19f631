#include "problem/order.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <queue>
#include <random>
#include <ranges>
#include <tuple>
#include <utility>

#include "problem/order_tree.hpp"

namespace einfuse {
namespace {

constexpr std::size_t kMostForFullSearch = 10;
/// The factors of each part that a refinement rebuilds.
constexpr std::size_t kPartFactors = 7;
/// Of a mode that many values have, a new one is tried with only so many, the latest.
constexpr std::size_t kMostPartners = 8;

template <class Item>
using LeastFirst = std::priority_queue<Item, std::vector<Item>, std::greater<>>;

/// Always multiplies the two values whose product adds least memory. Those that share no mode come last.
class GreedyTree {
 public:
  /// `credit` is what the factors' sizes count for. `noise` lets a pair seem cheaper by up to e to that power.
  GreedyTree(const Network& network, double credit, double noise, std::mt19937& random)
      : tree_(network), credit_(credit), noise_(noise), random_(random), holders_(network.extents.size()) {
    for (int operand = 0; operand < std::ssize(network.operands); ++operand) offer(operand);
  }

  OrderTree grow() && {
    while (!pairs_.empty()) {
      const auto [score, left, right] = pairs_.top();
      pairs_.pop();
      if (is_used_[left] || is_used_[right]) continue;
      is_used_[left] = is_used_[right] = true;
      offer(tree_.join(left, right));
    }
    LeastFirst<std::pair<double, int>> rest;
    const auto add = [&](int value) { rest.emplace(tree_.values()[value].size, value); };
    for (int value = 0; value < std::ssize(is_used_); ++value) {
      if (!is_used_[value]) add(value);
    }
    while (rest.size() > 1) {
      const int smallest = rest.top().second;
      rest.pop();
      const int next = rest.top().second;
      rest.pop();
      add(tree_.join(smallest, next));
    }
    return std::move(tree_);
  }

 private:
  void offer(int value) {
    is_used_.push_back(false);
    std::vector<int> partners;
    for (const OrderTree::Leg& leg : tree_.values()[value].legs) {
      std::vector<int>& holders = holders_[leg.mode];
      std::erase_if(holders, [&](int holder) { return is_used_[holder]; });
      partners.insert(partners.end(), holders.end() - std::min<std::ptrdiff_t>(std::ssize(holders), kMostPartners),
                      holders.end());
      holders.push_back(value);
    }
    std::ranges::sort(partners);
    partners.erase(std::ranges::unique(partners).begin(), partners.end());
    for (const int partner : partners) {
      const double freed = tree_.values()[partner].size + tree_.values()[value].size;
      const double growth = tree_.product_of(partner, value).size - credit_ * freed;
      pairs_.emplace(std::asinh(growth) - noise_ * static_cast<double>(random_()) * 0x1p-32, partner, value);
    }
  }

  OrderTree tree_;
  double credit_;
  double noise_;
  std::mt19937& random_;
  std::vector<std::vector<int>> holders_;  ///< Of each mode.
  std::vector<bool> is_used_;
  LeastFirst<std::tuple<double, int, int>> pairs_;
};

/// Rebuilds the part under each pairing that matters, until that gains little.
void refine(OrderTree& tree) {
  constexpr int kMostSweeps = 8;
  const auto count = static_cast<int>(tree.values().size());
  for (int sweep = 0; sweep < kMostSweeps; ++sweep) {
    const double before = tree.cost();
    for (int top = count / 2 + 1; top < count; ++top) {
      const OrderTree::Value& value = tree.values()[top];
      const double near = value.cost + tree.values()[value.left].cost + tree.values()[value.right].cost;
      if (near * count * 16 >= before) tree.rebuild(top, kPartFactors);
    }
    if (tree.cost() > 0.98 * before) return;
  }
}

}  // namespace

std::vector<Pairing> order_products(const Network& network) {
  const auto operands = static_cast<int>(network.operands.size());
  OrderTree chain(network);
  for (int next = 1, product = 0; next < operands; ++next) product = chain.join(product, next);
  if (network.operands.size() <= kMostForFullSearch) {
    chain.rebuild(2 * operands - 2, kMostForFullSearch);
    return chain.pairings();
  }

  // The search is counted and not timed, so that a call repeats its bits. The order as written is often a good one.
  constexpr int kTrees = 48;
  constexpr int kRefined = 6;
  std::mt19937 random(network.extents.size());
  std::vector<OrderTree> trees{std::move(chain)};
  for (int trial = 0; trial < kTrees; ++trial) {
    const double credit = std::array{1.0, 0.0, 0.5, 2.0, 4.0, 1.0}.at(trial % 6);
    trees.push_back(GreedyTree(network, credit, 0.25 * std::floor(trial / 6.0), random).grow());
  }
  std::ranges::stable_sort(trees, {}, &OrderTree::cost);
  const auto best = trees | std::views::take(kRefined);
  std::ranges::for_each(best, refine);
  return std::ranges::min_element(best, {}, &OrderTree::cost)->pairings();
}

}  // namespace einfuse
