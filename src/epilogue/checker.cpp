// Turns syntax into an Expression: resolves names, and gives each term its type and modes.
#include <algorithm>
#include <limits>
#include <map>
#include <utility>

#include "core/limits.hpp"
#include "core/quoting.hpp"
#include "core/stack.hpp"
#include "core/text.hpp"
#include "core/types.hpp"
#include "einfuse/error.hpp"
#include "epilogue/expression.hpp"
#include "epilogue/parser.hpp"
#include "epilogue/subscripts.hpp"
#include "epilogue/typing.hpp"

namespace einfuse::epilogue {
namespace {

using Form = Term::Form;
using Kind = Syntax::Kind;

constexpr double kDefaultEps = 1e-5;

std::optional<DType> cast_named(std::string_view name) {
  const std::optional<DType> type = type_named(name);
  return type == DType::kBool ? std::nullopt : type;
}

class Checker {
 public:
  Checker(const Source& source, const Scope& scope)
      : source_(source),
        scope_(scope),
        modes_(source, scope, expression_),
        real_(promote(real_part_of(scope.accumulator_type), DType::kF32)),
        used_(scope.inputs.size()) {
    expression_.output_rank = static_cast<int>(scope.extents.size());
  }

  Expression check(const Script& script) {
    for (const auto* statements : {&script.assignments, &script.results}) {
      for (const Syntax& statement : *statements) modes_.note_counts(statement);
    }
    for (const Syntax& assignment : script.assignments) {
      if (assignment.text == "inf" || assignment.text == "return") {
        source_.fail(assignment.text, concat(in_quotes(assignment.text), " cannot name a value."));
      }
      const int term = value(assignment.children[0]);
      names_[assignment.text] = term;
    }
    warn_of_unused_values(script);
    for (const Syntax& result : script.results) {
      if (expression_.results.size() == limits::kResults) {
        source_.fail(result.text, concat("there are more than ", limits::kResults, " results, which is the limit."));
      }
      expression_.results.push_back(value(result));
    }
    for (std::size_t input = 0; input < used_.size(); ++input) {
      if (used_[input] || source_.internal) continue;
      throw ValueError(concat("the epilogue does not use the input ", in_quotes(scope_.inputs[input].name),
                              ". Use it or leave it out."));
    }
    return std::move(expression_);
  }

 private:
  [[nodiscard]] const Term& term_at(int term) const { return expression_.terms[term]; }

  void warn_of_unused_values(const Script& script) {
    if (source_.internal) return;
    for (const Syntax* assignment : unused_assignments(script)) {
      expression_.warnings.push_back(
          concat("epilogue, line ", source_.line_of(assignment->text), ": the value ", in_quotes(assignment->text),
                 " reaches no result, so it is left out. A line end outside brackets ends a statement."));
    }
  }

  int add(std::string_view place, Term term) {
    for (const int argument : term.arguments) {
      term.dropped |= term_at(argument).dropped;
      term.has_ranks |= term_at(argument).has_ranks && is_integer(term.type);
      term.depth = std::max(term.depth, term_at(argument).depth + 1);
    }
    term.dropped &= ~term.modes;
    for (const int mode : list_of(term.modes & expression_.ranked_modes()))
      term.dropped &= ~mode_bit(expression_.origin_of(mode));
    if (!source_.internal) modes_.check_alike(place, term.modes);
    if (term.selects()) selected_ |= term.over;
    if ((selected_ & sliced_) != 0) source_.fail(place, "topk cannot run along a mode that the epilogue also slices.");
    if (term.depth > limits::kEpilogueDepth) source_.fail_on_depth(place);
    if (expression_.terms.size() == limits::kEpilogueTerms) {
      source_.fail(place, concat("there are more than ", limits::kEpilogueTerms, " operations, which is the limit."));
    }
    expression_.terms.push_back(std::move(term));
    return static_cast<int>(expression_.terms.size()) - 1;
  }

  int value(const Syntax& syntax) {
    switch (syntax.kind) {
      case Kind::kNumber:
        return literal(syntax.text, syntax.number);
      case Kind::kName:
        return named(syntax.text);
      case Kind::kOperator:
      case Kind::kCall:
        return call(syntax);
      case Kind::kSubscript:
        return subscript(syntax);
      case Kind::kKeyword:
        source_.fail(syntax.text, concat("unexpected keyword ", in_quotes(syntax.text), "."));
      case Kind::kEllipsis:
        source_.fail(syntax.text, "\"...\" stands for modes, not for a value.");
      default:
        source_.fail(syntax.text, "a list of values can only be the epilogue's results.");
    }
  }

