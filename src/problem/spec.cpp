#include "problem/spec.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <list>
#include <map>
#include <ranges>

#include "core/letters.hpp"
#include "core/limits.hpp"
#include "core/quoting.hpp"
#include "core/text.hpp"
#include "einfuse/error.hpp"
#include "einfuse/plan.hpp"

namespace einfuse {
namespace {

/// In a list of subscripts, it counts as one label.
constexpr std::string_view kEllipsis = "...";

struct Subscripts {
  std::vector<Labels> operands;
  Labels output;
  std::vector<Factor> factors;  ///< A stack's mode is not yet numbered, and is 0.
  Path path{};
};

/// The shapes of the arrays that the factors stand for.
class FactorShapes {
 public:
  FactorShapes(std::span<const Factor> factors, std::span<const OperandShape> arrays) {
    for (const Factor& factor : factors) {
      const OperandShape& first = arrays[factor.first];
      shapes_.push_back(first);
      if (!factor.is_stack()) continue;
      for (const OperandShape& other : arrays.subspan(factor.first, factor.arrays)) {
        if (std::ranges::equal(other.extents, first.extents)) continue;
        throw ValueError(concat(first.name, " (", shape_text(first.extents), ") and ", other.name, " (",
                                shape_text(other.extents), ") are in one stack, so they need the same shape."));
      }
      Stack& stack = stacks_.emplace_back(Stack{concat("the stack that starts at ", first.name), {factor.arrays}});
      stack.extents.insert(stack.extents.end(), first.extents.begin(), first.extents.end());
      shapes_.back() = {stack.name, stack.extents};
    }
  }

  [[nodiscard]] std::span<const OperandShape> all() const { return shapes_; }

 private:
  struct Stack {
    std::string name;
    std::vector<std::int64_t> extents;
  };

