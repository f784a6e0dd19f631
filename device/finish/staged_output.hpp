// Takes one output from registers to global memory through a buffer in shared memory, which holds a chunk in the
// output's own order. The buffer drains through TMA, or through predicated stores where TMA's rules do not hold.
#pragma once

#include "epilogue/convert.hpp"
#include "ptx/memory.hpp"
#include "ptx/thread.hpp"
#include "tile/inputs.hpp"
#include "tile/shared_layout.hpp"

namespace einfuse::device {

/// How a thread's elements reach the buffer.
enum class Write {
  kMatrices,            ///< 16-bit elements, columns contiguous.
  kTransposedMatrices,  ///< 16-bit elements, rows contiguous.
  kPairs,               ///< Columns contiguous.
  kSingles,
};

/// Layout declares Axes, kSwizzle, kBytes, kOffset (within the buffer) and kWrite; then either Dimensions and Copies
/// for TMA, or no Copies, kShifts and kVector, the elements in one store.
///
/// An elastic tile may end within a chunk. Its Tail has copies through a tensor map that is only so wide, and that has
/// one more dimension to say where the chunk starts, in steps of kUnit columns.
template <class Map, class Tensor, class Layout>
class StagedOutput {
 public:
  using Element = typename Tensor::Element;
  static constexpr bool kUsesTma = Layout::Copies::kSize > 0;

  /// Writes kGroups (1 or 2) groups of 8 columns of one slab. Both are counted from the chunk's corner.
  /// `values` go by group, then row, then neighbour.
  template <int kGroups, class Value>
  static EF_DEVICE void write(SharedAddress buffer, Lane lane, int slab, int column, const Value* values) {
    if constexpr (Layout::kWrite == Write::kMatrices || Layout::kWrite == Write::kTransposedMatrices) {
      u32 pairs[2 * kGroups];
      EF_UNROLL
      for (int i = 0; i < 2 * kGroups; ++i) pairs[i] = bit_cast<u32>(converted(values[2 * i], values[2 * i + 1]));
      constexpr bool kTransposed = Layout::kWrite == Write::kTransposedMatrices;
      const int line = lane.lane() & 7;
      const int row = slab * Lane::kSlabRows + lane.warp_row() + (lane.lane() & 8) + (kTransposed ? 0 : line);
      const int second = kGroups == 2 ? lane.lane() >> 4 : 0;
      const u32 group = offset(0, column) + second * (offset(0, column + 8 * (kGroups - 1)) - offset(0, column));
      ptx::store_matrices<2 * kGroups, kTransposed>(place(buffer, offset(row, kTransposed ? line : 0) + group, 0),
                                                    pairs);
    } else {
      EF_UNROLL
      for (int i = 0; i < 2 * kGroups; ++i) {
        const u32 start = offset(lane.row(2 * slab + i % 2), lane.first_column());
        const int first = column + i / 2 * 8;
        const Vector<Element, 2> pair = converted(values[2 * i], values[2 * i + 1]);
        if constexpr (Layout::kWrite == Write::kPairs) {
          ptx::store_shared(place(buffer, start, offset(0, first)), pair);
        } else {
          ptx::store_shared(place(buffer, start, offset(0, first)), pair.elements[0]);
          ptx::store_shared(place(buffer, start, offset(0, first + 1)), pair.elements[1]);
        }
      }
    }
  }

  static EF_DEVICE void prefetch_maps(const TensorMap* maps) {
    if constexpr (kUsesTma) ptx::tma_prefetch_map(maps + At<0, typename Layout::Copies>::kMap);
    if constexpr (!kSame<typename Layout::Tail, void>) {
      ptx::tma_prefetch_map(maps + At<0, typename Layout::Tail::Copies>::kMap);
    }
  }

  /// Issues the chunk's TMA stores. One thread calls it.
  static EF_DEVICE void drain_by_tma(const TensorMap* maps, Words words, SharedAddress buffer,
                                     const Region<Map>& chunk) {
    if constexpr (!kSame<typename Layout::Tail, void>) {
      using Tail = typename Layout::Tail;
      const int room = chunk.room.at[Map::kLeadColumn];
      if (room < Tail::kColumns && chunk.origin.at[Map::kLeadColumn] + room < Tail::Extent::get(words)) {
        auto origin = chunk.origin;
        origin.at[Map::kLeadColumn] /= Tail::kUnit;
        return copy_out<Tail>(maps, words, buffer, origin.at);
      }
    }
    copy_out<Layout>(maps, words, buffer, chunk.origin.at);
  }

  /// Stores the chunk. The whole warpgroup calls it.
  static EF_DEVICE void drain_by_threads(Words words, SharedAddress buffer, const Region<Map>& chunk, Lane lane) {
    const GlobalAddress corner = Tensor::address(words, dot(typename Tensor::Strides{}, words, chunk.origin.at));
    const u32 thread = ptx::opaque(lane.thread) & (Lane::kWarpgroupThreads - 1);
    if constexpr (Layout::kShifts) {
      drain_shifted(words, buffer, chunk, corner, thread);
    } else {
      drain_vectors(words, buffer, chunk, corner, thread);
    }
  }

