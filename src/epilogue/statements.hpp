// Writes an epilogue as text again, one statement for each term, with room for more statements.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "epilogue/expression.hpp"

namespace einfuse::epilogue {

class Statements {
 public:
  static constexpr int kNone = -1;

  /// The text calls the modes by these names.
  Statements(const Scope& scope, std::vector<std::string> mode_names);

  /// No input's name starts with it.
  [[nodiscard]] const std::string& prefix() const { return prefix_; }
  [[nodiscard]] std::string names_of(const std::vector<int>& modes) const;
  /// The term itself, as a pattern.
  [[nodiscard]] std::string pattern_of(const Term& term) const;

  /// Adds a statement from a pattern of the operator table, and returns its number. The term's arguments are
  /// statements, and so are `value` and `gradient`.
  int add(std::string_view pattern, const Term& term = {}, int value = kNone, int gradient = kNone);

  /// Per statement, whether one of the results reads it.
  [[nodiscard]] std::vector<bool> needed_by(const std::vector<int>& results) const;
  /// Those statements, and the results. It is empty if there is none.
  [[nodiscard]] std::string text(const std::vector<int>& results) const;

 private:
  struct Statement {
    std::string text;
    std::vector<int> reads{};
  };

  [[nodiscard]] std::string name_of(int statement) const;

  const Scope& scope_;
  std::vector<std::string> mode_names_;
  std::string prefix_ = "_";
  std::vector<Statement> statements_;
};

}  // namespace einfuse::epilogue
