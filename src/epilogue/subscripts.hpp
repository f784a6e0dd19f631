// Gives a meaning to the modes that an epilogue names in subscripts and calls.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "epilogue/expression.hpp"
#include "epilogue/parser.hpp"

namespace einfuse::epilogue {

class ModeReader {
 public:
  ModeReader(const Source& source, const Scope& scope) : source_(source), scope_(scope) {}

  /// Of a name, or of the name in `g=0`.
  [[nodiscard]] int mode(const Syntax& item) const;
  /// Of the names and ellipsis in a call.
  [[nodiscard]] ModeSet mode_set(std::span<const Syntax> items) const;
  /// The 0 of `g=0`.
  [[nodiscard]] int position(const Syntax& item) const;
  /// The mode of each of an input's dimensions. `name` is a piece of the source.
  [[nodiscard]] std::vector<int> dimensions(std::string_view name, std::span<const std::int64_t> extents,
                                            std::span<const Syntax> items) const;

 private:
  [[nodiscard]] std::vector<int> ellipsis_modes(std::span<const Syntax> items) const;
  void check_extents(std::string_view name, std::span<const std::int64_t> extents, std::span<const int> modes) const;

  const Source& source_;
  const Scope& scope_;
};

}  // namespace einfuse::epilogue