  std::list<Stack> stacks_;
  std::vector<OperandShape> shapes_;
};

bool has(std::string_view text, char character) { return text.find(character) != std::string_view::npos; }
bool has(std::span<const std::string> labels, std::string_view label) { return std::ranges::count(labels, label) != 0; }

std::string written(const Labels& labels) { return in_quotes(join(labels, "")); }

/// NumPy's rule: the ellipsis, then the letters that occur once, in the order of their codes.
Labels implicit_output(const std::vector<Labels>& operands) {
  std::map<std::string_view, int> counts;
  for (const Labels& labels : operands) {
    for (const std::string& label : labels) ++counts[label];
  }
  Labels output;
  for (const auto& [label, count] : counts) {
    if (count == 1 || label == kEllipsis) output.emplace_back(label);
  }
  return output;
}

/// From "{0 2}{0 1}".
Path read_path(std::string_view text) {
  Path path;
  while (!text.empty()) {
    const auto fail = [&] {
      throw ValueError(concat("the path at ", in_quotes(text), R"( must be positions in braces, as in "{0 2}{0 1}".)"));
    };
    if (text[0] != '{' || !has(text, '}')) fail();
    std::vector<int>& step = path.emplace_back();
    for (const std::string_view number : pieces_of(text.substr(1, text.find('}') - 1), ' ')) {
      if (number.empty()) continue;
      const auto [end, error] = std::from_chars(number.begin(), number.end(), step.emplace_back());
      if (end != number.end() || error != std::errc{}) fail();
    }
    text.remove_prefix(text.find('}') + 1);
  }
  return path;
}

/// The count in "[2]" at the start of the text, or 0 if there is none within the limit.
int stack_count(std::string_view text) {
  const std::string_view digits = text.substr(1, text.find(']') - 1);
  unsigned count = 0;
  const char* end = std::from_chars(digits.begin(), digits.end(), count).ptr;
  return has(text, ']') && end == digits.end() && count <= limits::kStackedArrays ? static_cast<int>(count) : 0;
}

Mark mark_at(std::string_view text) {
  for (const Mark mark : {Mark::kSegments, Mark::kOneHot, Mark::kRows}) {
    if (text.starts_with(text_of(mark))) return mark;
  }
  return Mark::kNone;
}

Subscripts split(std::string_view spec) {
  if (spec.size() > limits::kSpecBytes) {
    throw ValueError(concat("the spec has ", spec.size(), " bytes; the limit is ", limits::kSpecBytes, "."));
  }
  std::vector<Labels> lists(1);
  Path path;
  std::vector<Factor> factors(1);
  bool has_output = false;
  for (std::size_t at = 0; at < spec.size(); ++at) {
    const std::string_view rest = spec.substr(at);
    const auto fail = [&](std::string_view rule) {
      throw ValueError(concat("character ", characters_in(spec.substr(0, at)) + 1, " of the spec is ",
                              in_quotes(rest.substr(0, 1)), ": ", rule));
    };
    if (const std::string_view letter = first_letter(rest); !letter.empty()) {
      lists.back().emplace_back(letter);
      at += letter.size() - 1;
    } else if (rest[0] == '{' && rest.ends_with('}')) {
      path = read_path(rest);
      break;
    } else if (rest.starts_with("...")) {
      if (has(lists.back(), kEllipsis)) fail("an operand or the output may have only one ellipsis.");
      lists.back().emplace_back(kEllipsis);
      at += 2;
    } else if (rest[0] == '[') {
      Factor& factor = factors.back();
      const bool is_first = !has_output && lists.back().empty() && !factor.is_stack() && !factor.selects();
      if (!is_first || (stack_count(rest) == 0 && mark_at(rest) == Mark::kNone))
        fail(concat("a stack of 1 to ", limits::kStackedArrays,
                    R"( arrays is counted before its modes, as in "[2]gnk".)"));
      factor.mark = mark_at(rest);
      if (!factor.selects()) factor = {factor.summand, factor.first, stack_count(rest), 0};
      at += rest.find(']');
    } else if (has(",+", rest[0]) || rest.starts_with("->")) {
      if (has_output) fail("there is only one output, after the one \"->\".");
      has_output = rest[0] == '-';
      at += has_output ? 1 : 0;
      const Factor last = factors.back();
      if (!has_output) factors.push_back({last.summand + (rest[0] == '+' ? 1 : 0), last.first + last.arrays});
      lists.emplace_back();
    } else if (!has(" \t\r\n", rest[0])) {
      fail(R"(a spec consists of letters, commas, "+", "..." and "->", as in "...mk,nk->...mn".)");
    }
  }
  if (has_output) return {{lists.begin(), lists.end() - 1}, lists.back(), factors, path};
  if (factors.back().summand > 0) throw ValueError(R"(a sum of products needs its output, after "->".)");
  return {lists, implicit_output(lists), factors, path};
}

void check_stacks(const Subscripts& subscripts) {
  for (std::size_t i = 0; i < subscripts.factors.size(); ++i) {
    const Labels& labels = subscripts.operands[i];
    if (!subscripts.factors[i].is_stack()) continue;
    if (labels.empty() || labels[0] == kEllipsis || std::ranges::count(labels, labels[0]) > 1) {
      throw ValueError(concat("the modes of a stack are ", written(labels),
                              ". They must start with a letter for the stack, which they have only once."));
    }
  }
}

[[noreturn]] void fail_on_rank(std::size_t rank) {
  throw ValueError(concat("the output has ", rank, " modes; the limit is ", limits::kDimensions, "."));
}

[[noreturn]] void fail_on_modes() {
  throw ValueError(concat("the spec has more than ", limits::kNetworkModes, " modes, which is the limit."));
}

void check_path(const Subscripts& subscripts) {
  if (subscripts.path.empty()) return;
  if (subscripts.factors.back().summand > 0 || std::ranges::any_of(subscripts.factors, &Factor::selects))
    throw ValueError("a path cannot order a sum of products, or a product with a segments or a one_hot. Leave it out.");
  einfuse::check_path(subscripts.path, static_cast<int>(subscripts.factors.size()));
}

void check_output(const Subscripts& subscripts) {
  if (subscripts.output.size() > limits::kDimensions + 1) fail_on_rank(subscripts.output.size());
  std::vector<Labels> summands(subscripts.factors.back().summand + 1);
  for (std::size_t i = 0; i < subscripts.factors.size(); ++i)
    std::ranges::copy(subscripts.operands[i], std::back_inserter(summands[subscripts.factors[i].summand]));
  for (const std::string& label : subscripts.output) {
    if (label == kEllipsis) continue;
    for (std::size_t i = 0; i < summands.size(); ++i) {
      if (has(summands[i], label)) continue;
      throw ValueError(concat("output mode ", label, " is in no operand",
                              summands.size() > 1 ? concat(" of product ", i + 1, ". Each needs all of them.") : "."));
    }
    if (std::ranges::count(subscripts.output, label) > 1)
      throw ValueError(concat("the output has mode ", label, " twice."));
  }
}

/// How many of the operand's dimensions its ellipsis stands for.
std::size_t ellipsis_rank(const Labels& subscripts, const OperandShape& operand) {
  const bool has_ellipsis = has(subscripts, kEllipsis);
  const std::size_t letters = subscripts.size() - (has_ellipsis ? 1 : 0);
  const std::size_t rank = operand.extents.size();
  if (rank == letters || (rank > letters && has_ellipsis)) return rank - letters;
  throw ValueError(concat(operand.name, " (", shape_text(operand.extents), ") has ", counted(rank, "dimension"),
                          ", but ", written(subscripts), " needs ", has_ellipsis ? "at least " : "", letters, ".",
                          rank > letters ? " Leading dimensions can be written as \"...\"." : ""));
}

class Numbering {
 public:
  Numbering(const Subscripts& subscripts, std::span<const OperandShape> operands)
      : subscripts_(subscripts), operands_(operands) {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      ellipsis_rank_ = std::max(ellipsis_rank_, ellipsis_rank(subscripts_.operands[i], operands[i]));
    }
  }

