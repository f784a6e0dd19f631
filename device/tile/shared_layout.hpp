// How a box of a tensor lies in shared memory, and the TMA copies that move it.
#pragma once

#include "ptx/tma.hpp"
#include "tile/tile_map.hpp"

namespace einfuse::device {

/// Permutes the pieces of each 128 bytes; those of 16 bytes as TMA and wgmma do. A span of one piece changes nothing.
template <int kSpanBytes, int kPieceBytes = 16>
EF_DEVICE u32 swizzled(u32 offset) {
  if constexpr (kSpanBytes <= kPieceBytes) return offset;
  return offset ^ (offset / (128 / kPieceBytes) & (kSpanBytes - kPieceBytes));
}

/// kExtent steps, kPitch bytes apart, each of kUnit coordinates along a mode. A mode that is cut into panels has two.
template <int kModeValue, int kUnitValue, int kExtentValue, int kPitchValue>
struct Axis {
  static constexpr int kMode = kModeValue;
  static constexpr u32 kUnit = kUnitValue;
  static constexpr u32 kExtent = kExtentValue;
  static constexpr u32 kPitch = kPitchValue;
};

/// The byte offset of a position, before the swizzle.
template <class... Axes, int kRank>
EF_DEVICE u32 offset_of(List<Axes...>, const Position<kRank>& position) {
  return ((static_cast<u32>(position.at[Axes::kMode]) / Axes::kUnit % Axes::kExtent * Axes::kPitch) + ...);
}

/// The inverse of offset_of.
template <int kRank, class... Axes>
EF_DEVICE Position<kRank> position_of(List<Axes...>, u32 offset) {
  Position<kRank> position{};
  ((position.at[Axes::kMode] += static_cast<int>(offset / Axes::kPitch % Axes::kExtent * Axes::kUnit)), ...);
  return position;
}

/// One TMA copy, kOffset bytes into the layout, whose box is moved by Shifts along the tensor map's dimensions.
/// Of the blocks that share a load, number kIssuer makes it for all.
template <int kMapValue, int kOffsetValue, int kIssuerValue, class Shifts>
struct Copy;

template <int kMapValue, int kOffsetValue, int kIssuerValue, int... kShifts>
struct Copy<kMapValue, kOffsetValue, kIssuerValue, Ints<kShifts...>> {
  static constexpr int kMap = kMapValue;
  static constexpr int kOffset = kOffsetValue;
  static constexpr int kIssuer = kIssuerValue;

  /// Each dimension is a list of what one step along each mode adds to its coordinate.
  template <class... Dimensions>
  static EF_DEVICE Position<sizeof...(kShifts)> coordinates(List<Dimensions...>, Words words, const int* corner) {
    return {{dot<int>(Dimensions{}, words, corner) + kShifts...}};
  }
};

}  // namespace einfuse::device
