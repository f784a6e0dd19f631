#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "core/quoting.hpp"
#include "core/text.hpp"
#include "einfuse/error.hpp"
#include "problem/order.hpp"
#include "problem/order_tree.hpp"

namespace einfuse {
namespace {

std::vector<int> numbers_below(std::size_t count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

/// The network of some of a tree's values, beside the `others` that are still to be multiplied.
Network part_of(const Network& whole, const OrderTree& tree, const std::vector<int>& values,
                const std::vector<int>& others) {
  Network part{.operands = {}, .output = {}, .extents = whole.extents};
  std::set<int> needed(whole.output.begin(), whole.output.end());
  for (const int other : others) {
    for (const OrderTree::Leg& leg : tree.values()[other].legs) needed.insert(leg.mode);
  }
  part.output.assign(needed.begin(), needed.end());
  for (const int value : values) {
    std::vector<int>& modes = part.operands.emplace_back();
    for (const OrderTree::Leg& leg : tree.values()[value].legs) modes.push_back(leg.mode);
  }
  return part;
}

}  // namespace

void check_path(const Path& path, int operands) {
  int values = operands;
  for (const std::vector<int>& step : path) {
    const std::set<int> positions(step.begin(), step.end());
    if (step.empty() || positions.size() < step.size() || *positions.begin() < 0 || *positions.rbegin() >= values) {
      throw ValueError(concat("step ", &step - path.data() + 1, " of the path is (", join(step, ", "),
                              "), but it must name different positions from 0 to ", values - 1, "."));
    }
    values -= static_cast<int>(step.size()) - 1;
  }
  if (values > 1) {
    throw ValueError(concat("the path leaves ", values, " values of ", counted(operands, "operand"),
                            ". It must multiply them all."));
  }
}

std::vector<Pairing> follow_path(const Network& network, const Path& path) {
  OrderTree tree(network);
  std::vector<int> list = numbers_below(network.operands.size());
  for (const std::vector<int>& step : path) {
    std::vector<int> values;
    values.reserve(2 * step.size());
    for (const int position : step) values.push_back(std::exchange(list[position], -1));
    std::erase(list, -1);
    if (values.size() == 2) {
      values.push_back(tree.join(values[0], values[1]));
    } else if (values.size() > 2) {
      for (const Pairing& pairing : order_products(part_of(network, tree, values, list)))
        values.push_back(tree.join(values[pairing.left], values[pairing.right]));
    }
    list.push_back(values.back());
  }
  return tree.pairings();
}

Path path_of(const std::vector<Pairing>& order) {
  std::vector<int> list = numbers_below(order.size() + 1);
  Path path;
  for (const Pairing& pairing : order) {
    const auto position_of = [&](int value) { return static_cast<int>(std::ranges::find(list, value) - list.begin()); };
    path.push_back({position_of(pairing.left), position_of(pairing.right)});
    std::erase_if(list, [&](int value) { return value == pairing.left || value == pairing.right; });
    list.push_back(static_cast<int>(order.size() + path.size()));
  }
  return path;
}

}  // namespace einfuse
