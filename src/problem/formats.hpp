// The formats of a quantised operand's codes.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "epilogue/graph.hpp"

namespace einfuse {

inline constexpr int kInterleavedCodes = 32;

struct Format {
  std::string_view name;
  DType storage;  ///< The type of the array that holds the codes.
  /// For 4-bit codes, the function of device/epilogue/codes.hpp. Any other code is an element.
  std::optional<Op> decode;
  std::string_view pairs;  ///< Its type in device/tile/formats.hpp.
  bool is_unsigned = false;
  /// Its codes lie as `Interleaved` there says. Only Python's `prepare` makes such a format, and nothing stores it.
  bool is_interleaved = false;
  std::string_view pairs_in_bf16{};  ///< If it is not empty, it takes the place of `pairs` beside bf16.

  /// The codes in an element.
  [[nodiscard]] int packing() const { return decode ? 2 : 1; }
  /// The neighbouring codes that lie together, and are cut neither by slices nor, if they are interleaved, by blocks.
  [[nodiscard]] int unit() const { return is_interleaved ? kInterleavedCodes : packing(); }
  /// Where a 4-bit code lies, in half bytes.
  [[nodiscard]] std::int64_t place_of(std::int64_t position) const {
    const std::int64_t within = position % kInterleavedCodes;
    return is_interleaved ? position - within + within / 2 % 4 * 8 + within % 2 * 4 + within / 8 : position;
  }
};

std::span<const Format> formats();

/// With no name, it is that of the type's own elements. It is null if there is none.
const Format* find_format(std::string_view name, DType storage);

}  // namespace einfuse
