#include "cpu/shaper.hpp"

#include <algorithm>
#include <numeric>

#include "core/integers.hpp"

namespace einfuse::cpu {
namespace {

/// At most `wanted`: a size that cuts `extent` into nearly equal pieces, of whole vectors if it can.
std::int64_t even_size(std::int64_t extent, std::int64_t wanted) {
  if (wanted >= extent) return extent;
  const std::int64_t size = ceil_div(extent, ceil_div(extent, wanted));
  for (const std::int64_t unit : {16, 8, 4}) {
    if (round_up(size, unit) <= wanted) return round_up(size, unit);
  }
  return size;
}

}  // namespace

Shaper::Shaper(Sizes limits, ModeSet modes, std::int64_t capacity)
    : limits_(std::move(limits)), shape_(limits_.size(), 1), modes_(modes), capacity_(capacity) {}

void Shaper::widen(int mode, std::int64_t wanted) {
  if (!contains(modes_, mode)) return;
  wanted = std::min(wanted, capacity_ / volume(shape_, ~mode_bit(mode)));
  if (wanted > shape_[mode]) shape_[mode] = std::max(shape_[mode], even_size(limits_[mode], wanted));
}

void Shaper::grow(const Modes& order, std::int64_t elements) {
  for (const int mode : order) widen(mode, elements / volume(shape_, set_of(order) & ~mode_bit(mode)));
}

void Shaper::lengthen_run(const Strides& strides, std::int64_t elements) {
  Modes all(shape_.size());
  std::iota(all.begin(), all.end(), 0);
  std::int64_t run = 1;
  for (const int mode : by_stride(only(all, modes_of(strides)), strides)) {
    widen(mode, elements / run);
    run *= limits_[mode];
    if (run >= elements) return;
  }
}

}  // namespace einfuse::cpu
