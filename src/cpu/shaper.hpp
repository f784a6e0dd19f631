// Grows the shape of a tile, mode by mode.
#pragma once

#include "cpu/box.hpp"

namespace einfuse::cpu {

class Shaper {
 public:
  /// The shape starts as one element. It grows along `modes` only, within `limits`, to at most `capacity` elements.
  Shaper(Sizes limits, ModeSet modes, std::int64_t capacity);

  [[nodiscard]] const Sizes& shape() const { return shape_; }

  /// Grows the modes in turn, until together they hold up to `elements`.
  void grow(const Modes& order, std::int64_t elements);
  /// Grows the innermost modes of a tensor, until about `elements` of it are neighbours in memory.
  void lengthen_run(const Strides& strides, std::int64_t elements);
  /// These modes grow no further.
  void freeze(ModeSet modes) { modes_ &= ~modes; }

 private:
  void widen(int mode, std::int64_t wanted);

  Sizes limits_;
  Sizes shape_;
  ModeSet modes_;
  std::int64_t capacity_;
};

}  // namespace einfuse::cpu