  /// The type in which an array's elements are computed with. Inputs do not widen the epilogue.
  [[nodiscard]] DType type_of_element(DType type) const {
    if (is_complex(type)) return complex_of(real_);
    return is_floating(type) ? real_ : computing_type_of(type);
  }

  [[nodiscard]] DType type_of_number(const HostScalar& number) const {
    constexpr std::array kTypeOfKind{DType::kBool, DType::kI64, DType::kF64, DType::kC128};
    return type_of_element(kTypeOfKind.at(static_cast<std::size_t>(number.kind)));
  }

  int literal(std::string_view place, const HostScalar& number) {
    const bool is_small = number.kind == HostScalar::Kind::kInteger && std::in_range<std::int32_t>(number.integer);
    return add(place, {.type = is_small ? DType::kI32 : type_of_number(number), .literal = number});
  }

  /// A position in the scope's inputs, or -1.
  [[nodiscard]] int input_named(std::string_view name) const {
    const auto found = std::ranges::find(scope_.inputs, name, &Input::name);
    return found == scope_.inputs.end() || names_.contains(name) ? -1 : static_cast<int>(found - scope_.inputs.begin());
  }

  int named(std::string_view name) {
    if (const auto found = names_.find(name); found != names_.end()) return found->second;
    if (name == "inf") return literal(name, std::numeric_limits<double>::infinity());
    if (name == "acc") {
      return names_[name] =
                 add(name, {.form = Form::kAccumulator, .type = scope_.accumulator_type, .modes = scope_.all_modes()});
    }
    const int input = input_named(name);
    if (input < 0) fail_on_name(name);
    const ConstView* array = scope_.inputs[input].value.array();
    if (array != nullptr && !array->extents.empty()) {
      source_.fail(
          name, concat(name, " (", shape_text(array->extents), ") is an array: name its dimensions by output modes (",
                       join(scope_.mode_names, ", "), ") in brackets, or write ", name, "[...]."));
    }
    return read_input(name, input, {});
  }

  [[noreturn]] void fail_on_name(std::string_view name) const {
    std::vector<std::string_view> known{"acc"};
    for (const Input& input : scope_.inputs) known.emplace_back(input.name);
    for (const auto& [other, term] : names_) known.push_back(other);
    std::string advice = suggestion(name, known);
    if (std::ranges::count(scope_.mode_names, name) != 0)
      advice = concat(" The coordinate along the mode is index(", name, ").");
    if (find_function(name, 1) != nullptr) advice = concat(" To apply the function, write ", name, "(acc).");
    source_.fail(name,
                 concat("unknown name ", in_quotes(name), ".", advice.empty() ? " Pass it as an input." : advice));
  }

  int read_input(std::string_view name, int input, std::span<const Syntax> items) {
    used_[input] = true;
    const Value& given = scope_.inputs[input].value;
    Term term{.form = Form::kInput, .input = input};
    std::span<const std::int64_t> extents;
    if (given.array() != nullptr) extents = given.array()->extents;
    term.type = given.array() != nullptr ? type_of_element(given.array()->type) : type_of_number(*given.scalar());
    term.dimensions = modes_.dimensions(name, extents, items);
    for (const int mode : term.dimensions)
      term.modes |= mode < 0 ? scope_.fixed[fixed_mode(mode)].domain : mode_bit(mode);
    return add(name, std::move(term));
  }

  int subscript(const Syntax& syntax) {
    const Syntax& base = syntax.children[0];
    const std::span items = std::span(syntax.children).subspan(1);
    const int input = base.kind == Kind::kName ? input_named(base.text) : -1;
    int term = input >= 0 ? read_input(base.text, input, items) : value(base);
    ModeSet cut = 0;
    for (const Syntax& item : items) {
      if (item.kind != Kind::kKeyword) {
        if (input >= 0) continue;
        source_.fail(item.text, "only an input's dimensions are named; any other value takes positions, as in [g=0].");
      }
      if (contains(cut, modes_.mode(item))) source_.fail(item.text, concat("mode ", item.text, " is named twice."));
      cut |= mode_bit(modes_.mode(item));
      term = slice(term, item);
    }
    return term;
  }

  int slice(int whole, const Syntax& item) {
    const int mode = modes_.mode(item, term_at(whole).modes);
    const int position = modes_.position(item, mode);
    expression_.positioned.emplace_back(mode, modes_.extent_of(mode));
    if (!contains(term_at(whole).modes, mode)) return whole;
    if (!contains(sliced_, mode)) sliced_positions_ *= modes_.extent_of(mode);
    sliced_ |= mode_bit(mode);
    if (sliced_positions_ > limits::kSlicedPositions) {
      source_.fail(item.text, concat("the sliced modes have ", sliced_positions_, " positions in all; the limit is ",
                                     limits::kSlicedPositions, ". Slice the operand before the call instead."));
    }
    return add(item.text, {.form = Form::kSlice,
                           .type = term_at(whole).type,
                           .arguments = {whole},
                           .modes = term_at(whole).modes & ~mode_bit(mode),
                           .over = mode_bit(mode),
                           .position = position});
  }

