#include "core/quoting.hpp"

#include <algorithm>

#include "core/letters.hpp"
#include "core/text.hpp"

namespace einfuse {
namespace {

/// Whether one insertion, deletion, replacement or swap of neighbours turns one word into the other.
bool one_slip_apart(std::string_view first, std::string_view second) {
  while (!first.empty() && !second.empty() && first.front() == second.front()) {
    first.remove_prefix(1);
    second.remove_prefix(1);
  }
  while (!first.empty() && !second.empty() && first.back() == second.back()) {
    first.remove_suffix(1);
    second.remove_suffix(1);
  }
  if (first.size() == 2 && second.size() == 2) return first[0] == second[1] && first[1] == second[0];
  return first.size() <= 1 && second.size() <= 1;
}

bool starts_a_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80U; }

}  // namespace

std::string printable(std::string_view text) {
  std::string shown;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char character = text[at];
    if (const std::string_view letter = first_letter(text.substr(at)); !letter.empty()) {
      shown += letter;
    } else if (character == '\t' || character == '\n' || character == '\r') {
      shown += ' ';
    } else if (starts_a_character(character)) {
      shown += character >= ' ' && character <= '~' ? character : '?';
    }
  }
  return shown;
}

std::size_t characters_in(std::string_view text) { return std::ranges::count_if(text, starts_a_character); }

std::string in_quotes(std::string_view text) {
  constexpr std::size_t kLongest = 120;
  return concat('"', printable(text.substr(0, kLongest)), text.size() > kLongest ? " [cut]" : "", '"');
}

std::string shape_text(std::span<const std::int64_t> extents) { return extents.empty() ? "0-d" : join(extents, "x"); }

std::string device_text(Device device) {
  return device.kind == Device::Kind::kCpu ? "cpu" : concat("cuda:", device.index);
}

std::string counted(std::size_t count, std::string_view noun) {
  return concat(count, ' ', noun, count == 1 ? "" : "s");
}

std::string suggestion(std::string_view word, std::span<const std::string_view> candidates) {
  const auto near = std::ranges::find_if(candidates, [&](auto name) { return one_slip_apart(word, name); });
  return near == candidates.end() || word.size() < 2 ? "" : concat(" Did you mean ", in_quotes(*near), "?");
}

}  // namespace einfuse
