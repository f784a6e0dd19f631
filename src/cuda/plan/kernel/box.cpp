#include "cuda/plan/kernel/box.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "core/integers.hpp"
#include "core/text.hpp"

namespace einfuse::cuda {
namespace {

// With more, an operand's box would have more dimensions than TMA takes.
constexpr std::size_t kMostBoxedModes = 3;

void spread(Box& box, std::size_t next, int covered, int length, const Problem& problem, std::vector<Box>& found) {
  const int rest = length / covered;
  box[next].size = rest;
  found.push_back(box);
  const bool last = next + 1 == std::min(box.size(), kMostBoxedModes);
  for (int size = 2; !last && size < rest; ++size) {
    const int prefix = covered * size;
    const bool fits = rest % size == 0 && size < 2 * round_up(problem.extents[box[next].mode], 4);
    if (!fits || (prefix % 8 != 0 && 8 % prefix != 0)) continue;
    box[next].size = size;
    spread(box, next + 1, prefix, length, problem, found);
  }
  box[next].size = 1;
}

}  // namespace

Box operator+(Box first, const Box& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

int size_along(const Box& box, int mode) {
  const auto found = std::ranges::find(box, mode, &BoxMode::mode);
  return found == box.end() ? 1 : found->size;
}

std::int64_t length_of(const std::vector<int>& modes, const Problem& problem) {
  std::int64_t length = 1;
  for (const int mode : modes) {
    if (__builtin_mul_overflow(length, problem.extents[mode], &length)) return std::numeric_limits<std::int64_t>::max();
  }
  return length;
}

std::int64_t count_boxes(const Box& box, const Problem& problem) {
  std::int64_t count = 1;
  for (const auto& [mode, size] : box) count *= ceil_div(problem.extents[mode], size);
  return count;
}

std::optional<Box> leading_part(const Box& box, int length) {
  Box part = box;
  for (auto& [mode, size] : part) {
    if (std::max(size, length) % std::min(size, length) != 0) return std::nullopt;
    size = std::min(size, length);
    length /= size;
  }
  return part;
}

Box box_along_first(const std::vector<int>& order, int length) {
  Box box;
  box.reserve(order.size());
  for (const int mode : order) box.push_back({.mode = mode, .size = box.empty() ? length : 1});
  return box;
}

std::vector<Box> boxes_of(const std::vector<int>& order, int length, const Problem& problem) {
  Box box = box_along_first(order, 1);
  std::vector<Box> found;
  spread(box, 0, 1, length, problem, found);
  return found;
}

std::int64_t run_bytes(const Tensor& tensor, const Box& first, const Box& second, const Problem& problem) {
  std::int64_t run = 1;
  const auto continues = [&](const BoxMode& side) {
    return tensor.strides[side.mode] == run && problem.extents[side.mode] > 1;
  };
  for (bool whole = true; whole;) {
    const Box& box = std::ranges::any_of(first, continues) ? first : second;
    const auto next = std::ranges::find_if(box, continues);
    if (next == box.end()) break;
    whole = next->size >= problem.extents[next->mode];
    run *= std::min<std::int64_t>(next->size, problem.extents[next->mode]);
  }
  return run * size_of(tensor.type);
}

std::vector<int> fastest_first(std::vector<int> modes, const Strides& strides) {
  std::ranges::sort(modes, {}, [&](int mode) { return std::pair(std::abs(strides[mode]), -mode); });
  return modes;
}

std::string describe(const Box& box, const Problem& problem) {
  std::vector<std::string> parts;
  for (const auto& [mode, size] : box) {
    if (size > 1) parts.push_back(concat(problem.mode_names[mode], ":", size));
  }
  return join(parts, " ");
}

}  // namespace einfuse::cuda
