#include "problem/spec.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <list>

#include "core/limits.hpp"
#include "core/quoting.hpp"
#include "core/text.hpp"
#include "einfuse/error.hpp"

namespace einfuse {
namespace {

/// In a list of subscripts, one of these stands for the three dots.
constexpr char kEllipsis = '.';

struct Subscripts {
  std::vector<std::string> operands;
  std::string output;
  std::vector<Factor> factors;  ///< A stack's mode is not yet numbered, and is 0.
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

bool has(std::string_view subscripts, char label) { return subscripts.find(label) != std::string_view::npos; }
bool is_letter(char label) { return (label >= 'a' && label <= 'z') || (label >= 'A' && label <= 'Z'); }

std::string written(std::string subscripts) {
  if (has(subscripts, kEllipsis)) subscripts.insert(subscripts.find(kEllipsis), "..");
  return in_quotes(subscripts);
}

/// NumPy's rule: the ellipsis, then the letters that occur once, in the order of their codes.
std::string implicit_output(const std::vector<std::string>& operands) {
  std::string all = join(operands, "");
  std::ranges::sort(all);
  std::string output(1, kEllipsis);
  for (const char label : all) {
    if (label != kEllipsis && std::ranges::count(all, label) == 1) output += label;
  }
  return has(all, kEllipsis) ? output : output.substr(1);
}

/// The count in "[2]" at the start of the text, or 0 if there is none within the limit.
int stack_count(std::string_view text) {
  const std::string_view digits = text.substr(1, text.find(']') - 1);
  unsigned count = 0;
  const char* end = std::from_chars(digits.begin(), digits.end(), count).ptr;
  return has(text, ']') && end == digits.end() && count <= limits::kOperands ? static_cast<int>(count) : 0;
}

Mark mark_at(std::string_view text) {
  for (const Mark mark : {Mark::kSegments, Mark::kOneHot, Mark::kRows}) {
    if (text.starts_with(text_of(mark))) return mark;
  }
  return Mark::kNone;
}

Subscripts split(std::string_view spec) {
  if (spec.size() > limits::kSpecCharacters) {
    throw ValueError(concat("the spec has ", spec.size(), " characters; the limit is ", limits::kSpecCharacters, "."));
  }
  std::vector<std::string> lists(1);
  std::vector<Factor> factors(1);
  bool has_output = false;
  for (std::size_t at = 0; at < spec.size(); ++at) {
    const std::string_view rest = spec.substr(at);
    const auto fail = [&](std::string_view rule) {
      throw ValueError(concat("character ", at + 1, " of the spec is ", in_quotes(rest.substr(0, 1)), ": ", rule));
    };
    if (is_letter(rest[0])) {
      lists.back() += rest[0];
    } else if (rest.starts_with("...")) {
      if (has(lists.back(), kEllipsis)) fail("an operand or the output may have only one ellipsis.");
      lists.back() += kEllipsis;
      at += 2;
    } else if (rest[0] == '[') {
      Factor& factor = factors.back();
      const bool is_first = !has_output && lists.back().empty() && !factor.is_stack() && !factor.selects();
      if (!is_first || (stack_count(rest) == 0 && mark_at(rest) == Mark::kNone))
        fail(concat("a stack of 1 to ", limits::kOperands, R"( arrays is counted before its modes, as in "[2]gnk".)"));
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
  if (has_output) return {{lists.begin(), lists.end() - 1}, lists.back(), factors};
  if (factors.back().summand > 0) throw ValueError(R"(a sum of products needs its output, after "->".)");
  return {lists, implicit_output(lists), factors};
}

void check_stacks(const Subscripts& subscripts) {
  for (std::size_t i = 0; i < subscripts.factors.size(); ++i) {
    const std::string& labels = subscripts.operands[i];
    if (!subscripts.factors[i].is_stack()) continue;
    if (labels.empty() || labels[0] == kEllipsis || std::ranges::count(labels, labels[0]) > 1) {
      throw ValueError(concat("the modes of a stack are ", written(labels),
                              ". They must start with a letter for the stack, which they have only once."));
    }
  }
}

void check_output(const Subscripts& subscripts) {
  std::vector<std::string> summands(subscripts.factors.back().summand + 1);
  for (std::size_t i = 0; i < subscripts.factors.size(); ++i)
    summands[subscripts.factors[i].summand] += subscripts.operands[i];
  for (const char label : subscripts.output) {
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
std::size_t ellipsis_rank(const std::string& subscripts, const OperandShape& operand) {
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
    if (static_cast<std::size_t>(contraction_.output_rank) > limits::kDimensions) {
      throw ValueError(
          concat("the output has ", contraction_.output_rank, " modes; the limit is ", limits::kDimensions, "."));
    }
    if (has(subscripts_.output, kEllipsis)) {
      contraction_.ellipsis = (mode_bit(static_cast<int>(ellipsis_rank_)) - 1) << subscripts_.output.find(kEllipsis);
    }
    contraction_.factors = subscripts_.factors;
    for (std::size_t operand = 0; operand < operands_.size(); ++operand) {
      Factor& factor = contraction_.factors[operand];
      if (operand > 0 && factor.summand != contraction_.factors[operand - 1].summand)
        summed_from_ = contraction_.rank();
      const std::string& labels = subscripts_.operands[operand];
      contraction_.dimensions.push_back(modes_of(labels, ellipsis_rank(labels, operands_[operand])));
      if (factor.is_stack()) factor.stack_mode = contraction_.dimensions.back().front();
    }
    return std::move(contraction_);
  }

 private:
  int mode_named(const std::string& name) {
    std::vector<std::string>& names = contraction_.mode_names;
    auto found = std::ranges::find(names, name);
    if (found - names.begin() >= contraction_.output_rank)
      found = std::find(names.begin() + summed_from_, names.end(), name);
    const auto mode = static_cast<std::size_t>(found - names.begin());
    if (mode == limits::kModes)
      throw ValueError(concat("the spec has more than ", limits::kModes, " modes, which is the limit."));
    if (mode == names.size()) {
      names.push_back(name);
      contraction_.extents.push_back(1);
    }
    return static_cast<int>(mode);
  }

  /// An ellipsis that stands for fewer dimensions than another matches it from the right.
  std::vector<int> modes_of(const std::string& labels, std::size_t own_ellipsis_rank) {
    std::vector<int> modes;
    for (const char label : labels) {
      if (label != kEllipsis) {
        modes.push_back(mode_named(std::string(1, label)));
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
  int summed_from_ = 0;  ///< The modes before it are the output's, or those of earlier summands.
  Contraction contraction_;
};

/// Gives the modes their extents.
class Binder {
 public:
  Binder(Contraction numbered, std::span<const std::string> subscripts, std::span<const OperandShape> operands)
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
      if (contraction_.extents[mode] == 1) {
        contraction_.extents[mode] = extents[dimension];
        setters_[mode] = operand;
      }
      if (contraction_.extents[mode] != extents[dimension]) fail_on_extent(operand, dimension, setters_[mode]);
    }
  }

  [[nodiscard]] std::string described(std::size_t operand) const {
    return concat(operands_[operand].name, " (", shape_text(operands_[operand].extents), ")");
  }

  [[noreturn]] void fail_on_extent(std::size_t operand, std::size_t dimension, std::size_t setter) const {
    const int mode = contraction_.dimensions[operand][dimension];
    const std::string& name = contraction_.mode_names[mode];
    const std::span<const std::int64_t> extents = operands_[operand].extents;
    std::string advice = "They must be equal, or 1 to broadcast.";
    std::string swapped = subscripts_[operand];
    const std::size_t rank = extents.size();
    if (rank >= 2 && dimension >= rank - 2 && swapped.size() >= 2 &&
        !has(swapped.substr(swapped.size() - 2), kEllipsis) &&
        extents[2 * rank - 3 - dimension] == contraction_.extents[mode]) {
      std::swap(swapped[swapped.size() - 2], swapped.back());
      advice = concat("Is ", operands_[operand].name, " transposed (", written(swapped), ")?");
    }
    throw ValueError(
        concat(is_letter(name[0]) ? concat("mode ", name) : concat("dimension ", name.substr(1), " of \"...\""), " is ",
               contraction_.extents[mode], " in ", described(setter), " but ", extents[dimension], " in ",
               described(operand), ". ", advice));
  }

  std::span<const std::string> subscripts_;
  std::span<const OperandShape> operands_;
  std::array<std::uint8_t, limits::kModes> setters_{};  ///< The operand that gave each mode its extent.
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

Spec::Spec(std::string_view text, std::span<const OperandShape> arrays) {
  Subscripts subscripts = split(text);
  const Factor& last = subscripts.factors.back();
  if (const std::size_t named = last.first + last.arrays; named != arrays.size())
    throw ValueError(concat("the spec names ", counted(named, "operand"), ", but the call has ", arrays.size(), "."));
  check_stacks(subscripts);
  check_output(subscripts);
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
