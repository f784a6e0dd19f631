// Pieces of a kernel's source. Most plans need kernels that are already known, so a piece is normally only a
// fingerprint of its text, and the text itself is put together only while a `Spelling` exists on the thread.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "core/text.hpp"

namespace einfuse::cuda {

class Spelling {
 public:
  Spelling() : was_on_(std::exchange(is_on_, true)) {}
  Spelling(const Spelling&) = delete;
  Spelling& operator=(const Spelling&) = delete;
  ~Spelling() { is_on_ = was_on_; }

  static bool is_on() { return is_on_; }

 private:
  static inline thread_local bool is_on_ = false;
  bool was_on_;
};

class Code {
 public:
  /// Equal fingerprints mean equal text, but for a chance of about 2^-128. Equal text may have several.
  using Fingerprint = std::array<std::uint64_t, 2>;

  Code() = default;
  /// The pieces, one after another: string literals, other code, numbers, types, and any other text.
  template <class... Pieces>
  explicit(sizeof...(Pieces) > 1) Code(const Pieces&... pieces) {
    add(pieces...);
  }

  template <class... Pieces>
  Code& add(const Pieces&... pieces) {
    (note(pieces), ...);
    if (Spelling::is_on()) text_ += concat(pieces...);
    return *this;
  }

  [[nodiscard]] const Fingerprint& fingerprint() const { return fingerprint_; }
  [[nodiscard]] const std::string& text() const { return text_; }
  friend void append(std::string& text, const Code& code) { text += code.text_; }

 private:
  enum Kind : std::uint8_t { kLiteral = 1, kCode, kNumber, kFlag, kText };

  void mix(Kind kind, std::uint64_t value) {
    const auto folded = [](std::uint64_t x, std::uint64_t odd) {
      const auto product = static_cast<__uint128_t>(x) * odd;
      return static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64);
    };
    const auto [low, high] = fingerprint_;
    fingerprint_ = {folded(low ^ value, 0x9E3779B97F4A7C15) + high + kind,
                    folded(high + value, 0xD6E8FEB86659FD93) ^ low};
  }

  /// A literal's address stands for its text.
  template <std::size_t kSize>
  void note(const char (&literal)[kSize]) {
    mix(kLiteral, reinterpret_cast<std::uintptr_t>(literal));
  }
  void note(const Code& code) {
    for (const std::uint64_t half : code.fingerprint_) mix(kCode, half);
  }
  template <std::integral Number>
  void note(Number number) {
    static_assert(!std::same_as<Number, char>);
    mix(std::same_as<Number, bool> ? kFlag : kNumber, static_cast<std::uint64_t>(number));
  }
  void note(DType type) { note(name_of(type)); }
  template <class Text>
    requires std::convertible_to<Text, std::string_view> && (!std::is_array_v<Text>)
  void note(const Text& text) {
    mix(kText, std::hash<std::string_view>{}(text));
  }

  Fingerprint fingerprint_{0x243F6A8885A308D3, 0x13198A2E03707344};
  std::string text_;
};

template <class Range>
Code joined_code(const Range& pieces, const Code& separator) {
  Code code;
  bool is_first = true;
  for (const auto& piece : pieces) std::exchange(is_first, false) ? code.add(piece) : code.add(separator, piece);
  return code;
}

}  // namespace einfuse::cuda
