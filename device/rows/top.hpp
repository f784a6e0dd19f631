// Finds the greatest values of each row's part, on the sums in registers.
#pragma once

#include "epilogue/order.hpp"
#include "epilogue/phases.hpp"
#include "tile/lanes.hpp"

namespace einfuse::device {

/// A thread's values of kRows rows, each in kColumns / 4 of a quad's kColumns columns. Each round takes the greatest of
/// a row and strikes it out. So the code is a loop, and does not grow with the count of ranks.
template <int kRows, int kColumns>
class RowRanks {
 public:
  struct Winner {
    f32 value;   ///< -inf, if the row has no element left.
    int column;  ///< Within the part.
  };

  /// `value(row, column)` takes the distance from the thread's first column. Only `room` of those lie in the row.
  template <class Function>
  EF_DEVICE RowRanks(int first_column, int room, Function value) : first_column_(first_column) {
    EF_UNROLL
    for (int i = 0; i < kRows * kHeld; ++i) {
      const int column = column_of(i % kHeld);
      keys_[i / kHeld][i % kHeld] = column < room ? key_of(value(i / kHeld, column)) : kLeastKey<i32>;
    }
  }

  /// The whole warp calls it, and a quad's lanes get the same.
  EF_DEVICE Winner take(int row) {
    i32(&keys)[kHeld] = keys_[row];
    i32 best = keys[0];
    EF_UNROLL
    for (int i = 1; i < kHeld; ++i) best = maximum(best, keys[i]);
    best = across_quad<Merge::kMax>(best);

    int column = kColumns;
    EF_UNROLL
    for (int i = kHeld - 1; i >= 0; --i) column = keys[i] == best ? column_of(i) : column;
    column = across_quad<Merge::kMin>(first_column_ + column);

    const int own = column - first_column_;
    EF_UNROLL
    for (int i = 0; i < kHeld; ++i) keys[i] = own == column_of(i) ? kLeastKey<i32> : keys[i];
    return {value_of<f32>(maximum(best, kKeyOfMinusInfinity)), column};
  }

 private:
  static constexpr int kHeld = kColumns / 4;
  static constexpr i32 kKeyOfMinusInfinity = -0x7F800000;

  static EF_DEVICE constexpr int column_of(int held) { return held / 2 * 8 + held % 2; }

  template <Merge kMerge>
  static EF_DEVICE i32 across_quad(i32 value) {
    value = Reduction<i32, kMerge>::merge(value, from_other_lane(value, 1));
    return Reduction<i32, kMerge>::merge(value, from_other_lane(value, 2));
  }

  int first_column_;
  i32 keys_[kRows][kHeld];
};

}  // namespace einfuse::device
