#include "problem/order_tree.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>
#include <span>
#include <utility>

namespace einfuse {
namespace {

/// Bit i stands for the factor i of a part.
using Group = std::uint32_t;
/// Bit i stands for the bundle i of a part: the modes that the same factors have, and that are kept alike.
using Bundles = std::uint64_t;

/// Sums and differences of sizes stay finite.
constexpr double kLargestSize = 1e150;

double times(double size, double extent) { return std::min(size * extent, kLargestSize); }

/// Multiplications and additions. A product that outgrows the caches also pays for its way to memory and back, and the
/// size of a smaller one breaks ties.
double cost_of(double terms, double size) {
  constexpr double kCachedElements = 1 << 22;
  constexpr double kOperationsPerElement = 64;
  return terms * (terms == size ? 1 : 2) + size / 1024 + kOperationsPerElement * std::max(size - kCachedElements, 0.0);
}

/// A few factors of one value.
struct Part {
  std::vector<Bundles> factors;
  Bundles kept = 0;
  std::vector<double> extents{};

  [[nodiscard]] double size_of(Bundles bundles) const {
    double size = 1;
    for (; bundles != 0; bundles &= bundles - 1) size = times(size, extents[std::countr_zero(bundles)]);
    return size;
  }

  [[nodiscard]] Bundles product_of(Group group) const {
    Bundles inside = 0;
    Bundles outside = kept;
    for (std::size_t i = 0; i < factors.size(); ++i) (((group >> i) & 1U) != 0 ? inside : outside) |= factors[i];
    return std::has_single_bit(group) ? inside : inside & outside;
  }
};

struct Best {
  Bundles bundles = 0;
  double cost = 0;
  Group left = 0;
};

/// For each group of the part's factors.
std::vector<Best> cheapest_splits(const Part& part) {
  std::vector<Best> all(Group{1} << part.factors.size());
  for (Group group = 1; group < all.size(); ++group) {
    Best& best = all[group];
    best.bundles = part.product_of(group);
    const double size = part.size_of(best.bundles);
    // The group's first factor stays on the left.
    const Group others = group & (group - 1);
    for (Group right = others; right != 0; right = (right - 1) & others) {
      const Best& first = all[group ^ right];
      const Best& second = all[right];
      const double before = first.cost + second.cost;
      if (best.left != 0 && before > best.cost) continue;
      const double terms = times(size, part.size_of((first.bundles | second.bundles) & ~best.bundles));
      const double cost = before + cost_of(terms, size);
      if (best.left == 0 || cost <= best.cost) best = {best.bundles, cost, group ^ right};
    }
  }
  return all;
}

/// It has no factors if there are too many bundles.
Part part_of(const Network& network, std::span<const OrderTree::Value> values, std::span<const int> factors, int top) {
  const Group kept = Group{1} << factors.size();
  std::map<int, Group> holders;
  for (const OrderTree::Leg& leg : values[top].legs) holders[leg.mode] = kept;
  for (std::size_t i = 0; i < factors.size(); ++i) {
    for (const OrderTree::Leg& leg : values[factors[i]].legs) holders[leg.mode] |= Group{1} << i;
  }
  std::map<Group, double> extents;
  for (const auto& [mode, group] : holders) {
    double& extent = extents.try_emplace(group, 1).first->second;
    extent = times(extent, static_cast<double>(network.extents[mode]));
  }
  if (extents.size() > 64) return {};

  Part part{std::vector<Bundles>(factors.size())};
  for (const auto& [group, extent] : extents) {
    const Bundles bundle = Bundles{1} << part.extents.size();
    part.extents.push_back(extent);
    part.kept |= (group & kept) != 0 ? bundle : 0;
    for (std::size_t i = 0; i < factors.size(); ++i) part.factors[i] |= ((group >> i) & 1U) != 0 ? bundle : 0;
  }
  return part;
}

}  // namespace

OrderTree::OrderTree(const Network& network) : network_(&network), uses_(network.extents.size()) {
  for (const int mode : network.output) ++uses_[mode];
  for (const std::vector<int>& modes : network.operands) {
    Value& operand = values_.emplace_back();
    for (const int mode : modes) {
      ++uses_[mode];
      operand.legs.push_back({mode, 1});
      operand.size = times(operand.size, static_cast<double>(network.extents[mode]));
    }
    std::ranges::sort(operand.legs, {}, &Leg::mode);
  }
}

OrderTree::Value OrderTree::product_of(int left, int right) const {
  Value product{
      .legs = std::vector<Leg>(values_[left].legs.size() + values_[right].legs.size()), .left = left, .right = right};
  std::vector<Leg>& legs = product.legs;
  std::ranges::merge(values_[left].legs, values_[right].legs, legs.begin(), {}, &Leg::mode, &Leg::mode);
  double terms = 1;
  std::size_t kept = 0;
  for (std::size_t i = 0; i < legs.size(); ++i) {
    Leg leg = legs[i];
    if (i + 1 < legs.size() && legs[i + 1].mode == leg.mode) leg.count += legs[++i].count;
    const auto extent = static_cast<double>(network_->extents[leg.mode]);
    terms = times(terms, extent);
    if (leg.count == uses_[leg.mode]) continue;
    product.size = times(product.size, extent);
    legs[kept++] = leg;
  }
  legs.resize(kept);
  product.cost = cost_of(terms, product.size);
  return product;
}

int OrderTree::join(int left, int right) {
  values_.push_back(product_of(left, right));
  return static_cast<int>(values_.size()) - 1;
}

double OrderTree::cost() const {
  double total = 0;
  for (const Value& value : values_) total += value.cost;
  return total;
}

void OrderTree::rebuild(int top, std::size_t factors) {
  std::vector<int> leaves{top};
  std::vector<int> opened;
  while (leaves.size() < factors) {
    const auto costliest = std::ranges::max_element(leaves, {}, [&](int leaf) { return values_[leaf].cost; });
    const Value& value = values_[*costliest];
    if (value.left < 0) break;
    opened.push_back(std::exchange(*costliest, value.left));
    leaves.push_back(value.right);
  }
  std::ranges::sort(leaves);
  const Part part = leaves.size() > 2 ? part_of(*network_, values_, leaves, top) : Part{};
  if (part.factors.empty()) return;

  // The new pairings take the places of the opened ones, and `top` is the last to be taken.
  const std::vector<Best> splits = cheapest_splits(part);
  const auto build = [&](const auto& self, Group group) -> int {
    if (std::has_single_bit(group)) return leaves[std::countr_zero(group)];
    const int left = self(self, splits[group].left);
    const int right = self(self, group ^ splits[group].left);
    const int place = opened.back();
    opened.pop_back();
    values_[place] = product_of(left, right);
    return place;
  };
  build(build, static_cast<Group>(splits.size() - 1));
}

std::vector<Pairing> OrderTree::pairings() const {
  std::vector<Pairing> order;
  const auto append = [&](const auto& self, int number) -> int {
    const Value& value = values_[number];
    if (value.left < 0) return number;
    Pairing pairing{self(self, value.left), self(self, value.right)};
    for (const Leg& leg : value.legs) pairing.kept.push_back(leg.mode);
    order.push_back(std::move(pairing));
    return static_cast<int>(network_->operands.size() + order.size()) - 1;
  };
  append(append, static_cast<int>(values_.size()) - 1);
  return order;
}

}  // namespace einfuse
