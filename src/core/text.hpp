// Builds messages and generated source from pieces.
#pragma once

#include <array>
#include <charconv>
#include <concepts>
#include <string>
#include <string_view>

#include <algorithm>
#include <vector>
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
    text += std::string_view(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), piece).ptr);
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

/// The pieces between separators, the empty ones too.
inline std::vector<std::string_view> pieces_of(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (std::size_t start = 0; start <= text.size(); start += pieces.back().size() + 1) {
    pieces.push_back(text.substr(start, text.find(separator, start) - start));
  }
  return pieces;
}

/// Each as a line that starts with "warning: ".
template <class Range>
std::string warning_lines(const Range& warnings) {
  std::string text;
  for (const auto& warning : warnings) text += concat("warning: ", warning, "\n");
  return text;
}

}  // namespace einfuse
