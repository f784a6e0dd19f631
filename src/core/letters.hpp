// The characters that can name a mode, in UTF-8.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace einfuse {

/// The letter at the start of the text, or nothing. Beyond ASCII, every character counts but spaces, punctuation and
/// symbols that could be mistaken for a spec's own.
std::string_view first_letter(std::string_view text);

/// Distinct letters in the order of their codes: A to Z, a to z, and then ideographs.
std::string numbered_letter(std::size_t number);

}  // namespace einfuse
