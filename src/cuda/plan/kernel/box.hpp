// Boxes: how the rows, the columns or the depth of a tile run through a list of modes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "problem/problem.hpp"

namespace einfuse::cuda {

struct BoxMode {
  int mode = 0;
  int size = 1;
};

/// Every mode of one side, the fastest first. The sizes multiply to the side's length.
using Box = std::vector<BoxMode>;

Box operator+(Box first, const Box& second);

/// The box's size along a mode: 1 for one that it does not list.
int size_along(const Box& box, int mode);

/// The product of these modes' extents, or the largest 64-bit number if it is larger.
std::int64_t length_of(const std::vector<int>& modes, const Problem& problem);

/// How many boxes cover the problem.
std::int64_t count_boxes(const Box& box, const Problem& problem);

/// The box of the first `length` positions, if they and each later run of as many are boxes.
std::optional<Box> leading_part(const Box& box, int length);

/// The ways to spread `length` over the leading modes of `order`. Each prefix of a box multiplies to a divisor or a
/// multiple of 8, so that positions within a group of 8 add to the group's own without a carry.
std::vector<Box> boxes_of(const std::vector<int>& order, int length, const Problem& problem);

/// The box whose whole length lies along the first mode.
Box box_along_first(const std::vector<int>& order, int length);

/// The bytes of the tensor that lie side by side within a box of two sides.
std::int64_t run_bytes(const Tensor& tensor, const Box& first, const Box& second, const Problem& problem);

/// The modes from the smallest stride to the largest. Ties put later modes first.
std::vector<int> fastest_first(std::vector<int> modes, const Strides& strides);

/// "a:16 b:8".
std::string describe(const Box& box, const Problem& problem);

}  // namespace einfuse::cuda