  void expect_arguments(const Syntax& syntax, std::size_t count) const {
    if (syntax.children.size() == count) return;
    const bool is_extremum = syntax.text == "minimum" || syntax.text == "maximum";
    source_.fail(syntax.text, concat(syntax.text, " takes ", counted(count, "argument"), ", not ",
                                     syntax.children.size(), is_extremum ? ". The reductions are min and max." : "."));
  }

  int call(const Syntax& syntax) {
    const std::string_view name = syntax.text;
    if (name == "index" || name == "extent") return coordinate(syntax);
    if (const std::optional<DType> target = cast_named(name)) return cast(syntax, *target);
    if (name == "i4" || name == "u4") return cast(syntax, name == "i4" ? DType::kI8 : DType::kU8, true);
    const Function* function = find_function(name, syntax.children.size());
    if (function == nullptr || (name.starts_with('_') && !source_.internal)) fail_on_function(name);
    if (function->modes == Modes::kRank) return selection(syntax, *function);
    if (function->modes != Modes::kNone) return call_over_modes(syntax);
    expect_arguments(syntax, function->arity);
    Term term{.form = Form::kFunction, .function = function};
    for (const Syntax& argument : syntax.children) term.arguments.push_back(value(argument));
    if (function->op == Op::kNegate && term_at(term.arguments[0]).form == Form::kLiteral) {
      return negated(name, term_at(term.arguments[0]).literal);
    }
    term = typed(name, std::move(term));
    if (function->typing == Typing::kSeeded) check_draw(syntax, term);
    return add(name, std::move(term));
  }

  /// Also gives the term the modes whose coordinates choose its random numbers.
  void check_draw(const Syntax& syntax, Term& term) const {
    const std::string_view name = syntax.text;
    const Term& seed = term_at(term.arguments.back());
    if (!is_integer(seed.type))
      source_.fail_on_type(name, concat("the seed of ", name, " must be an integer, not ", seed.type, "."));
    if (seed.modes != 0) source_.fail(name, concat("the seed of ", name, " must be a scalar, with no modes."));
    term.over = term.modes = term.is(Formula::kUniform) ? scope_.all_modes() : term.modes;
    if (term.is(Formula::kUniform)) return;
    const Term& probability = term_at(term.arguments[1]);
    if (probability.modes != 0) source_.fail(name, "the probability of dropout must be a scalar, with no modes.");
    if (const double given = probability.literal.real; given < 0 || given > 1)
      source_.fail(name, concat("the probability of dropout is ", given, "; it must be from 0 to 1."));
  }

  int selection(const Syntax& syntax, const Function& function) {
    const std::string_view name = syntax.text;
    const std::vector<Syntax>& items = syntax.children;
    if (items.size() != 3 || items[2].kind != Kind::kKeyword || items[2].text != "k")
      source_.fail(name, concat(name, " takes a value, one mode and k, as in ", name, "(acc, n, k=8)."));
    Term term = typed(name, {.form = Form::kFunction, .arguments = {value(items[0])}, .function = &function});
    if (items[1].kind == Kind::kKeyword)
      source_.fail(items[1].text, concat("unexpected keyword ", in_quotes(items[1].text), "."));
    const int mode = modes_.mode(items[1], term.modes);
    term.position = modes_.count(items[2], mode);
    term.over = mode_bit(mode);
    term.modes = (term.modes & ~term.over) | mode_bit(modes_.ranked(name, mode, term.position));
    term.has_ranks = function.typing == Typing::kPosition;
    return add(name, std::move(term));
  }

  [[noreturn]] void fail_on_function(std::string_view name) const {
    std::vector<std::string_view> known{"index", "extent"};
    for (const Function& function : functions()) {
      if (!function.name.starts_with('_')) known.push_back(function.name);
    }
    const std::string advice =
        input_named(name) >= 0 ? " An input's modes stand in square brackets." : suggestion(name, known);
    source_.fail(name, concat("unknown function ", in_quotes(name), ".", advice));
  }

  int negated(std::string_view place, HostScalar number) {
    number.integer = -number.integer;
    number.real = number.kind == HostScalar::Kind::kInteger ? static_cast<double>(number.integer) : -number.real;
    number.imag = -number.imag;
    return literal(place, number);
  }

