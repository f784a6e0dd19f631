#include <algorithm>
#include <array>
#include <utility>

#include "cpu/loops/dispatch.hpp"
#include "cpu/loops/loops.hpp"

namespace einfuse::cpu {
namespace {

/// One row of a transposed square: 16 bytes, which every processor shuffles in one instruction.
template <class T>
inline constexpr int kSide = 16 / sizeof(T);

template <class T>
void copy_elements(T* __restrict to, const T* from, Axis inner, Axis outer) {
  if (inner.extent < 4 && outer.extent > inner.extent) std::swap(inner, outer);
  for (std::int64_t row = 0; row < outer.extent; ++row, to += outer.to, from += outer.from) {
    for (std::int64_t i = 0; i < inner.extent; ++i) to[i * inner.to] = from[i * inner.from];
  }
}

/// Interleaving the upper half of the rows with the lower, log2(side) times, transposes a square.
template <class T, int... Lane>
void transpose_square(T* to, std::int64_t to_stride, const T* from, std::int64_t from_stride,
                      std::integer_sequence<int, Lane...> /*lanes*/) {
  using Row [[gnu::vector_size(16)]] = T;
  constexpr int kHalf = kSide<T> / 2;
  Row rows[kSide<T>];
  (__builtin_memcpy(&rows[Lane], from + Lane * from_stride, sizeof(Row)), ...);
  for (int done = 1; done < kSide<T>; done *= 2) {
    const Row before[] = {rows[Lane]...};
    for (int i = 0; i < kHalf; ++i) {
      rows[2 * i] = __builtin_shufflevector(before[i], before[i + kHalf], (Lane / 2 + Lane % 2 * kSide<T>)...);
      rows[2 * i + 1] =
          __builtin_shufflevector(before[i], before[i + kHalf], (kHalf + Lane / 2 + Lane % 2 * kSide<T>)...);
    }
  }
  (__builtin_memcpy(to + Lane * to_stride, &rows[Lane], sizeof(Row)), ...);
}

/// `written` is contiguous in the destination and `read` in the source.
template <class T>
void transpose(T* to, const T* from, Axis written, Axis read) {
  const std::int64_t whole_written = written.extent - written.extent % kSide<T>;
  const std::int64_t whole_read = read.extent - read.extent % kSide<T>;
  // A band finishes each cache line that it writes, and reads few enough rows for the processor to prefetch them.
  constexpr std::int64_t kBand = 4 * kSide<T>;
  for (std::int64_t band = 0; band < whole_written; band += kBand) {
    for (std::int64_t j = 0; j < whole_read; j += kSide<T>) {
      for (std::int64_t i = band; i < std::min(band + kBand, whole_written); i += kSide<T>) {
        transpose_square(to + i + j * read.to, read.to, from + i * written.from + j, written.from,
                         std::make_integer_sequence<int, kSide<T>>{});
      }
    }
  }
  if (whole_read < read.extent) {
    copy_elements(to + whole_read * read.to, from + whole_read, {whole_written, 1, written.from},
                  {read.extent - whole_read, read.to, 1});
  }
  if (whole_written < written.extent) {
    copy_elements(to + whole_written, from + whole_written * written.from,
                  {written.extent - whole_written, 1, written.from}, read);
  }
}

/// Rows are at least `Bytes` long. The last piece of a row overlaps the one before it, so no scalar loop is left.
template <int Bytes, class T>
void copy_rows(T* to, const T* from, Axis inner, Axis outer) {
  using Piece [[gnu::vector_size(Bytes)]] = T;
  constexpr std::int64_t kLanes = Bytes / sizeof(T);
  const std::int64_t last = inner.extent - kLanes;
  for (std::int64_t row = 0; row < outer.extent; ++row, to += outer.to, from += outer.from) {
    if (inner.from == 0) {
      const Piece piece = Piece{} + *from;
      for (std::int64_t i = 0; i < last; i += kLanes) __builtin_memcpy(to + i, &piece, Bytes);
      __builtin_memcpy(to + last, &piece, Bytes);
    } else {
      for (std::int64_t i = 0; i < last; i += kLanes) __builtin_memcpy(to + i, from + i, Bytes);
      __builtin_memcpy(to + last, from + last, Bytes);
    }
  }
}

/// Between real numbers and one part of complex ones. The compiler vectorises constant strides.
template <int To, int From, class T>
void copy_parts(T* __restrict to, const T* from, Axis inner, Axis outer) {
  for (std::int64_t row = 0; row < outer.extent; ++row, to += outer.to, from += outer.from) {
    for (std::int64_t i = 0; i < inner.extent; ++i) to[i * To] = from[i * From];
  }
}

void copy_pairs(void* to, const void* from, Axis inner, Axis outer) {
  using Pair = std::array<std::uint64_t, 2>;
  copy_elements(static_cast<Pair*>(to), static_cast<const Pair*>(from), inner, outer);
}

template <class T>
void copy(void* destination, const void* source, Axis inner, Axis outer) {
  auto* to = static_cast<T*>(destination);
  const auto* from = static_cast<const T*>(source);
  constexpr std::int64_t kLongRow = 16;
  const bool rows = inner.to == 1 && (inner.from == 0 || inner.from == 1);
  if (rows && inner.from == 1 && inner.extent >= 64 * kSide<T>) {
    for (std::int64_t row = 0; row < outer.extent; ++row) {
      __builtin_memcpy(to + row * outer.to, from + row * outer.from, inner.extent * sizeof(T));
    }
  } else if (rows && inner.extent >= 2 * kSide<T>) {
    copy_rows<32>(to, from, inner, outer);
  } else if (rows && inner.extent >= kSide<T>) {
    copy_rows<16>(to, from, inner, outer);
  } else if (sizeof(T) >= 4 && inner.extent >= kLongRow && inner.to == 1 && inner.from == 2 && outer.from != 1) {
    copy_parts<1, 2>(to, from, inner, outer);
  } else if (sizeof(T) >= 4 && inner.extent >= kLongRow && inner.to == 2 && inner.from == 1 && outer.to != 1) {
    copy_parts<2, 1>(to, from, inner, outer);
  } else if (inner.to == 1 && outer.from == 1) {
    transpose(to, from, inner, outer);
  } else if (inner.from == 1 && outer.to == 1) {
    transpose(to, from, outer, inner);
  } else {
    copy_elements(to, from, inner, outer);
  }
}

}  // namespace

CopyLoop copy_loop(int element_bytes) {
  if (element_bytes == 1) return vectorised<&copy<std::uint8_t>>();
  if (element_bytes == 2) return vectorised<&copy<std::uint16_t>>();
  if (element_bytes == 4) return vectorised<&copy<std::uint32_t>>();
  return element_bytes == 8 ? vectorised<&copy<std::uint64_t>>() : copy_pairs;
}

}  // namespace einfuse::cpu
