// The order in which three or more operands are multiplied, two at a time.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "epilogue/graph.hpp"

namespace einfuse {

/// Values are numbered: first the operands, then the result of each pairing.
struct Pairing {
  int left = 0;
  int right = 0;
  ModeSet kept = 0;  ///< The modes that the output or a later pairing needs.
};

/// The order with the fewest operations for up to ten operands, and a greedy one for more.
std::vector<Pairing> order_products(std::span<const ModeSet> operands, ModeSet output,
                                    std::span<const std::int64_t> extents);

}  // namespace einfuse