 private:
  static EF_DEVICE void drain_vectors(Words words, SharedAddress buffer, const Region<Map>& chunk, GlobalAddress corner,
                                      u32 thread) {
    using Piece = Vector<Element, Layout::kVector>;
    constexpr u32 kRoundBytes = Lane::kWarpgroupThreads * sizeof(Piece);
    constexpr int kRounds = (Layout::kBytes + kRoundBytes - 1) / kRoundBytes;
    constexpr int kInFlight = kRounds % 8 == 0 && sizeof(Piece) <= 4 ? 8
                              : kRounds % 4 == 0                     ? 4
                              : kRounds % 3 == 0                     ? 3
                                                                     : 1;
    const u32 mine = thread * sizeof(Piece);
    EF_NO_UNROLL
    for (int round = 0; round < kRounds; round += kInFlight) {
      Piece pieces[kInFlight];
      EF_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const u32 at = (round + i) * kRoundBytes + mine;
        pieces[i] =
            ptx::load_shared<Piece>(place(buffer, Layout::kBytes % kRoundBytes == 0 ? at : at % Layout::kBytes, 0));
      }
      EF_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const u32 at = (round + i) * kRoundBytes + mine;
        const auto position = position_of<Map::kRank>(typename Layout::Axes{}, at);
        const bool valid =
            (Layout::kBytes % kRoundBytes == 0 || at < Layout::kBytes) && Map::inside(chunk.room, position);
        ptx::store_global(corner + dot(typename Tensor::Strides{}, words, position.at) * sizeof(Element), pieces[i],
                          valid);
      }
    }
  }

  /// For lines of 128 bytes that start anywhere in global memory. Eight threads take each: they store its aligned
  /// pieces of 16 bytes, and single elements before and after those.
  static EF_DEVICE void drain_shifted(Words words, SharedAddress buffer, const Region<Map>& chunk, GlobalAddress corner,
                                      u32 thread) {
    using Line = At<0, typename Layout::Axes>;
    using Piece = Vector<u32, 4>;
    constexpr u32 kLineBytes = 128;
    const u32 piece = thread % 8 * sizeof(Piece);
    const u32 single = thread % 8 * sizeof(Element);
    EF_UNROLL
    for (u32 round = 0; round < Layout::kBytes; round += Lane::kWarpgroupThreads * sizeof(Piece)) {
      const u32 line = thread / 8 * kLineBytes + round;
      const auto position = position_of<Map::kRank>(typename Layout::Axes{}, line);
      const GlobalAddress address = corner + dot(typename Tensor::Strides{}, words, position.at) * sizeof(Element);
      const int room = lesser<int>(chunk.room.at[Line::kMode] - position.at[Line::kMode], Line::kExtent);
      const u32 end = Map::inside(chunk.room, position) ? room * sizeof(Element) : 0;
      const u32 lead = lesser(static_cast<u32>(0 - address) % 16, end);
      const u32 tail = end - (end - lead) % 16 + single;
      const auto read = [&]<class Value>(u32 at) EF_LAMBDA {
        return ptx::load_shared<Value>(place(buffer, thread / 8 * kLineBytes + at % kLineBytes, round));
      };
      const Piece low = read.template operator()<Piece>(piece);
      const Piece high = read.template operator()<Piece>(piece + sizeof(Piece));
      const Element first = read.template operator()<Element>(single);
      const Element last = read.template operator()<Element>(tail);
      ptx::store_global(address + lead + piece, shifted(low, high, lead), lead + piece + sizeof(Piece) <= end);
      ptx::store_global(address + single, first, single < lead);
      ptx::store_global(address + tail, last, tail < end);
    }
  }

  /// The 16 bytes that start so many into `low`.
  static EF_DEVICE Vector<u32, 4> shifted(const Vector<u32, 4>& low, const Vector<u32, 4>& high, u32 bytes) {
    u32 words[8];
    EF_UNROLL
    for (int i = 0; i < 8; ++i) words[i] = (i < 4 ? low : high).elements[i % 4];
    EF_UNROLL
    for (int i = 0; i < 6; ++i) words[i] = (bytes & 8) != 0 ? words[i + 2] : words[i];
    EF_UNROLL
    for (int i = 0; i < 5; ++i) words[i] = (bytes & 4) != 0 ? words[i + 1] : words[i];
    const u32 bits = sizeof(Element) < 4 ? bytes % 4 * 8 : 0;
    EF_UNROLL
    for (int i = 0; i < 4; ++i) words[i] = static_cast<u32>((u64{words[i + 1]} << 32 | words[i]) >> bits);
    return {{words[0], words[1], words[2], words[3]}};
  }

  template <class Plan>
  static EF_DEVICE void copy_out(const TensorMap* maps, Words words, SharedAddress buffer, const int* corner) {
    for_each(typename Plan::Copies{}, [&]<class Copy>() EF_LAMBDA {
      ptx::tma_store(buffer + Layout::kOffset + Copy::kOffset, maps + Copy::kMap,
                     Copy::coordinates(typename Plan::Dimensions{}, words, corner).at);
    });
  }

  static EF_DEVICE u32 offset(int row, int column) {
    return offset_of(typename Layout::Axes{}, Map::position(row, column));
  }

  /// Whole periods of the swizzle in the constant part become the instruction's immediate offset.
  static EF_DEVICE SharedAddress place(SharedAddress buffer, u32 varying, u32 constant) {
    constexpr u32 kPeriod = Layout::kSwizzle > 16 ? 8 * Layout::kSwizzle : 1;
    return buffer + Layout::kOffset + swizzled<Layout::kSwizzle>(varying + constant % kPeriod) +
           constant / kPeriod * kPeriod;
  }

  /// Left to pair two conversions itself, the assembler moves them ahead of wgmma's wait and then serialises wgmma.
  template <class Value>
  static EF_DEVICE Vector<Element, 2> converted(Value low, Value high) {
    if constexpr (kSame<Value, f32> && sizeof(Element) == 2) {
      return bit_cast<Vector<Element, 2>>(convert_pair<Element>(low, high));
    } else {
      return {{convert<Element>(low), convert<Element>(high)}};
    }
  }
};

}  // namespace einfuse::device
