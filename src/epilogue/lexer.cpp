#include "epilogue/lexer.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "core/letters.hpp"
#include "core/limits.hpp"
#include "core/quoting.hpp"
#include "core/text.hpp"
#include "einfuse/error.hpp"

namespace einfuse::epilogue {
namespace {

bool is_digit(char character) { return character >= '0' && character <= '9'; }

bool is_name_character(char character) {
  return (character >= 'a' && character <= 'z') || (character >= 'A' && character <= 'Z') || character == '_' ||
         is_digit(character);
}

/// Any letter of a spec can be part of a name, but for the signs for times and division.
std::size_t name_length(std::string_view text) {
  std::size_t length = 0;
  while (length < text.size()) {
    const std::size_t more = is_name_character(text[length]) ? 1 : first_letter(text.substr(length)).size();
    if (more == 0 || text.substr(length, more) == "\u00D7" || text.substr(length, more) == "\u00F7") break;
    length += more;
  }
  return length;
}

/// Letters that follow a number belong to it, so that "2x" and "1.0f" are refused whole.
std::size_t number_length(std::string_view text) {
  std::size_t length = 1;
  for (; length < text.size(); ++length) {
    const char next = text[length];
    const bool signs_exponent = (next == '+' || next == '-') && (text[length - 1] == 'e' || text[length - 1] == 'E');
    if (!is_name_character(next) && next != '.' && !signs_exponent) break;
  }
  return length;
}

template <class T>
T read_digits(const Source& source, std::string_view token, std::string_view digits) {
  T value{};
  const char* last = digits.data() + digits.size();
  const auto [end, error] = std::from_chars(digits.data(), last, value);
  if (end != last)
    source.fail(token, concat(in_quotes(token), " is not a number. Numbers look like 2, 0.5, 1e-5 or 1j."));
  if (error != std::errc{}) source.fail(token, concat("the number ", in_quotes(token), " does not fit in 64 bits."));
  return value;
}

HostScalar read_number(const Source& source, std::string_view token) {
  if (std::ranges::all_of(token, is_digit)) return read_digits<std::int64_t>(source, token, token);
  if (token.ends_with('j')) return {0.0, read_digits<double>(source, token, token.substr(0, token.size() - 1))};
  return read_digits<double>(source, token, token);
}

/// Symbols of other languages, and what to write instead.
constexpr std::array<std::array<std::string_view, 2>, 6> kForeignSymbols{{
    {"**", "there is no power operator; write x * x or exp(y * log(x))."},
    {"^", "there is no power operator; write x * x or exp(y * log(x))."},
    {"//", "there is no floor division; / is true division, and # starts a comment."},
    {"&&", "write & for \"and\"."},
    {"||", "write | for \"or\"."},
    {"?", "write where(condition, x, y) for a choice."},
}};

Token read_token(const Source& source, std::string_view rest) {
  if (is_digit(rest[0]) || (rest[0] == '.' && rest.size() > 1 && is_digit(rest[1]))) {
    const std::string_view text = rest.substr(0, number_length(rest));
    return {Token::Kind::kNumber, text, read_number(source, text)};
  }
  if (const std::size_t length = name_length(rest); length > 0) return {Token::Kind::kName, rest.substr(0, length)};
  for (const auto& [symbol, advice] : kForeignSymbols) {
    if (rest.starts_with(symbol)) source.fail(rest.substr(0, symbol.size()), advice);
  }
  for (const std::string_view symbol : {"...", "<=", ">=", "==", "!="}) {
    if (rest.starts_with(symbol)) return {Token::Kind::kSymbol, rest.substr(0, symbol.size())};
  }
  const std::string_view first = rest.substr(0, 1);
  if (first.find_first_of("+-*/<>&|~=,()[]") == 0) return {Token::Kind::kSymbol, first};
  if (first.find_first_of(";\r\n") == 0) return {Token::Kind::kBreak, first};
  if (rest[0] < ' ' || rest[0] > '~')
    source.fail(first, "only printable ASCII characters and letters may stand outside a comment.");
  source.fail(first, concat("unexpected character ", in_quotes(first), "."));
}

}  // namespace

bool is_name(std::string_view text) { return !text.empty() && !is_digit(text[0]) && name_length(text) == text.size(); }

std::vector<Token> tokenize(const Source& source) {
  if (source.text.size() > limits::kEpilogueCharacters) {
    throw ValueError(concat("the epilogue has ", source.text.size(), " characters; the limit is ",
                            limits::kEpilogueCharacters, "."));
  }
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string_view rest = source.text;
  if (rest.starts_with(kByteOrderMark)) rest.remove_prefix(kByteOrderMark.size());
  std::vector<Token> tokens;
  int open_brackets = 0;
  while (true) {
    rest.remove_prefix(std::min(rest.find_first_not_of(open_brackets > 0 ? " \t\r\n" : " \t"), rest.size()));
    if (rest.empty()) break;
    if (rest[0] == '#') {
      rest.remove_prefix(std::min(rest.find_first_of("\r\n"), rest.size()));
      continue;
    }
    if (rest[0] == '(' || rest[0] == '[') ++open_brackets;
    if (rest[0] == ')' || rest[0] == ']') --open_brackets;
    tokens.push_back(read_token(source, rest));
    rest.remove_prefix(tokens.back().text.size());
  }
  tokens.push_back({Token::Kind::kEnd, rest});
  return tokens;
}

}  // namespace einfuse::epilogue
