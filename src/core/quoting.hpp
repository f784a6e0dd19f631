// How messages show a user's text, shapes and devices.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "einfuse/types.hpp"

namespace einfuse {

/// One letter or ASCII character per character of the text: white space becomes a blank, and what cannot be shown a
/// '?'.
std::string printable(std::string_view text);
/// Of UTF-8 text.
std::size_t characters_in(std::string_view text);
/// In double quotes, printable, and cut short if it is long.
std::string in_quotes(std::string_view text);
/// "4096x768", or "0-d".
std::string shape_text(std::span<const std::int64_t> extents);
/// "cpu" or "cuda:0".
std::string device_text(Device device);
/// "1 operand", "2 operands".
std::string counted(std::size_t count, std::string_view noun);
/// ` Did you mean "gelu"?` if a candidate is a slip of the finger away from the word; else empty.
std::string suggestion(std::string_view word, std::span<const std::string_view> candidates);

}  // namespace einfuse
