// Changes an epilogue so that it mostly stays well formed, which changes of single bytes hardly ever do.
#include <algorithm>
#include <cctype>
#include <cstring>

#include "core/text.hpp"
#include "epilogue/function_table.hpp"
#include "epilogue/lexer.hpp"
#include "trial.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t largest);

namespace einfuse::fuzz {
namespace {

using epilogue::Function;
using reference::Random;

std::string leaf(Random& random) {
  return random.pick({"acc",    "acc",      "acc",      "acc",      "b[n]",      "c[m,g,n]", "c[m,g,n]",   "c[...]",
                      "r[m,n]", "r[m,n]",   "w[n,g]",   "w[n,g=1]", "d[n,n]",    "p[m,n]",   "t[m]",       "e",
                      "q",      "s",        "u",        "z",        "0",         "1",        "2",          "3.0",
                      "1j",     "index(g)", "index(m)", "index(n)", "extent(n)", "inf",      "2147483648", "0.5"});
}

std::string modes(Random& random) {
  return random.pick({"n", "n", "n", "m", "m", "g", "g", "g, n", "m, n", "m, g", "...", "..., n"});
}

std::string condition(Random& random) {
  const std::string left = leaf(random);
  return concat('(', left, random.pick({" < ", " >= ", " == ", " != "}), leaf(random), ')');
}

std::string applied(const Function& function, const std::string& value, Random& random) {
  if (function.modes != epilogue::Modes::kNone) {
    const std::string over = modes(random);
    const bool has_keyword = !function.keyword.empty() && random.chance(0.6);
    return concat(function.name, '(', value, ", ", over,
                  has_keyword ? concat(", ", function.keyword, '=', random.pick({"e", "s", "0", "max(acc)"})) : "",
                  ')');
  }
  const bool is_logic = function.typing == epilogue::Typing::kLogic;
  std::vector<std::string> arguments{is_logic ? concat('(', value, " != 0)") : value};
  const bool is_choice = function.typing == epilogue::Typing::kChoice;
  while (std::ssize(arguments) < function.arity - (is_choice ? 1 : 0)) {
    arguments.push_back(is_logic ? condition(random) : leaf(random));
  }
  arguments = random.shuffled(arguments);
  if (is_choice) arguments.insert(arguments.begin(), condition(random));
  if (epilogue::is_name(function.name) || function.arity == 1)
    return concat(function.name, '(', join(arguments, ", "), ')');
  return concat('(', join(arguments, concat(' ', function.name, ' ')), ')');
}

std::string grown(const std::string& value, Random& random) {
  if (random.chance(0.12)) return value + random.pick({"[g=0]", "[g=1]", "[g=0]", "[n=1]", "[m=0]"});
  if (random.chance(0.08)) {
    return concat(random.pick({"f64", "f32", "f16", "bf16", "e4m3", "e5m2", "i64", "i32", "i8", "u8", "c64", "c128"}),
                  '(', value, ')');
  }
  const std::span<const Function> functions = epilogue::functions();
  const Function* function = &functions[random.integer(0, std::ssize(functions) - 1)];
  // The interpreter knows the values of these, and so of what is built on them.
  if (random.chance(0.4)) function = epilogue::find_function(random.pick({"+", "-", "*", "*", "sum", "max"}), 2);
  return applied(*function, value, random);
}

/// A random word or bracket with the brackets that follow it, unless it is a mode, a keyword or a position.
std::string_view random_value(std::string_view text, Random& random) {
  const auto is_word = [&](std::size_t at) {
    return std::isalnum(static_cast<unsigned char>(text[at])) != 0 || text[at] == '_' || text[at] == '.';
  };
  std::vector<std::string_view> values;
  for (std::size_t first = 0; first < text.size(); ++first) {
    if ((!is_word(first) && text[first] != '(') || (first > 0 && (is_word(first - 1) || text[first - 1] == '=')))
      continue;
    std::size_t last = first;
    for (int depth = 0; last < text.size(); ++last) {
      if (text[last] == '(' || text[last] == '[') ++depth;
      if (depth == 0 && !is_word(last)) break;
      if (text[last] == ')' || text[last] == ']') --depth;
    }
    const std::string_view value = text.substr(first, last - first);
    const bool is_value = value.find_first_not_of("gmn.") != std::string_view::npos && value != "return";
    if (is_value && !text.substr(last).starts_with('=') && !text.substr(last).starts_with(" = "))
      values.push_back(value);
  }
  return values.empty() ? text : values[random.integer(0, std::ssize(values) - 1)];
}

std::string mutated(std::string text, Random& random) {
  const std::string_view place = random_value(text, random);
  const auto start = static_cast<std::size_t>(place.data() - text.data());
  const std::string value = place.empty() ? "acc" : std::string(place);
  if (random.chance(0.08)) return concat(text, ", ", grown(value, random));
  if (random.chance(0.03)) return concat("h = ", value, '\n', text.replace(start, place.size(), "h"));
  if (random.chance(0.1)) return text.replace(start, place.size(), std::string(random_value(text, random)));
  return text.replace(start, place.size(), random.chance(0.2) ? leaf(random) : grown(value, random));
}

}  // namespace
}  // namespace einfuse::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t largest,
                                               unsigned seed) {
  using einfuse::fuzz::kSeedBytes;
  einfuse::reference::Random random(seed);
  if (size < kSeedBytes || random.chance(0.1)) return LLVMFuzzerMutate(data, size, largest);
  if (random.chance(0.3)) std::memcpy(data, &seed, kSeedBytes);
  const std::string text = einfuse::fuzz::mutated({data + kSeedBytes, data + size}, random);
  if (kSeedBytes + text.size() > largest) return size;
  std::ranges::copy(text, data + kSeedBytes);
  return kSeedBytes + text.size();
}
