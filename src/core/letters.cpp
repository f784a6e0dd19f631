#include "core/letters.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

namespace einfuse {
namespace {

/// opt_einsum counts upwards from U+00C0, through the signs for times and division too.
constexpr auto kLetters = std::to_array<std::pair<char32_t, char32_t>>(
    {{'A', 'Z'},       {'a', 'z'},         {0xAA, 0xAA},      {0xB5, 0xB5},     {0xBA, 0xBA},     {0xC0, 0x1FFF},
     {0x2071, 0x2071}, {0x207F, 0x207F},   {0x2090, 0x209C},  {0x2100, 0x218F}, {0x2C00, 0x2DFF}, {0x2E2F, 0x2E2F},
     {0x3005, 0x3006}, {0x3031, 0xD7FF},   {0xF900, 0xFDFF},  {0xFE70, 0xFEFC}, {0xFF21, 0xFF3A}, {0xFF41, 0xFF5A},
     {0xFF66, 0xFFDC}, {0x10000, 0x1EFFF}, {0x20000, 0x3FFFF}});

}  // namespace

std::string_view first_letter(std::string_view text) {
  if (text.empty()) return {};
  const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(text[at]); };
  const int ones = std::countl_one(byte(0));
  const std::size_t length = std::max(ones, 1);
  if (ones == 1 || ones > 4 || length > text.size()) return {};
  char32_t code = byte(0) & (0x7FU >> ones);
  for (std::size_t at = 1; at < length; ++at) {
    if (std::countl_one(byte(at)) != 1) return {};
    code = code << 6U | (byte(at) & 0x3FU);
  }
  constexpr std::array<char32_t, 5> kLeastOfLength{0, 0, 0x80, 0x800, 0x10000};
  const auto holds = [&](const auto& range) { return range.first <= code && code <= range.second; };
  return text.substr(0, code >= kLeastOfLength.at(length) && std::ranges::any_of(kLetters, holds) ? length : 0);
}

std::string numbered_letter(std::size_t number) {
  constexpr std::size_t kAlphabet = 26;
  if (number < 2 * kAlphabet) return {static_cast<char>((number < kAlphabet ? 'A' : 'a') + number % kAlphabet)};
  const std::size_t code = 0x4E00 + number;
  return {static_cast<char>(0xE0 | code >> 12U), static_cast<char>(0x80 | (code >> 6U & 0x3F)),
          static_cast<char>(0x80 | (code & 0x3F))};
}

}  // namespace einfuse
