// Builds messages and generated source from pieces.
#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <string>
#include <string_view>

#include "einfuse/types.hpp"

namespace einfuse {

inline void append(std::string& text, std::string_view piece) { text += piece; }
inline void append(std::string& text, DType piece) { text += name_of(piece); }

template <class Number>
  requires std::is_arithmetic_v<Number>
void append(std::string& text, Number piece) {
  if constexpr (std::same_as<Number, bool>) {
    text += piece ? "true" : "false";
  } else if constexpr (std::same_as<Number, char>) {
    text += piece;
  } else {
    std::array<char, 32> digits{};
    text.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), piece).ptr);
  }
}

/// The pieces, one after another. Numbers do not depend on the locale.
template <class... Pieces>
std::string concat(const Pieces&... pieces) {
  std::string text;
  (append(text, pieces), ...);
  return text;
}

template <class Range>
std::string join(const Range& pieces, std::string_view separator) {
  std::string text;
  std::string_view between;
  for (const auto& piece : pieces) {
    text += between;
    append(text, piece);
    between = separator;
  }
  return text;
}

/// Each as a line that starts with "warning: ".
template <class Range>
std::string warning_lines(const Range& warnings) {
  std::string text;
  for (const auto& warning : warnings) text += concat("warning: ", warning, "\n");
  return text;
}

}  // namespace einfuse
