#include "epilogue/statements.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "core/types.hpp"
#include "epilogue/lexer.hpp"

namespace einfuse::epilogue {
namespace {

using Form = Term::Form;

std::string literal_text(const HostScalar& number) {
  if (number.kind == HostScalar::Kind::kInteger) return concat(number.integer);
  if (number.kind == HostScalar::Kind::kComplex) return concat(number.imag, 'j');
  const std::string digits = concat(number.real);
  return digits.find_first_of(".ef") == std::string::npos ? digits + ".0" : digits;
}

std::string call_text(const Term& term) {
  const Function& function = *term.function;
  if (term.selects()) return concat(function.name, "($0, $m, k=$k)");
  if (function.modes != Modes::kNone) {
    if (term.over == 0) return is_floating(term.type) ? "$0 * 1.0" : "$0 * 1";
    return concat(function.name, "($0, $m", function.keyword.empty() ? "" : concat(", ", function.keyword, "=$1"), ')');
  }
  if (!is_name(function.name) && function.arity == 2) return concat("$0 ", function.name, " $1");
  constexpr std::array<std::string_view, 3> kArguments{"$0", "$1", "$2"};
  return concat(function.name, '(', join(std::span(kArguments).first(function.arity), ", "), ')');
}

}  // namespace

Statements::Statements(const Scope& scope, std::vector<std::string> mode_names)
    : scope_(scope), mode_names_(std::move(mode_names)) {
  while (std::ranges::any_of(scope.inputs, [&](const Input& input) { return input.name.starts_with(prefix_); })) {
    prefix_ += '_';
  }
}

std::string Statements::name_of(int statement) const { return concat(prefix_, 'v', statement); }

std::string Statements::names_of(const std::vector<int>& modes) const {
  std::vector<std::string_view> names;
  names.reserve(modes.size());
  for (const int mode : modes) names.emplace_back(mode < 0 ? scope_.fixed[fixed_mode(mode)].name : mode_names_[mode]);
  return join(names, ", ");
}

std::string Statements::pattern_of(const Term& term) const {
  switch (term.form) {
    case Form::kAccumulator:
      return "acc";
    case Form::kInput:
      return concat(scope_.inputs[term.input].name, '[', names_of(term.dimensions), ']');
    case Form::kLiteral:
      return literal_text(term.literal);
    case Form::kIndex:
      return "index($m)";
    case Form::kExtent:
      return term.over == 0 ? "1" : "extent($m)";
    case Form::kCast:
      if (term.to_four_bits) return term.argument_type == DType::kI8 ? "i4($0)" : "u4($0)";
      return concat(term.argument_type, "($0)");
    case Form::kSlice:
      return "$0[$m=$k]";
    default:
      return call_text(term);
  }
}

int Statements::add(std::string_view pattern, const Term& term, int value, int gradient) {
  if (pattern == "$g") return gradient;
  Statement statement;
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    if (pattern[at] != '$') {
      statement.text += pattern[at];
    } else if (const char key = pattern[++at]; key == 'm' || key == 'k') {
      statement.text += key == 'm' ? names_of(list_of(term.over)) : concat(term.position);
    } else {
      const int own = key == 'y' ? value : gradient;
      statement.reads.push_back(key == 'y' || key == 'g' ? own : term.arguments.at(key - '0'));
      statement.text += name_of(statement.reads.back());
    }
  }
  statements_.push_back(std::move(statement));
  return static_cast<int>(statements_.size()) - 1;
}

std::vector<bool> Statements::needed_by(const std::vector<int>& results) const {
  std::vector<bool> needed(statements_.size());
  for (const int statement : results) needed[statement] = true;
  for (std::size_t i = needed.size(); i-- > 0;) {
    for (const int read : statements_[i].reads) needed[read] = needed[read] || needed[i];
  }
  return needed;
}

std::string Statements::text(const std::vector<int>& results) const {
  const std::vector<bool> needed = needed_by(results);
  std::string text;
  for (int i = 0; i < std::ssize(needed); ++i) {
    if (needed[i]) text += concat(name_of(i), " = ", statements_[i].text, '\n');
  }
  for (std::size_t i = 0; i < results.size(); ++i) text += concat(i == 0 ? "return " : ", ", name_of(results[i]));
  return text;
}

}  // namespace einfuse::epilogue
