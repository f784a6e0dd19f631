// Gives a meaning to the modes that an epilogue names in subscripts and calls.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "epilogue/expression.hpp"
#include "epilogue/parser.hpp"

namespace einfuse::epilogue {

/// Where a call takes `present`, the modes of the value that it is about, a name means the ranked mode among those that
/// stands in its place.
class ModeReader {
 public:
  /// It adds the ranked modes to `expression`.
  ModeReader(const Source& source, const Scope& scope, Expression& expression)
      : source_(source), scope_(scope), expression_(expression) {}

  /// Notes each k of the text. An input's dimension of that length may then run along the ranks.
  void note_counts(const Syntax& syntax);

  /// Of a name, or of the name in `g=0`.
  int mode(const Syntax& item, ModeSet present = 0);
  /// Of the names and ellipsis in a call.
  ModeSet mode_set(std::span<const Syntax> items, ModeSet present = 0);
  /// The 0 of `g=0`.
  [[nodiscard]] int position(const Syntax& item, int mode) const;
  /// The 8 of `k=8`.
  [[nodiscard]] int count(const Syntax& item, int mode) const;
  /// The mode of each of an input's dimensions. `name` is a piece of the source.
  std::vector<int> dimensions(std::string_view name, std::span<const std::int64_t> extents,
                              std::span<const Syntax> items);

  /// The mode of so many ranks along `parent`.
  int ranked(std::string_view place, int parent, std::int64_t count);
  [[nodiscard]] std::int64_t extent_of(int mode) const { return expression_.extent_in(scope_, mode); }
  /// Fails if two of the modes stand in the place of one.
  void check_alike(std::string_view place, ModeSet modes) const;

 private:
  [[nodiscard]] std::vector<int> ellipsis_modes(std::span<const Syntax> items) const;
  /// -1 for an unknown name.
  int named(std::string_view name);
  [[nodiscard]] int in_place_of(int mode, ModeSet present) const;
  [[nodiscard]] const std::string& spelling_of(int mode) const {
    return mode < 0 ? scope_.fixed[fixed_mode(mode)].name : scope_.mode_names[expression_.origin_of(mode)];
  }

  const Source& source_;
  const Scope& scope_;
  Expression& expression_;
  std::vector<std::int64_t> counts_;
};

}  // namespace einfuse::epilogue
