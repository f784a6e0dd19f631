// How the small-product kernel numbers its tile. Every size and every stride in shared memory is a constant, and counts
// elements.
#pragma once

#include "ptx/memory.hpp"

namespace einfuse::device::small {

/// One digit of a number, and what each of its steps adds to up to three sums.
template <u32 kSizeValue, u32 kFirst, u32 kSecond, u32 kThird = 0>
struct Digit {
  static constexpr u32 kSize = kSizeValue;
  template <int kSum>
  static constexpr u32 kStep = kSum == 0 ? kFirst : (kSum == 1 ? kSecond : kThird);
};

/// The first is the fastest.
template <class... Each>
struct Digits {
  static constexpr int kCount = (1 * ... * Each::kSize);

  template <int kSum>
  static EF_DEVICE u32 sum([[maybe_unused]] u32 number) {
    u32 total = 0;
    ((total += number % Each::kSize * Each::template kStep<kSum>, number /= Each::kSize), ...);
    return total;
  }
};

/// A thread's values in shared memory, in pieces of kWidth neighbours. Pieces are Digits whose sums are a piece's place
/// there and its first value's number. The numbers of neighbours lie kNumberStep apart.
template <class Element, int kWidth, int kNumberStep, class Pieces>
struct Fragment {
  static constexpr int kCount = kWidth * Pieces::kCount;
  using Piece = Vector<Element, kWidth>;

  template <class Value>
  static EF_DEVICE void load(SharedAddress base, Value (&values)[kCount]) {
    EF_UNROLL
    for (int number = 0; number < Pieces::kCount; ++number) {
      const auto piece = ptx::load_shared<Piece>(base + Pieces::template sum<0>(number) * u32{sizeof(Element)});
      EF_UNROLL
      for (int i = 0; i < kWidth; ++i) values[Pieces::template sum<1>(number) + i * kNumberStep] = piece.elements[i];
    }
  }

  static EF_DEVICE void store(SharedAddress base, const Element (&values)[kCount]) {
    EF_UNROLL
    for (int number = 0; number < Pieces::kCount; ++number) {
      Piece piece;
      EF_UNROLL
      for (int i = 0; i < kWidth; ++i) piece.elements[i] = values[Pieces::template sum<1>(number) + i * kNumberStep];
      ptx::store_shared(base + Pieces::template sum<0>(number) * u32{sizeof(Element)}, piece);
    }
  }
};

/// Where a tile starts along each mode, and how much of a cut mode is left from there.
template <int kRank>
struct Corner {
  u32 origin[kRank];
  u32 room[kRank];
};

/// A mode that tiles cut into lengths of kSize. Count is a Divisor.
template <int kMode, u32 kSize, class Count, class Extent>
struct Cut {
  /// Takes its digit off the tile's number.
  template <int kRank>
  static EF_DEVICE void place(Words words, u32& number, Corner<kRank>& corner) {
    corner.origin[kMode] = Count::take_digit(words, number) * kSize;
    corner.room[kMode] = lesser(static_cast<u32>(Extent::get(words)) - corner.origin[kMode], kSize);
  }
};

/// A chunk of a tile: its coordinates from the corner, its place in shared memory, and how many of its elements exist.
template <int kRank>
struct Spot {
  u32 coordinates[kRank];
  u32 shared;
  int count;
};

/// Modes that follow each other in every tensor, and so count as kLength positions of their first, kMode. If their last
/// one is cut, it is kCutMode, and each of its positions has kInner of the run's. Otherwise kCutMode is -1.
template <int kMode, u32 kLength, u32 kSharedStride, int kCutMode, u32 kInner>
struct Run {
  static constexpr u32 kSize = kLength;

  template <u32 kChunk, int kRank>
  static EF_DEVICE void place(u32& number, const Corner<kRank>& corner, Spot<kRank>& spot) {
    const u32 position = number % (kLength / kChunk) * kChunk;
    number /= kLength / kChunk;
    spot.coordinates[kMode] = position;
    spot.shared += position * kSharedStride;
    if constexpr (kCutMode >= 0) {
      const u32 end = corner.room[kCutMode] * kInner;
      if (kInner % kChunk != 0) spot.count = static_cast<int>(lesser(end - position, kChunk));
      if (position >= end) spot.count = 0;
    }
  }
};

/// A tile's part of some tensors, in the order of their memory. A chunk is kChunk positions of the first run.
template <int kChunk, class First, class... Others>
struct Walk {
  static constexpr int kVector = kChunk;
  static constexpr int kChunks = ((First::kSize / kChunk) * ... * Others::kSize);

  template <int kRank>
  static EF_DEVICE Spot<kRank> at(u32 number, const Corner<kRank>& corner) {
    Spot<kRank> spot{{}, 0, kChunk};
    First::template place<kChunk>(number, corner, spot);
    (Others::template place<1>(number, corner, spot), ...);
    return spot;
  }
};

}  // namespace einfuse::device::small