  int coordinate(const Syntax& syntax) {
    const ModeSet over = modes_.mode_set(syntax.children);
    if (syntax.text == "extent" && !syntax.children.empty()) {
      return add(syntax.text, {.form = Form::kExtent, .type = DType::kI64, .over = over});
    }
    expect_arguments(syntax, 1);
    const ModeSet mode = mode_bit(modes_.mode(syntax.children[0]));
    return add(syntax.text, {.form = Form::kIndex, .type = DType::kI64, .modes = mode, .over = mode});
  }

  int cast(const Syntax& syntax, DType target, bool to_four_bits = false) {
    expect_arguments(syntax, 1);
    const int argument = value(syntax.children[0]);
    if (is_complex(term_at(argument).type) && !is_complex(target)) {
      source_.fail_on_type(syntax.text,
                           concat("a complex value cannot be cast to ", to_four_bits ? syntax.text : name_of(target),
                                  ". Take real(), imag() or abs()."));
    }
    return add(syntax.text, {.form = Form::kCast,
                             .type = wider(computing_type_of(target), type_of_element(target)),
                             .arguments = {argument},
                             .modes = term_at(argument).modes,
                             .to_four_bits = to_four_bits,
                             .argument_type = target});
  }

  [[nodiscard]] bool looks_like_value(const Syntax& item) const {
    if (item.kind != Kind::kName) return item.kind != Kind::kEllipsis && item.kind != Kind::kKeyword;
    return std::ranges::count(scope_.mode_names, item.text) == 0 &&
           (item.text == "acc" || names_.contains(item.text) || input_named(item.text) >= 0);
  }

  int call_over_modes(const Syntax& syntax) {
    const std::string_view name = syntax.text;
    if (syntax.children.empty())
      source_.fail(name, concat(name, " takes a value and modes, as in ", name, "(acc, n)."));
    const bool has_keyword = syntax.children.size() > 1 && syntax.children.back().kind == Kind::kKeyword;
    const Function* function = find_function(name, has_keyword ? 2 : 1);
    const std::span items = std::span(syntax.children).first(syntax.children.size() - (has_keyword ? 1 : 0)).subspan(1);

    if ((name == "max" || name == "min") && items.size() == 1 && looks_like_value(items[0])) {
      source_.fail(name, concat(name, " reduces over modes, as in ", name, "(acc, n). To compare two values, write ",
                                name, "imum(x, y)."));
    }

    Term term{.form = Form::kFunction, .arguments = {value(syntax.children[0])}, .function = function};
    const bool drops = function->modes == Modes::kDrop;
    const ModeSet present = term_at(term.arguments[0]).modes;
    term.over = items.empty() && drops ? present : modes_.mode_set(items, present);
    if (term.over == 0 && !drops && !source_.internal)
      source_.fail(name, concat(name, " needs at least one mode, as in ", name, "(acc, n)."));
    if (function->typing == Typing::kPosition && !is_one_mode(term.over))
      source_.fail(name, concat(name, " takes exactly one mode, as in ", name, "(acc, n)."));
    if (has_keyword) {
      term.arguments.push_back(keyword_value(name, *function, syntax.children.back()));
    } else if (!function->keyword.empty()) {
      term.arguments.push_back(literal(name, kDefaultEps));
    }
    term = typed(name, std::move(term));
    term.modes = drops ? term.modes & ~term.over : term.modes | term.over;
    term.dropped = term.over;
    return add(name, std::move(term));
  }

  int keyword_value(std::string_view name, const Function& function, const Syntax& item) {
    if (item.text != function.keyword) {
      const std::string advice = function.keyword.empty() ? concat(" Modes follow the value, as in ", name, "(acc, n).")
                                                          : concat(" Its keyword is ", function.keyword, ".");
      source_.fail(item.text, concat(name, " has no keyword ", in_quotes(item.text), ".", advice));
    }
    const int term = value(item.children[0]);
    if (term_at(term).modes != 0) source_.fail(item.text, concat(item.text, " must be a scalar, with no modes."));
    return term;
  }

  [[nodiscard]] Term typed(std::string_view name, Term term) const {
    return with_types(std::move(term), expression_.terms, real_, source_, name);
  }

  const Source& source_;
  const Scope& scope_;
  Expression expression_;
  ModeReader modes_;
  DType real_;  ///< The type of floating values, short of a cast to f64.
  std::vector<bool> used_;
  std::map<std::string_view, int> names_;
  ModeSet sliced_ = 0;
  ModeSet selected_ = 0;  ///< The modes along which a topk runs.
  std::int64_t sliced_positions_ = 1;
};

}  // namespace

Expression read_expression(const Source& source, const Scope& scope) {
  return with_ample_stack([&] { return Checker(source, scope).check(parse(source)); });
}

}  // namespace einfuse::epilogue
