// An epilogue's text, and errors that point into it.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace einfuse::epilogue {

struct Source {
  std::string_view text;
  /// The library wrote the text for a named call: messages do not show it, and it may use internal functions.
  bool internal = false;

  /// Of a piece of `text`, counted from 1.
  [[nodiscard]] std::ptrdiff_t line_of(std::string_view place) const;

  /// Each takes a piece of `text`, and throws a ValueError or a TypeError that shows it in its line.
  [[noreturn]] void fail(std::string_view place, std::string_view message) const;
  [[noreturn]] void fail_on_type(std::string_view place, std::string_view message) const;
  [[noreturn]] void fail_on_depth(std::string_view place) const;

 private:
  [[nodiscard]] std::string located(std::string_view place, std::string_view message) const;
};

}  // namespace einfuse::epilogue
