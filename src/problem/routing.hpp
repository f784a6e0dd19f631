// What the back ends share for routed products: their sizes, and rewrites into simpler ones.
#pragma once

#include <vector>

#include "problem/problem.hpp"

namespace einfuse {

/// Of the rows and of the groups. Both are none for a product without groups.
ModeSet group_modes_of(const Product& product);

/// The mean count of terms in the product's sums, over that which it would have without its groups.
double share_of_terms(const Problem& problem);

/// How many of the groups are expected to have a row, if rows choose theirs at random.
double expected_groups(const Problem& problem);

/// A problem that stores 1 to a tensor with no mode.
Problem storing_one(Tensor tensor);

/// Problems that copy each row's share of the inputs that vary along the groups, and then one that reads those copies.
std::vector<Problem> without_group_inputs(Problem problem, Buffers& buffers);

/// Problems that copy what the operands' lookups find, in the type to multiply, and then one that reads those copies.
std::vector<Problem> without_lookups(Problem problem, Buffers& buffers);

}  // namespace einfuse