  Contraction number_modes() {
    contraction_.output_rank = static_cast<int>(modes_of(subscripts_.output, ellipsis_rank_).size());
    if (static_cast<std::size_t>(contraction_.output_rank) > limits::kDimensions)
      fail_on_rank(contraction_.output_rank);
    if (has(subscripts_.output, kEllipsis)) {
      contraction_.ellipsis = (mode_bit(static_cast<int>(ellipsis_rank_)) - 1)
                              << (std::ranges::find(subscripts_.output, kEllipsis) - subscripts_.output.begin());
    }
    contraction_.factors = subscripts_.factors;
    contraction_.path = subscripts_.path;
    for (std::size_t operand = 0; operand < operands_.size(); ++operand) {
      Factor& factor = contraction_.factors[operand];
      if (operand > 0 && factor.summand != contraction_.factors[operand - 1].summand)
        std::erase_if(modes_, [&](const auto& entry) { return entry.second >= contraction_.output_rank; });
      const Labels& labels = subscripts_.operands[operand];
      contraction_.dimensions.push_back(modes_of(labels, ellipsis_rank(labels, operands_[operand])));
      if (factor.is_stack()) factor.stack_mode = contraction_.dimensions.back().front();
    }
    return std::move(contraction_);
  }

 private:
  int mode_named(const std::string& name) {
    const auto [entry, is_new] = modes_.try_emplace(name, contraction_.rank());
    if (!is_new) return entry->second;
    if (contraction_.extents.size() == limits::kNetworkModes) fail_on_modes();
    contraction_.mode_names.push_back(name);
    contraction_.extents.push_back(1);
    return entry->second;
  }

  /// An ellipsis that stands for fewer dimensions than another matches it from the right.
  std::vector<int> modes_of(const Labels& labels, std::size_t own_ellipsis_rank) {
    std::vector<int> modes;
    for (const std::string& label : labels) {
      if (label != kEllipsis) {
        modes.push_back(mode_named(label));
        continue;
      }
      for (std::size_t i = ellipsis_rank_ - own_ellipsis_rank; i < ellipsis_rank_; ++i) {
        modes.push_back(mode_named(concat('_', i)));
      }
    }
    return modes;
  }

  const Subscripts& subscripts_;
  std::span<const OperandShape> operands_;
  std::size_t ellipsis_rank_ = 0;
  std::map<std::string, int> modes_;  ///< Those of the output and of the present summand.
  Contraction contraction_;
};

/// Gives the modes their extents.
class Binder {
 public:
  Binder(Contraction numbered, std::span<const Labels> subscripts, std::span<const OperandShape> operands)
      : subscripts_(subscripts), operands_(operands), contraction_(std::move(numbered)) {}

  Contraction bind() {
    for (std::size_t operand = 0; operand < operands_.size(); ++operand) take_extents(operand);
    return std::move(contraction_);
  }

 private:
  void take_extents(std::size_t operand) {
    const std::vector<int>& modes = contraction_.dimensions[operand];
    const std::span<const std::int64_t> extents = operands_[operand].extents;
    for (std::size_t dimension = 0; dimension < modes.size(); ++dimension) {
      const int mode = modes[dimension];
      const std::int64_t first = extents[std::ranges::find(modes, mode) - modes.begin()];
      if (extents[dimension] != first) {
        throw ValueError(concat("mode ", contraction_.mode_names[mode], " is both ", first, " and ", extents[dimension],
                                " in ", described(operand), ". A diagonal needs equal extents."));
      }
      if (extents[dimension] == 1) continue;
      if (contraction_.extents[mode] == 1) contraction_.extents[mode] = extents[dimension];
      if (contraction_.extents[mode] != extents[dimension]) fail_on_extent(operand, dimension);
    }
  }

  [[nodiscard]] std::string described(std::size_t operand) const {
    return concat(operands_[operand].name, " (", shape_text(operands_[operand].extents), ")");
  }

  /// The operand that gave the mode its extent.
  [[nodiscard]] std::size_t setter_of(int mode) const {
    for (std::size_t operand = 0;; ++operand) {
      const std::vector<int>& modes = contraction_.dimensions[operand];
      const auto found = std::ranges::find(modes, mode);
      if (found != modes.end() && operands_[operand].extents[found - modes.begin()] != 1) return operand;
    }
  }

