// How wgmma finds an operand in shared memory.
#pragma once

#include "tile/operand.hpp"

namespace einfuse::device::sm90 {

/// wgmma's descriptions of an operand from one of its rows on.
template <class Operand>
class Descriptors {
  using Layout = Panels<Operand>;
  static constexpr u32 kSwizzleCode = Operand::kSpan == 128  ? 1
                                      : Operand::kSpan == 64 ? 2
                                      : Operand::kSpan == 32 ? 3
                                                             : 0;
  static constexpr u32 kPanels = Layout::kPanelBytes >> 4;
  static constexpr u32 kEightLines = 8 * Operand::kSpan >> 4;
  // The two strides trade places for a transposed operand with no swizzle.
  static constexpr bool kTraded = Operand::kMnMajor && Operand::kSpan == 16;

 public:
  EF_DEVICE Descriptors(SharedAddress stages, u32 row)
      : low_(((stages + Operand::kOffset + Layout::offset(row, 0)) >> 4 & 0x3FFF) | (kTraded ? kEightLines : kPanels)
                                                                                        << 16) {}

  /// `stage` is in bytes from the first.
  [[nodiscard]] EF_DEVICE u64 at(u32 stage, u32 row, u32 depth) const {
    const Vector<u32, 2> halves{{low_ + (stage >> 4) + (Layout::offset(row, depth) >> 4),
                                 (kTraded ? kPanels : kEightLines) | kSwizzleCode << 30}};
    return bit_cast<u64>(halves);
  }

 private:
  u32 low_;
};

}  // namespace einfuse::device::sm90
