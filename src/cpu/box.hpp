// Boxes of coordinates over a Problem's modes, and the grids that cut them up.
#pragma once

#include <cstdint>
#include <vector>

#include "problem/rewrite.hpp"

namespace einfuse::cpu {

/// A list of modes. Where it gives a layout, the innermost mode is first.
using Modes = std::vector<int>;
/// One size per mode of the Problem.
using Sizes = std::vector<std::int64_t>;

inline constexpr ModeSet kAllModes = ~ModeSet{0};

struct Box {
  Sizes origin;
  Sizes sizes;

  static Box at_zero(const Sizes& sizes) { return {Sizes(sizes.size(), 0), sizes}; }
};

ModeSet set_of(const Modes& modes);
/// Those of `modes` that are in `kept`, in the same order.
Modes only(Modes modes, ModeSet kept);
Modes joined(Modes inner, const Modes& outer);
/// By increasing stride, with those that the tensor lacks last. Ties keep their order.
Modes by_stride(Modes modes, const Strides& strides);

std::int64_t volume(const Sizes& sizes, ModeSet modes = kAllModes);
std::int64_t offset_of(const Sizes& coordinates, const Strides& strides);
/// Makes `strides` those of a dense array over the modes of `order` that are in `modes`.
void set_dense(Strides& strides, const Sizes& sizes, const Modes& order, ModeSet modes = kAllModes);
bool agree(const Sizes& left, const Sizes& right, ModeSet modes);

/// Cuts boxes into numbered cells of one shape; the last cell along a mode may be smaller.
class Grid {
 public:
  Grid() = default;
  /// Only the modes of `order` are cut, and the first of them changes fastest.
  Grid(Sizes shape, Modes order) : shape_(std::move(shape)), order_(std::move(order)) {}

  [[nodiscard]] const Sizes& shape() const { return shape_; }
  [[nodiscard]] std::int64_t count(const Sizes& whole) const;
  /// Fills `cell` in place, so that loops do not allocate.
  void locate(const Box& whole, std::int64_t number, Box& cell) const;
  [[nodiscard]] std::int64_t number_of(const Box& whole, const Box& cell) const;

 private:
  Sizes shape_;
  Modes order_;
};

}  // namespace einfuse::cpu
