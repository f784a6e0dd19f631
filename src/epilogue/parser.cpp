#include "epilogue/parser.hpp"

#include <algorithm>
#include <array>

#include <set>
#include "core/limits.hpp"
#include "core/quoting.hpp"
#include "core/text.hpp"
#include "epilogue/lexer.hpp"

namespace einfuse::epilogue {
namespace {

using Kind = Syntax::Kind;

constexpr int kComparisonStrength = 3;

/// How tightly a binary operator binds; 0 for any other token.
int strength_of(const Token& token) {
  constexpr std::array<std::pair<std::string_view, int>, 12> kStrengths{{{"|", 1},
                                                                         {"&", 2},
                                                                         {"<", 3},
                                                                         {"<=", 3},
                                                                         {">", 3},
                                                                         {">=", 3},
                                                                         {"==", 3},
                                                                         {"!=", 3},
                                                                         {"+", 4},
                                                                         {"-", 4},
                                                                         {"*", 5},
                                                                         {"/", 5}}};
  for (const auto& [symbol, strength] : kStrengths) {
    if (token.text == symbol) return strength;
  }
  return 0;
}

class Parser {
 public:
  explicit Parser(const Source& source) : source_(source), tokens_(tokenize(source)) {}

  Script script() {
    Script script;
    while (skip_breaks() && at_keyword()) {
      script.assignments.push_back(item());
      expect_statement_end();
    }
    if (!skip_breaks()) {
      if (!script.assignments.empty()) {
        source_.fail(peek().text,
                     concat("there is no result. End with \"return ", script.assignments.back().text, "\"."));
      }
      script.results.push_back({Kind::kName, "acc"});
      return script;
    }
    accept("return");
    do {
      script.results.push_back(expression());
    } while (accept(",") && !at_statement_end());
    expect_statement_end();
    if (skip_breaks()) {
      source_.fail(peek().text, "a statement follows the result. Give earlier values a name, as in \"h = acc + 1\".");
    }
    if (script.results.size() == 1 && script.results[0].kind == Kind::kTuple) {
      script.results = std::vector(std::move(script.results[0].children));
    }
    return script;
  }

 private:
  [[nodiscard]] const Token& peek() const { return tokens_[position_]; }
  const Token& take() { return tokens_[position_++]; }

  bool accept(std::string_view text) {
    if (peek().text != text) return false;
    take();
    return true;
  }

  /// Whether a statement follows.
  bool skip_breaks() {
    while (peek().kind == Token::Kind::kBreak) take();
    return peek().kind != Token::Kind::kEnd;
  }

  [[nodiscard]] bool at_keyword() const {
    return peek().kind == Token::Kind::kName && tokens_[position_ + 1].text == "=";
  }
  [[nodiscard]] bool at_statement_end() const {
    return peek().kind == Token::Kind::kBreak || peek().kind == Token::Kind::kEnd;
  }

  void expect_statement_end() const {
    if (!at_statement_end()) fail_expecting("an operator or the end of the statement");
  }

  [[noreturn]] void fail_expecting(std::string_view wanted) const {
    const std::string_view text = peek().text;
    std::string found = at_statement_end() ? "the end of the statement." : concat(in_quotes(text), ".");
    if (text == "and" || text == "or") found += " The logical operators are &, | and ~.";
    if (text == "if") found += " Write where(condition, x, y) for a choice.";
    if (text == "=") found += " Equality is ==.";
    source_.fail(text, concat("expected ", wanted, " but found ", found));
  }

  void adopt(Syntax& parent, Syntax child) const {
    parent.depth = std::max(parent.depth, child.depth + 1);
    if (parent.depth > limits::kEpilogueDepth) source_.fail_on_depth(parent.text);
    parent.children.push_back(std::move(child));
  }

  [[nodiscard]] Syntax parent_of(Kind kind, std::string_view text, Syntax child) const {
    Syntax parent{kind, text};
    adopt(parent, std::move(child));
    return parent;
  }

  Syntax expression(int weakest = 1) {
    Syntax left = unary();
    for (int previous = 0; strength_of(peek()) >= weakest;) {
      const int strength = strength_of(peek());
      if (strength == kComparisonStrength && previous == kComparisonStrength) {
        source_.fail(peek().text, "comparisons do not chain; write a < b & b < c.");
      }
      left = parent_of(Kind::kOperator, take().text, std::move(left));
      adopt(left, expression(strength + 1));
      previous = strength;
    }
    return left;
  }

  /// Every recursion of the parser passes through here.
  Syntax unary() {
    if (++nesting_ > limits::kEpilogueDepth) source_.fail_on_depth(peek().text);
    const std::string_view sign = peek().text;
    Syntax value = accept("-") || accept("~") ? parent_of(Kind::kOperator, sign, unary())
                   : accept("+")              ? unary()
                                              : primary();
    while (peek().text == "[") {
      value = parent_of(Kind::kSubscript, peek().text, std::move(value));
      items(value, "]");
    }
    --nesting_;
    return value;
  }

  Syntax primary() {
    const Token& token = peek();
    if (token.kind == Token::Kind::kNumber) return {.kind = Kind::kNumber, .text = take().text, .number = token.number};
    if (token.kind == Token::Kind::kName && token.text != "return") {
      Syntax name{Kind::kName, take().text};
      if (peek().text == "(") {
        name.kind = Kind::kCall;
        items(name, ")");
      }
      return name;
    }
    if (token.text != "(") fail_expecting("a value");
    Syntax tuple{Kind::kTuple, token.text};
    items(tuple, ")");
    if (tuple.children.empty()) source_.fail(token.text, "the parentheses are empty.");
    return tuple.children.size() == 1 ? std::move(tuple.children[0]) : std::move(tuple);
  }

  Syntax item() {
    if (peek().text == "...") return {Kind::kEllipsis, take().text};
    if (!at_keyword()) return expression();
    const std::string_view name = take().text;
    take();
    return parent_of(Kind::kKeyword, name, expression());
  }

  /// From an opening bracket to its closing one.
  void items(Syntax& parent, std::string_view closing) {
    const std::string_view opening = take().text;
    while (!accept(closing)) {
      if (at_statement_end()) source_.fail(opening, concat("this ", in_quotes(opening), " is never closed."));
      adopt(parent, item());
      if (!accept(",") && peek().text != closing && !at_statement_end()) {
        fail_expecting(concat("\",\" or ", in_quotes(closing)));
      }
    }
  }

  const Source& source_;
  std::vector<Token> tokens_;
  std::size_t position_ = 0;
  int nesting_ = 0;
};

/// A mode may have the name of a value. Then that counts as used, which errs on the side of silence.
void add_names(const Syntax& syntax, std::set<std::string_view>& names) {
  if (syntax.kind == Kind::kName) names.insert(syntax.text);
  for (const Syntax& child : syntax.children) add_names(child, names);
}

}  // namespace

std::vector<const Syntax*> unused_assignments(const Script& script) {
  std::set<std::string_view> wanted;
  for (const Syntax& result : script.results) add_names(result, wanted);
  std::vector<const Syntax*> unused;
  for (std::size_t i = script.assignments.size(); i-- > 0;) {
    const Syntax& assignment = script.assignments[i];
    if (wanted.erase(assignment.text) > 0) {
      add_names(assignment, wanted);
    } else {
      unused.insert(unused.begin(), &assignment);
    }
  }
  return unused;
}

Script parse(const Source& source) { return Parser(source).script(); }

}  // namespace einfuse::epilogue
