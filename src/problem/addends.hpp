// A product with addends, as products that have none.
#pragma once

#include <vector>

#include "problem/problem.hpp"

namespace einfuse {

/// Only the products: the problem's own, then each addend's. The modes keep their numbers, and an addend is summed
/// along the first contracted one.
std::vector<Problem> summands_of(const Problem& problem);

/// Problems that add up the addends in a temporary, and a last one that adds that to the product's own sums.
std::vector<Problem> separate_addends(const Problem& problem, Buffers& buffers);

}  // namespace einfuse
