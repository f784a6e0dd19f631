// Brings the epilogue's input tensors into registers, a chunk at a time, laid out as the sums are.
#pragma once

#include "ptx/memory.hpp"
#include "tile/tile_map.hpp"

namespace einfuse::device {

/// The part of the problem that one warpgroup finishes.
template <class Map>
struct Part {
  typename Map::Point origin;
  typename Map::Point room;

  /// What lies beyond a position within it.
  [[nodiscard]] EF_DEVICE Part from(const typename Map::Point& corner) const {
    return {origin + corner, room - corner};
  }
};

/// One input over kRows of a thread's rows and kGroups groups of 8 columns. It is held once along a side where it does
/// not vary. With kPaired, neighbouring columns are one aligned access, and both are in range or neither is.
template <class Map, class Tensor, bool kPaired, int kRows, int kGroups>
class InputChunk {
 public:
  using Element = typename Tensor::Element;

  /// The chunk starts at this row of the thread's, and this column of the part. What is out of range reads as zero.
  EF_DEVICE void load(Words words, const Part<Map>& part, Lane lane, int first_row, int first_column) {
    EF_UNROLL
    for (int row = 0; row < kHeldRows; ++row) {
      const auto start = Map::position(lane.row(first_row + row), lane.first_column());
      const GlobalAddress address = Tensor::address(words, offset(words, part.origin + start));
      EF_UNROLL
      for (int access = 0; access < kAccesses; ++access) {
        const auto step = Map::position(0, first_column + (kPaired ? access * 8 : access / 2 * 8 + access % 2));
        held_[row][access] = ptx::load_global<Access>(address + offset(words, step) * sizeof(Element),
                                                      Map::template inside<Tensor>(part.room, start, step));
      }
    }
  }

  [[nodiscard]] EF_DEVICE Element at(int row, int group, int neighbour) const {
    const Access* held = held_[kAlongRows ? row : 0];
    if constexpr (kPaired) {
      return bit_cast<Vector<Element, 2>>(held[group]).elements[neighbour];
    } else {
      return held[kAlongColumns ? group * 2 + neighbour : 0];
    }
  }

 private:
  static constexpr bool kAlongRows = Map::template varies<Tensor, Side::kRow>();
  static constexpr bool kAlongColumns = Map::template varies<Tensor, Side::kColumn>();
  static constexpr int kHeldRows = kAlongRows ? kRows : 1;
  static constexpr int kAccesses = kPaired ? kGroups : kAlongColumns ? 2 * kGroups : 1;
  // A narrow pair stays one word until it is used: splitting it sooner would wait for the load.
  using Pair = Select<sizeof(Element) == 1, u16, Select<sizeof(Element) == 2, u32, Vector<Element, 2>>>;
  using Access = Select<kPaired, Pair, Element>;

  static EF_DEVICE i64 offset(Words words, const typename Map::Point& position) {
    return dot(typename Tensor::Strides{}, words, position.at);
  }

  Access held_[kHeldRows][kAccesses];
};

/// Asks for an input's share of a kRows x kColumns part to be brought into L2, with one request for every
/// kRowStep x kColumnStep elements.
template <class Map, class Tensor, int kRows, int kColumns, int kRowStep, int kColumnStep>
EF_DEVICE void prefetch_input(Words words, const Part<Map>& part, Lane lane) {
  constexpr int kAcross = (kColumns + kColumnStep - 1) / kColumnStep;
  constexpr int kDown = (kRows + kRowStep - 1) / kRowStep;
  EF_NO_UNROLL
  for (int request = lane.thread; request < kDown * kAcross; request += Lane::kWarpgroupThreads) {
    const auto position = Map::position(request / kAcross * kRowStep, request % kAcross * kColumnStep);
    if (Map::template inside<Tensor>(part.room, position)) {
      ptx::prefetch_global(Tensor::address(words, dot(typename Tensor::Strides{}, words, (part.origin + position).at)));
    }
  }
}

}  // namespace einfuse::device
