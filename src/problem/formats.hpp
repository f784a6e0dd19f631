// The formats of a quantised operand's codes.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "epilogue/graph.hpp"

namespace einfuse {

struct Format {
  std::string_view name;
  DType storage;  ///< The type of the array that holds the codes.
  /// For 4-bit codes, the function of device/epilogue/codes.hpp. Any other code is an element.
  std::optional<Op> decode;
  std::string_view pairs;  ///< Its type in device/tile/formats.hpp.
  bool is_unsigned = false;

  /// The codes in an element.
  [[nodiscard]] int packing() const { return decode ? 2 : 1; }
};

std::span<const Format> formats();

/// With no name, it is that of the type's own elements. It is null if there is none.
const Format* find_format(std::string_view name, DType storage);

}  // namespace einfuse
