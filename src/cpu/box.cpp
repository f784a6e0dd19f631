#include "cpu/box.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "core/integers.hpp"

namespace einfuse::cpu {

ModeSet set_of(const Modes& modes) {
  ModeSet set = 0;
  for (const int mode : modes) set |= mode_bit(mode);
  return set;
}

Modes only(Modes modes, ModeSet kept) {
  std::erase_if(modes, [&](int mode) { return !contains(kept, mode); });
  return modes;
}

Modes joined(Modes inner, const Modes& outer) {
  inner.insert(inner.end(), outer.begin(), outer.end());
  return inner;
}

Modes by_stride(Modes modes, const Strides& strides) {
  // Stride 0 wraps round to the largest key.
  const auto key = [&](int mode) { return static_cast<std::uint64_t>(std::abs(strides[mode])) - 1; };
  std::stable_sort(modes.begin(), modes.end(), [&](int left, int right) { return key(left) < key(right); });
  return modes;
}

std::int64_t volume(const Sizes& sizes, ModeSet modes) {
  std::int64_t product = 1;
  for (int mode = 0; mode < std::ssize(sizes); ++mode) product *= contains(modes, mode) ? sizes[mode] : 1;
  return product;
}

std::int64_t offset_of(const Sizes& coordinates, const Strides& strides) {
  return std::inner_product(coordinates.begin(), coordinates.end(), strides.begin(), std::int64_t{0});
}

void set_dense(Strides& strides, const Sizes& sizes, const Modes& order, ModeSet modes) {
  strides.assign(sizes.size(), 0);
  std::int64_t stride = 1;
  for (const int mode : order) {
    if (!contains(modes, mode)) continue;
    strides[mode] = stride;
    stride *= sizes[mode];
  }
}

bool agree(const Sizes& left, const Sizes& right, ModeSet modes) {
  for (int mode = 0; mode < std::ssize(left); ++mode) {
    if (contains(modes, mode) && left[mode] != right[mode]) return false;
  }
  return true;
}

std::int64_t Grid::count(const Sizes& whole) const {
  std::int64_t cells = 1;
  for (const int mode : order_) cells *= ceil_div(whole[mode], shape_[mode]);
  return cells;
}

void Grid::locate(const Box& whole, std::int64_t number, Box& cell) const {
  cell = whole;
  for (const int mode : order_) {
    if (whole.sizes[mode] <= shape_[mode]) continue;
    const std::int64_t cells = ceil_div(whole.sizes[mode], shape_[mode]);
    const std::int64_t start = number % cells * shape_[mode];
    number /= cells;
    cell.origin[mode] += start;
    cell.sizes[mode] = std::min(shape_[mode], whole.sizes[mode] - start);
  }
}

std::int64_t Grid::number_of(const Box& whole, const Box& cell) const {
  std::int64_t number = 0;
  std::int64_t step = 1;
  for (const int mode : order_) {
    number += (cell.origin[mode] - whole.origin[mode]) / shape_[mode] * step;
    step *= ceil_div(whole.sizes[mode], shape_[mode]);
  }
  return number;
}

}  // namespace einfuse::cpu
