// Walks over a box in two arrays at once, and the strided copy that is built on it.
#pragma once

#include <array>
#include <cstddef>

#include "cpu/box.hpp"
#include "cpu/loops/loops.hpp"

namespace einfuse::cpu {

class Walk {
 public:
  /// Over the modes of `order` that are in `modes`. Neighbours merge where both arrays allow it.
  Walk(const Sizes& sizes, const Modes& order, ModeSet modes, const Strides& to, const Strides& from);

  /// Whether the elements lie one after another in both arrays.
  [[nodiscard]] bool is_contiguous() const;

  /// Calls `visit(to_offset, from_offset)` for each element, in order.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for_each_from(0, visit);
  }

  /// Copies in whichever order suits the caches.
  void copy(std::byte* to, const std::byte* from, int element_bytes);

 private:
  static constexpr int kMostAxes = 64;

  template <class Visit>
  void for_each_from(int first_axis, const Visit& visit) const {
    std::array<std::int64_t, kMostAxes> coordinates;
    for (int axis = first_axis; axis < count_; ++axis) coordinates[axis] = 0;
    std::int64_t to = 0;
    std::int64_t from = 0;
    while (true) {
      visit(to, from);
      int axis = first_axis;
      for (; axis < count_ && ++coordinates[axis] == axes_[axis].extent; ++axis) {
        coordinates[axis] = 0;
        to -= (axes_[axis].extent - 1) * axes_[axis].to;
        from -= (axes_[axis].extent - 1) * axes_[axis].from;
      }
      if (axis >= count_) return;
      to += axes_[axis].to;
      from += axes_[axis].from;
    }
  }

  // Only the first `count_` are set, and always the first two: a walk is made for every few thousand elements.
  std::array<Axis, kMostAxes> axes_;
  int count_ = 0;
};

}  // namespace einfuse::cpu
