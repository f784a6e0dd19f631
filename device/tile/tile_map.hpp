// A tile is a box over the output's modes. Its rows run through the M modes, its columns through the N modes, the
// first mode of each fastest; it holds one position of each batch mode.
#pragma once

#include "shared/parameters.hpp"

namespace einfuse::device {

enum class Side { kRow, kColumn, kBatch };

/// One step along the mode is kWeight rows or columns. The last mode of a side is kOutermost.
template <Side kSideValue, int kBoxValue, int kWeight, bool kOutermost, class ExtentWord>
struct Mode {
  static constexpr Side kSide = kSideValue;
  static constexpr int kBox = kBoxValue;
  using Extent = ExtentWord;

  static EF_DEVICE int coordinate(int row, int column) {
    if constexpr (kBox == 1) return 0;
    const u32 steps = static_cast<u32>(kSide == Side::kRow ? row : column) / kWeight;
    return static_cast<int>(kOutermost ? steps : steps % kBox);
  }
};

/// A coordinate along each mode.
template <int kRank>
struct Position {
  int at[kRank];

  friend EF_DEVICE Position operator+(Position a, const Position& b) {
    EF_UNROLL
    for (int mode = 0; mode < kRank; ++mode) a.at[mode] += b.at[mode];
    return a;
  }
  friend EF_DEVICE Position operator-(Position a, const Position& b) {
    EF_UNROLL
    for (int mode = 0; mode < kRank; ++mode) a.at[mode] -= b.at[mode];
    return a;
  }
};

template <class Modes>
struct TileMap;

/// The planner chooses boxes so that positions add without a carry: the position of column 8j + x is that of 8j plus
/// that of x, and a chunk's corner adds to any position within the chunk.
template <class... Modes>
struct TileMap<List<Modes...>> {
  static constexpr int kRank = sizeof...(Modes);
  /// The first of the column modes. An elastic kernel's columns all lie along it, in a box wider than its tiles may be.
  static constexpr int kLeadColumn = ((Modes::kSide == Side::kRow ? 1 : 0) + ...);
  /// Whether each even column has an even coordinate along that mode, and the next column the next coordinate.
  static constexpr bool kPairsColumns = At<kLeadColumn, List<Modes...>>::kBox % 2 == 0;
  using Point = Position<kRank>;

  static EF_DEVICE Point position(int row, int column) { return {{Modes::coordinate(row, column)...}}; }

  /// How far the problem reaches beyond `origin`.
  static EF_DEVICE Point room(Words words, const Point& origin) {
    int mode = 0;
    return {{static_cast<int>(Modes::Extent::get(words)) - origin.at[mode++]...}};
  }

  /// Whether `fixed + step` lies within `room`, along the modes that the tensor has; for void, along rows and
  /// columns.
  /// `step` should be the part that is known at compile time.
  template <class Tensor = void>
  static EF_DEVICE bool inside(const Point& room, const Point& fixed, const Point& step = {}) {
    bool result = true;
    for_each(Range<kRank>{}, [&]<int kMode>() EF_LAMBDA {
      if constexpr (has<Tensor, kMode>()) result &= step.at[kMode] < room.at[kMode] - fixed.at[kMode];
    });
    return result;
  }

  /// Whether the tensor's elements differ along this side of a tile.
  template <class Tensor, Side kSide>
  static EF_DEVICE constexpr bool varies() {
    return varies<Tensor, kSide>(Range<kRank>{});
  }

 private:
  template <class Tensor, Side kSide, int... kModes>
  static EF_DEVICE constexpr bool varies(Ints<kModes...>) {
    return ((Modes::kSide == kSide && Modes::kBox > 1 && has<Tensor, kModes>()) || ...);
  }

  template <class Tensor, int kMode>
  static EF_DEVICE constexpr bool has() {
    if constexpr (kSame<Tensor, void>) {
      return At<kMode, List<Modes...>>::kSide != Side::kBatch;
    } else {
      return Tensor::template kHas<kMode>;
    }
  }
};

/// Which elements of its warpgroup's region of a tile a thread holds. The region is a stack of slabs of 64 rows; of
/// each slab a thread has two rows, 8 apart, and in each group of 8 columns two neighbours.
struct Lane {
  static constexpr int kWarpgroupThreads = 128;
  static constexpr int kSlabRows = 64;

  int thread;  ///< Within the warpgroup.

  [[nodiscard]] EF_DEVICE int lane() const { return thread & 31; }
  [[nodiscard]] EF_DEVICE int warp_row() const { return (thread >> 5 & 3) * 16; }
  /// The thread's i-th row.
  [[nodiscard]] EF_DEVICE int row(int i) const { return i / 2 * kSlabRows + warp_row() + i % 2 * 8 + (lane() >> 2); }
  [[nodiscard]] EF_DEVICE int first_column() const { return (thread & 3) * 2; }
};

}  // namespace einfuse::device
