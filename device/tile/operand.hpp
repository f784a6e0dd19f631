// Where an operand's elements lie in a stage.
#pragma once

#include "ptx/memory.hpp"
#include "ptx/thread.hpp"
#include "tile/shared_layout.hpp"

namespace einfuse::device {

/// The stage holds panels, one after another, whose lines are Operand::kSpan bytes long and swizzled over that span.
/// K-major, a panel has a line for each of kLines rows and covers part of the depth. MN-major, it has a line for each
/// of kLines steps of depth and covers part of the rows. (B's rows are the tile's columns.)
template <class Operand>
struct Panels {
  static constexpr u32 kElementBytes = sizeof(typename Operand::Element);
  static constexpr u32 kSpan = Operand::kSpan;
  static constexpr u32 kPanelBytes = Operand::kLines * kSpan;

  /// In bytes from the operand's start, before the swizzle.
  static EF_DEVICE u32 offset(u32 row, u32 depth) {
    const u32 along = (Operand::kMnMajor ? row : depth) * kElementBytes;
    return along / kSpan * kPanelBytes + (Operand::kMnMajor ? depth : row) * kSpan + along % kSpan;
  }

  static EF_DEVICE u32 swizzle(u32 offset) { return swizzled<kSpan, Operand::kPiece>(offset); }

  static EF_DEVICE SharedAddress address(SharedAddress stage, u32 row, u32 depth) {
    return place(stage, swizzle(offset(row, depth)), 0);
  }

  /// The address `step` bytes past an offset that is already swizzled; within a period of the swizzle they share no
  /// bit. The step is known at compile time, and its whole periods become the instruction's immediate offset.
  static EF_DEVICE SharedAddress place(SharedAddress stage, u32 start, u32 step) {
    constexpr u32 kPeriod = kSpan > Operand::kPiece ? 128 / Operand::kPiece * kSpan : 1;
    return stage + (start ^ swizzle(step % kPeriod)) + (Operand::kOffset + step / kPeriod * kPeriod);
  }
};

/// A thread's place in an operand's stage. Its reads lie at steps from there that are known at compile time.
template <class Operand>
class Reader {
 public:
  /// The shuffle changes nothing, but the assembler cannot repeat it: it would derive the offset again in every step.
  EF_DEVICE Reader(int row, int depth)
      : mine_(ptx::shuffle_xor(Panels<Operand>::swizzle(Panels<Operand>::offset(row, depth)), 0)) {}

  [[nodiscard]] EF_DEVICE SharedAddress at(SharedAddress stage, int row, int depth) const {
    return Panels<Operand>::place(stage, mine_, Panels<Operand>::offset(row, depth));
  }

  template <class Value>
  [[nodiscard]] EF_DEVICE Value read(SharedAddress stage, int row, int depth) const {
    return ptx::load_shared<Value>(at(stage, row, depth));
  }

 private:
  u32 mine_;
};

/// A step's corner as the operand's loader counts it: 4-bit codes lie two to an element along K, the last coordinate.
template <class Operand, int kRank>
EF_DEVICE Position<kRank> stored_corner(Position<kRank> corner) {
  corner.at[kRank - 1] = static_cast<int>(static_cast<u32>(corner.at[kRank - 1]) / Operand::kPacking);
  return corner;
}

}  // namespace einfuse::device