  [[noreturn]] void fail_on_extent(std::size_t operand, std::size_t dimension) const {
    const int mode = contraction_.dimensions[operand][dimension];
    const std::string& name = contraction_.mode_names[mode];
    const std::span<const std::int64_t> extents = operands_[operand].extents;
    std::string advice = "They must be equal, or 1 to broadcast.";
    Labels swapped = subscripts_[operand];
    const std::size_t rank = extents.size();
    if (rank >= 2 && dimension >= rank - 2 && swapped.size() >= 2 && !has(std::span(swapped).last(2), kEllipsis) &&
        extents[2 * rank - 3 - dimension] == contraction_.extents[mode]) {
      std::swap(swapped[swapped.size() - 2], swapped.back());
      advice = concat("Is ", operands_[operand].name, " transposed (", written(swapped), ")?");
    }
    throw ValueError(
        concat(name[0] != '_' ? concat("mode ", name) : concat("dimension ", name.substr(1), " of \"...\""), " is ",
               contraction_.extents[mode], " in ", described(setter_of(mode)), " but ", extents[dimension], " in ",
               described(operand), ". ", advice));
  }

  std::span<const Labels> subscripts_;
  std::span<const OperandShape> operands_;
  Contraction contraction_;
};

}  // namespace

std::string_view text_of(Mark mark) {
  constexpr std::array<std::string_view, 4> kTexts{"", "[segments]", "[one_hot]", "[rows]"};
  return kTexts.at(static_cast<std::size_t>(mark));
}

std::string with_marks(std::string_view spec, std::span<const Mark> marks) {
  std::string marked;
  for (const Factor& factor : split(spec).factors) {
    const std::size_t end = spec.find_first_of(",+");
    for (int array = factor.first; array < std::min<int>(factor.first + factor.arrays, marks.size()); ++array) {
      if (marks[array] == Mark::kNone || marks[array] == factor.mark) continue;
      if (factor.is_stack() || factor.selects())
        throw ValueError(concat("operand ", array, " is a segments or a one_hot, so its modes take no brackets."));
      marked += text_of(marks[array]);
    }
    marked += spec.substr(0, end == std::string_view::npos ? end : end + 1);
    spec.remove_prefix(std::min(end, spec.size() - 1) + 1);
  }
  return marked;
}

std::string with_path(std::string_view spec, const Path& path) {
  std::string text(spec);
  for (const std::vector<int>& step : path) text += concat("{", join(step, " "), "}");
  return text;
}

std::string spec_of(const std::vector<std::vector<std::int64_t>>& operands, const std::vector<std::int64_t>& output) {
  std::map<std::int64_t, std::size_t> numbers;
  for (const std::vector<std::int64_t>& labels : operands) {
    for (const std::int64_t label : labels) numbers[label] = 0;
  }
  if (numbers.size() > limits::kNetworkModes) fail_on_modes();
  std::size_t next = 0;
  for (auto& [label, number] : numbers) number = next++;
  const auto letters_of = [&](const std::vector<std::int64_t>& labels) {
    std::string letters;
    for (const std::int64_t label : labels) {
      if (!numbers.contains(label)) throw ValueError(concat("the output's label ", label, " is in no operand."));
      letters += numbered_letter(numbers[label]);
    }
    return letters;
  };
  return concat(join(operands | std::views::transform(letters_of), ","), "->", letters_of(output));
}

Spec::Spec(std::string_view text, std::span<const OperandShape> arrays) {
  Subscripts subscripts = split(text);
  const Factor& last = subscripts.factors.back();
  if (const std::size_t named = last.first + last.arrays; named != arrays.size())
    throw ValueError(concat("the spec names ", counted(named, "operand"), ", but the call has ", arrays.size(), "."));
  check_stacks(subscripts);
  check_output(subscripts);
  check_path(subscripts);
  numbered_ = Numbering(subscripts, FactorShapes(subscripts.factors, arrays).all()).number_modes();
  subscripts_ = std::move(subscripts.operands);
}

Contraction Spec::with_extents(std::span<const OperandShape> arrays) const {
  if (!numbered_.has_stacks()) return Binder(numbered_, subscripts_, arrays).bind();
  Contraction bound = Binder(numbered_, subscripts_, FactorShapes(numbered_.factors, arrays).all()).bind();
  bound.dimensions.clear();
  for (std::size_t i = 0; i < bound.factors.size(); ++i) {
    const std::vector<int>& modes = numbered_.dimensions[i];
    const Factor& factor = bound.factors[i];
    bound.dimensions.insert(bound.dimensions.end(), factor.arrays,
                            std::vector(modes.begin() + (factor.is_stack() ? 1 : 0), modes.end()));
  }
  return bound;
}

}  // namespace einfuse
