// The order in which three or more operands are multiplied, two at a time.
#pragma once

#include <cstdint>
#include <vector>

namespace einfuse {

/// Any count of operands and modes. No list has a mode twice.
struct Network {
  std::vector<std::vector<int>> operands;
  std::vector<int> output;
  std::vector<std::int64_t> extents;
};

/// Values are numbered: first the operands, then the result of each pairing.
struct Pairing {
  int left = 0;
  int right = 0;
  std::vector<int> kept{};  ///< The modes that the output or a later pairing needs, in rising order.
};

/// The cheapest order for up to ten operands, and the best of a search for more. The cost counts operations, and the
/// elements of large products. The same network always gets the same order.
std::vector<Pairing> order_products(const Network& network);

/// An order as NumPy and opt_einsum write it. Each step takes the values at these positions out of a list, which starts
/// as the operands, and appends their product.
using Path = std::vector<std::vector<int>>;

/// Throws unless the path leaves one value of so many.
void check_path(const Path& path, int operands);
/// A step with more than two values multiplies them in their cheapest order.
std::vector<Pairing> follow_path(const Network& network, const Path& path);
Path path_of(const std::vector<Pairing>& order);

}  // namespace einfuse
