// Brings the epilogue's input tensors into registers, a chunk at a time, laid out as the sums are.
#pragma once

#include "ptx/memory.hpp"
#include "tile/lanes.hpp"
#include "tile/tile_map.hpp"

namespace einfuse::device {

/// What one warpgroup finishes of a tile, or a chunk of that. It ends where the problem does, `room` past its origin.
template <class Map>
struct Region {
  typename Map::Point origin;
  typename Map::Point room;

  /// What lies beyond a position within it.
  [[nodiscard]] EF_DEVICE Region from(const typename Map::Point& corner) const {
    return {origin + corner, room - corner};
  }
};

/// What one access of a thread reads. Its elements are aligned, and all in range or none.
enum class Read {
  kSingles,
  kPairs,   ///< Two neighbouring columns.
  kPieces,  ///< Eight of 16 bits, whose pairs the lanes of a quad then trade. A warp touches fewer lines that way.
};

/// One input over kRows of a thread's rows and kGroups groups of 8 columns. It is held once along a side where it does
/// not vary. Unless kRagged, a region that has a row's first column has all of them.
template <class Map, class Tensor, Read kRead, int kRows, int kGroups, bool kRagged = true>
class InputChunk {
 public:
  using Element = typename Tensor::Element;

  /// The chunk starts at this row of the thread's, and this column of the region. With kRagged, what is out of range is
  /// 0.
  EF_DEVICE void load(Words words, const Region<Map>& region, Lane lane, int first_row, int first_column) {
    EF_UNROLL
    for (int row = 0; row < kHeldRows; ++row) {
      const auto start = Map::position(lane.row(first_row + row), lane.first_column() * kRun);
      // Reading the tensor's first row in place of a missing one spares each access its mask.
      const bool stays = kRagged || Map::template inside<Tensor>(region.room, start);
      const GlobalAddress address = Tensor::address(words, offset(words, region.origin + start) & -i64{stays});
      EF_UNROLL
      for (int access = 0; access < kAccesses; access += kRun) {
        const auto step = Map::position(0, first_column + (kPaired ? access * 8 : access / 2 * 8 + access % 2));
        const auto run =
            ptx::load_global<Vector<Access, kRun>>(address + offset(words, step) * sizeof(Element),
                                                   !kRagged || Map::template inside<Tensor>(region.room, start, step));
        EF_UNROLL
        for (int i = 0; i < kRun; ++i) held_[row][access + i] = run.elements[i];
      }
    }
  }

  /// Gives each lane its own pairs. It waits for the load, so the whole warp calls it just before `at`.
  EF_DEVICE void trade([[maybe_unused]] Lane lane) {
    if constexpr (kRead == Read::kPieces) {
      EF_UNROLL
      for (int bit = 1; bit < kRun; bit *= 2) {
        EF_UNROLL
        for (int i = 0; i < kHeldRows * kAccesses; ++i) {
          Access* const low = held_[i / kAccesses] + i % kAccesses;
          if ((i & bit) == 0) swap_across_lanes(low[0], low[bit], (lane.thread & bit) != 0, bit);
        }
      }
    }
  }

  /// A bf16 of a pair comes as f32, which takes one instruction where picking and widening it would take two.
  [[nodiscard]] EF_DEVICE auto at(int row, int group, int neighbour) const {
    const Access* held = held_[kAlongRows ? row : 0];
    if constexpr (kPaired && kSame<Element, bf16>) {
      return bit_cast<f32>(neighbour == 0 ? held[group] << 16 : held[group] & 0xFFFF0000);
    } else if constexpr (kPaired) {
      return bit_cast<Vector<Element, 2>>(held[group]).elements[neighbour];
    } else {
      return held[kAlongColumns ? group * 2 + neighbour : 0];
    }
  }

 private:
  static constexpr bool kPaired = kRead != Read::kSingles;
  static constexpr bool kAlongRows = Map::template varies<Tensor, Side::kRow>();
  static constexpr bool kAlongColumns = Map::template varies<Tensor, Side::kColumn>();
  static constexpr int kHeldRows = kAlongRows ? kRows : 1;
  static constexpr int kAccesses = kPaired ? kGroups : kAlongColumns ? 2 * kGroups : 1;
  // A narrow pair stays one word until it is used: splitting it sooner would wait for the load.
  using Pair = Select<sizeof(Element) == 1, u16, Select<sizeof(Element) == 2, u32, Vector<Element, 2>>>;
  using Access = Select<kPaired, Pair, Element>;
  static constexpr int kRun = kRead == Read::kPieces ? 4 : 1;  ///< The accesses that one load makes.

  static EF_DEVICE i64 offset(Words words, const typename Map::Point& position) {
    return dot(typename Tensor::Strides{}, words, position.at);
  }

  Access held_[kHeldRows][kAccesses];
};

/// Asks for an input's share of a kRows x kColumns region to be brought into L2, with one request for every
/// kRowStep x kColumnStep elements.
template <class Map, class Tensor, int kRows, int kColumns, int kRowStep, int kColumnStep>
EF_DEVICE void prefetch_input(Words words, const Region<Map>& region, Lane lane) {
  constexpr int kAcross = (kColumns + kColumnStep - 1) / kColumnStep;
  constexpr int kDown = (kRows + kRowStep - 1) / kRowStep;
  EF_NO_UNROLL
  for (int request = lane.thread; request < kDown * kAcross; request += Lane::kWarpgroupThreads) {
    const auto position = Map::position(request / kAcross * kRowStep, request % kAcross * kColumnStep);
    if (Map::template inside<Tensor>(region.room, position)) {
      ptx::prefetch_global(
          Tensor::address(words, dot(typename Tensor::Strides{}, words, (region.origin + position).at)));
    }
  }
}

}  // namespace einfuse::device
