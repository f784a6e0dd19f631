// Where an element lies in each tensor of an epilogue. A kernel sees its modes as a few axes, each a flat numbering of
// some modes, and an element's place is the sum of its places along the axes.
#pragma once

#include "shared/parameters.hpp"

namespace einfuse::device::map {

/// The place of a chunk: up to kVector neighbours along one mode, which one thread handles together.
template <class Epilogue>
struct Place {
  static constexpr int kFirstOutput = Epilogue::Inputs::kSize;
  static constexpr int kFirstIndex = kFirstOutput + Epilogue::Outputs::kSize;
  static constexpr int kEntries = kFirstIndex + Epilogue::Indices::kSize;

  u64 entries[kEntries];  ///< The inputs' and outputs' addresses, then the indices' values.
  int count;              ///< How many of the chunk's elements exist.

  EF_DEVICE Place operator+(const Place& other) const {
    Place sum;
    EF_UNROLL
    for (int i = 0; i < kEntries; ++i) sum.entries[i] = entries[i] + other.entries[i];
    sum.count = lesser(count, other.count);
    return sum;
  }

  /// Coordinate zero.
  static EF_DEVICE Place origin(Words words, int count) {
    Place place{{}, count};
    int entry = 0;
    const auto add = [&]<class Tensor>() EF_LAMBDA { place.entries[entry++] = Tensor::address(words, 0); };
    for_each(typename Epilogue::Inputs{}, add);
    for_each(typename Epilogue::Outputs{}, add);
    return place;
  }

  /// The distance from coordinate zero.
  static EF_DEVICE Place offset(Words words, const u32* coordinates, int count) {
    Place place{{}, count};
    int entry = 0;
    const auto add = [&]<class Tensor>() EF_LAMBDA {
      place.entries[entry++] =
          dot<u64>(typename Tensor::Strides{}, words, coordinates) * sizeof(typename Tensor::Element);
    };
    for_each(typename Epilogue::Inputs{}, add);
    for_each(typename Epilogue::Outputs{}, add);
    for_each(typename Epilogue::Indices{},
             [&]<class Strides>() EF_LAMBDA { place.entries[entry++] = dot<u64>(Strides{}, words, coordinates); });
    return place;
  }
};

/// Numbers the positions of the kernel's modes from kFirst on, the first fastest. Along that mode a position is
/// kChunk elements. Length, the number of positions, is under 2^31; Radices divide by the positions of each mode but
/// the last. RaggedExtent is the first mode's extent where kChunk does not divide it, else Fixed<0>.
template <int kFirst, int kChunk, class Length, class RaggedExtent, class... Radices>
struct Axis {
  static constexpr bool kRagged = !kSame<RaggedExtent, Fixed<0>>;

  static EF_DEVICE u32 length(Words words) { return static_cast<u32>(Length::get(words)); }

  /// The count is `whole` unless the position lies at the first mode's ragged end.
  template <class Epilogue>
  static EF_DEVICE Place<Epilogue> offset(Words words, u32 position, int whole) {
    u32 coordinates[At<0, typename Epilogue::Outputs>::Strides::kSize] = {};
    int mode = kFirst;
    ((coordinates[mode++] = Radices::take_digit(words, position)), ...);
    coordinates[mode] = position;
    coordinates[kFirst] *= kChunk;
    const u32 left = static_cast<u32>(RaggedExtent::get(words)) - coordinates[kFirst];
    const int count = kRagged ? static_cast<int>(lesser(left, static_cast<u32>(whole))) : whole;
    return Place<Epilogue>::offset(words, coordinates, count);
  }

  /// The whole chunk at this position of a row.
  template <class Epilogue>
  static EF_DEVICE Place<Epilogue> along(Words words, const Place<Epilogue>& row, u32 position, int whole) {
    return row + offset<Epilogue>(words, position, whole);
  }
};

/// One mode of Extent elements, in chunks that start at multiples of their size in the tensor of entry kGuide, wherever
/// a row starts. So a row's first chunk may be short as well as its last. Length counts the most chunks of any row.
template <int kMode, int kChunk, int kGuide, int kGuideElementBytes, class Length, class Extent>
struct AlignedAxis {
  static EF_DEVICE u32 length(Words words) { return static_cast<u32>(Length::get(words)); }

  template <class Epilogue>
  static EF_DEVICE Place<Epilogue> along(Words words, const Place<Epilogue>& row, u32 position, int) {
    const auto overhang = static_cast<int>(row.entries[kGuide] / kGuideElementBytes % kChunk);
    const int start = static_cast<int>(position) * kChunk - overhang;
    const int first = start < 0 ? 0 : start;
    const int end = lesser(start + kChunk, static_cast<int>(Extent::get(words)));
    u32 coordinates[At<0, typename Epilogue::Outputs>::Strides::kSize] = {};
    coordinates[kMode] = first;
    return row + Place<Epilogue>::offset(words, coordinates, end < first ? 0 : end - first);
  }
};

}  // namespace einfuse::device::map
