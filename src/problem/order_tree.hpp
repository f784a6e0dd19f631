// A tree of pairings over a network's operands, and the exact search that rebuilds a part of it.
#pragma once

#include <cstddef>
#include <vector>

#include "problem/order.hpp"

namespace einfuse {

class OrderTree {
 public:
  /// A mode of a value, and how many of the operands within that value have it.
  struct Leg {
    int mode = 0;
    int count = 0;
  };
  struct Value {
    std::vector<Leg> legs{};  ///< By rising mode.
    double size = 1;
    double cost = 0;  ///< Of its own pairing.
    int left = -1;
    int right = -1;
  };

  /// It starts with the operands alone.
  explicit OrderTree(const Network& network);

  [[nodiscard]] const std::vector<Value>& values() const { return values_; }
  [[nodiscard]] Value product_of(int left, int right) const;
  /// Returns the product's number.
  int join(int left, int right);

  // The rest is for a whole tree, whose last value is the result.

  [[nodiscard]] double cost() const;
  /// Opens the costliest pairings under the value until so many factors are left, and multiplies those in their
  /// cheapest order. It takes about 3^factors steps.
  void rebuild(int top, std::size_t factors);
  [[nodiscard]] std::vector<Pairing> pairings() const;

 private:
  const Network* network_;
  std::vector<int> uses_;  ///< Of each mode, by the operands and the output.
  std::vector<Value> values_;
};

}  // namespace einfuse
