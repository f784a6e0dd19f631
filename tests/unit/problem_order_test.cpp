// The order of many operands' products.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

#include "problem/order.hpp"

namespace einfuse::test {
namespace {

struct Cost {
  double multiplications = 0;
  double largest = 0;
};

/// Also checks that each value is used once, and keeps just the modes that are still needed.
Cost cost_of(const Network& network) {
  const auto size_of = [&](const auto& modes) {
    double size = 1;
    for (const int mode : modes) size *= static_cast<double>(network.extents[mode]);
    return size;
  };
  std::vector<std::vector<int>> values = network.operands;
  std::multiset<int> needed(network.output.begin(), network.output.end());
  for (const std::vector<int>& modes : values) needed.insert(modes.begin(), modes.end());
  std::set<int> used;
  Cost cost;
  for (const Pairing& pairing : order_products(network)) {
    std::set<int> met;
    for (const int value : {pairing.left, pairing.right}) {
      EXPECT_TRUE(used.insert(value).second);
      met.insert(values.at(value).begin(), values.at(value).end());
      for (const int mode : values.at(value)) needed.erase(needed.find(mode));
    }
    std::vector<int>& kept = values.emplace_back();
    std::ranges::copy_if(met, std::back_inserter(kept), [&](int mode) { return needed.contains(mode); });
    EXPECT_EQ(pairing.kept, kept);
    needed.insert(kept.begin(), kept.end());
    cost = {cost.multiplications + size_of(met), std::max(cost.largest, size_of(kept))};
  }
  EXPECT_EQ(used.size() + 1, values.size());
  return cost;
}

Network chain(std::vector<std::int64_t> extents) {
  const int count = static_cast<int>(extents.size()) - 1;
  Network network{{}, {0, count}, std::move(extents)};
  for (int i = 0; i < count; ++i) network.operands.push_back({i, i + 1});
  return network;
}

/// With its operands shuffled.
Network grid(int rows, int columns, std::int64_t extent) {
  const int count = rows * columns;
  Network network{std::vector<std::vector<int>>(count), {}, {}};
  const auto link = [&](int first, int second) {
    for (const int end : {first, second}) network.operands[end].push_back(static_cast<int>(network.extents.size()));
    network.extents.push_back(extent);
  };
  for (int i = 0; i < count; ++i) {
    if ((i + 1) % columns != 0) link(i, i + 1);
    if (i + columns < count) link(i, i + columns);
  }
  std::ranges::shuffle(network.operands, std::mt19937(count));
  return network;
}

TEST(Order, IsTheCheapestForAChainOfMatrices) {
  EXPECT_EQ(cost_of(chain({30, 35, 15, 5, 10, 20, 25})).multiplications, 15125);
  EXPECT_EQ(cost_of(chain({10, 30, 5, 60})).multiplications, 4500);
}

TEST(Order, StartsALongChainAtItsThinEnd) {
  std::vector<std::int64_t> extents(20, 100);
  extents.push_back(1);
  EXPECT_LE(cost_of(chain(extents)).multiplications, 19 * 100 * 100);
}

TEST(Order, SpendsSomeOperationsToAvoidAHugeProduct) {
  // The first pair takes the fewest operations. Its product is small, or has 2^24 elements.
  const auto first_product = [](std::int64_t rows) {
    return order_products({{{0, 1}, {1, 2}, {2, 3}}, {0, 3}, {rows, 16, 4, 7}}).front().kept;
  };
  EXPECT_EQ(first_product(1 << 10), (std::vector{0, 2}));
  EXPECT_EQ(first_product(1 << 22), (std::vector{1, 3}));
}

TEST(Order, CutsAGridAlongItsShortSide) {
  EXPECT_LE(cost_of(grid(4, 4, 32)).largest, 0x1p20);
  EXPECT_LE(cost_of(grid(500, 2, 8)).largest, 0x1p9);
  EXPECT_LE(cost_of(grid(10, 10, 2)).largest, 0x1p12);
}

TEST(Order, TakesSharedModesScalarsAndLoosePieces) {
  Network network{{{}, {}}, {1}, std::vector<std::int64_t>(102, 3)};
  for (int i = 0; i < 200; ++i) network.operands.push_back({i % 2, 2 + i / 2});
  EXPECT_LE(cost_of(network).largest, 27);
}

}  // namespace
}  // namespace einfuse::test
