#include "problem/order.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <tuple>

namespace einfuse {
namespace {

/// Bit i stands for operand i.
using Group = std::uint64_t;

/// A search over all trees takes 3^n steps.
constexpr std::size_t kMostForFullSearch = 10;

struct Network {
  std::span<const ModeSet> operands;
  ModeSet output = 0;
  std::span<const std::int64_t> extents;

  [[nodiscard]] double size_of(ModeSet modes) const {
    double size = 1;
    for (; modes != 0; modes &= modes - 1) size *= static_cast<double>(extents[std::countr_zero(modes)]);
    return size;
  }

  /// The modes of the group's product.
  [[nodiscard]] ModeSet modes_of(Group group) const {
    ModeSet inside = 0;
    ModeSet outside = output;
    for (std::size_t i = 0; i < operands.size(); ++i) (((group >> i) & 1U) != 0 ? inside : outside) |= operands[i];
    return std::has_single_bit(group) ? inside : inside & outside;
  }

  /// Multiplications and additions; the result's size breaks ties.
  [[nodiscard]] double cost_of(ModeSet met, ModeSet kept) const {
    return size_of(met) * (met == kept ? 1 : 2) + size_of(kept) / 1024;
  }
};

struct BestTree {
  ModeSet modes = 0;
  double cost = 0;
  Group left = 0;
};

/// Returns the number of the group's product.
int append_tree(const std::vector<BestTree>& trees, Group group, int operands, std::vector<Pairing>& order) {
  if (std::has_single_bit(group)) return std::countr_zero(group);
  const int left = append_tree(trees, trees[group].left, operands, order);
  const int right = append_tree(trees, group ^ trees[group].left, operands, order);
  order.push_back({left, right, trees[group].modes});
  return operands + static_cast<int>(order.size()) - 1;
}

std::vector<Pairing> cheapest_order(const Network& network) {
  std::vector<BestTree> trees(Group{1} << network.operands.size());
  for (Group group = 1; group < trees.size(); ++group) {
    BestTree& best = trees[group];
    best.modes = network.modes_of(group);
    // The group's first operand stays on the left.
    const Group others = group & (group - 1);
    for (Group right = others; right != 0; right = (right - 1) & others) {
      const BestTree& first = trees[group ^ right];
      const BestTree& second = trees[right];
      const double cost = first.cost + second.cost + network.cost_of(first.modes | second.modes, best.modes);
      if (best.left == 0 || cost <= best.cost) best = {best.modes, cost, group ^ right};
    }
  }
  std::vector<Pairing> order;
  append_tree(trees, trees.size() - 1, static_cast<int>(network.operands.size()), order);
  return order;
}

/// What a greedy step makes least. Neither is best for every network.
enum class Greed : std::uint8_t { kMemoryGrowth, kOperations };

/// Returns the order's cost and the order. Outer products come last.
std::pair<double, std::vector<Pairing>> greedy_order(const Network& network, Greed greed) {
  struct Pending {
    int number;
    Group group;
    ModeSet modes;
  };
  std::vector<Pending> pending;
  for (std::size_t i = 0; i < network.operands.size(); ++i) {
    pending.push_back({static_cast<int>(i), Group{1} << i, network.operands[i]});
  }
  double total = 0;
  std::vector<Pairing> order;
  while (pending.size() > 1) {
    std::tuple best{true, std::numeric_limits<double>::infinity(), std::size_t{0}, std::size_t{1}};
    for (std::size_t i = 0; i < pending.size(); ++i) {
      for (std::size_t j = i + 1; j < pending.size(); ++j) {
        const ModeSet left = pending[i].modes;
        const ModeSet right = pending[j].modes;
        const ModeSet kept = network.modes_of(pending[i].group | pending[j].group);
        const bool is_outer = (left & right & ~network.output) == 0;
        const double growth = network.size_of(kept) - network.size_of(left) - network.size_of(right);
        const double score = greed == Greed::kMemoryGrowth ? growth : network.cost_of(left | right, kept);
        best = std::min(best, std::tuple{is_outer, score, i, j});
      }
    }
    const auto [is_outer, score, i, j] = best;
    const Group group = pending[i].group | pending[j].group;
    order.push_back({pending[i].number, pending[j].number, network.modes_of(group)});
    total += network.cost_of(pending[i].modes | pending[j].modes, order.back().kept);
    pending[i] = {static_cast<int>(network.operands.size() + order.size()) - 1, group, order.back().kept};
    pending.erase(pending.begin() + static_cast<std::ptrdiff_t>(j));
  }
  return {total, order};
}

}  // namespace

std::vector<Pairing> order_products(std::span<const ModeSet> operands, ModeSet output,
                                    std::span<const std::int64_t> extents) {
  const Network network{operands, output, extents};
  if (operands.size() <= kMostForFullSearch) return cheapest_order(network);
  const auto by_memory = greedy_order(network, Greed::kMemoryGrowth);
  const auto by_operations = greedy_order(network, Greed::kOperations);
  return by_memory.first <= by_operations.first ? by_memory.second : by_operations.second;
}

}  // namespace einfuse
