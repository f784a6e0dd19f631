// Reverse-mode differentiation that writes one statement for each term and one for each gradient, then drops those
// that no result reads.
#include "epilogue/gradient.hpp"

#include <algorithm>
#include <bit>
#include <map>

#include "core/quoting.hpp"
#include "core/text.hpp"
#include "core/types.hpp"
#include "einfuse/error.hpp"
#include "epilogue/lexer.hpp"

namespace einfuse::epilogue {
namespace {

using Form = Term::Form;

constexpr int kZero = -1;

std::string literal_text(const HostScalar& number) {
  if (number.kind == HostScalar::Kind::kInteger) return concat(number.integer);
  if (number.kind == HostScalar::Kind::kComplex) return concat(number.imag, 'j');
  const std::string digits = concat(number.real);
  return digits.find_first_of(".ef") == std::string::npos ? digits + ".0" : digits;
}

class Differentiator {
 public:
  Differentiator(const Expression& expression, const Scope& scope, const GradientRequest& request)
      : terms_(expression.terms),
        results_(expression.results),
        scope_(scope),
        request_(request),
        follows_product_(!request.product_modes.empty()),
        mode_names_(follows_product_ ? request.product_modes : scope.mode_names),
        gradients_(terms_.size(), kZero) {
    while (std::ranges::any_of(scope.inputs, [&](const Input& input) { return input.name.starts_with(prefix_); })) {
      prefix_ += '_';
    }
    // A term's statement has the term's number.
    for (const Term& term : terms_) state(forward_text(term), term, kZero, kZero);
  }

  Gradient differentiate(const std::vector<DType>& stored_types) {
    std::vector<int> wanted;
    for (const std::string& name : request_.inputs) wanted.push_back(floating_input(name));
    const std::vector<int> upstream = seed(request_.upstream);
    propagate(active_terms(request_.accumulator, wanted));

    Gradient gradient{.accumulator_name = accumulator_name()};
    const auto accumulator = std::ranges::find(terms_, Form::kAccumulator, &Term::form) - terms_.begin();
    if (request_.accumulator && accumulator < std::ssize(terms_) && gradients_[accumulator] != kZero) {
      const auto source = std::ranges::find(upstream, gradients_[accumulator]) - upstream.begin();
      if (request_.may_pass_upstream && source < std::ssize(upstream) &&
          is_like_accumulator(terms_[results_[source]], stored_types[source])) {
        gradient.accumulator_gradient_is_upstream = static_cast<int>(source);
      } else {
        gradient.has_accumulator_gradient = true;
        returned_.push_back(over_modes("broadcast", gradients_[accumulator], scope_.all_modes()));
      }
    }
    for (const int input : wanted) return_gradients_of(input, gradient);
    write_text(upstream, gradient);
    return gradient;
  }

 private:
  struct Statement {
    std::string text;
    std::vector<int> reads{};
  };

  [[nodiscard]] std::string name_of_statement(int statement) const { return concat(prefix_, 'v', statement); }
  [[nodiscard]] std::string upstream_name(std::size_t result) const { return concat(prefix_, 'g', result); }
  [[nodiscard]] std::string accumulator_name() const { return follows_product_ ? prefix_ + "acc" : "acc"; }

  [[nodiscard]] bool is_like_accumulator(const Term& term, DType stored_type) const {
    const bool complex = is_complex(scope_.accumulator_type);
    return term.modes == scope_.all_modes() && is_complex(term.type) == complex && is_complex(stored_type) == complex;
  }

  [[nodiscard]] std::string names_of(const std::vector<int>& modes) const {
    std::vector<std::string_view> names;
    names.reserve(modes.size());
    for (const int mode : modes) names.emplace_back(mode_names_[mode]);
    return join(names, ", ");
  }

  /// Adds a statement from a pattern of the operator table.
  int state(std::string_view pattern, const Term& term, int value, int gradient) {
    if (pattern == "$g") return gradient;
    Statement statement;
    for (std::size_t at = 0; at < pattern.size(); ++at) {
      if (pattern[at] != '$') {
        statement.text += pattern[at];
      } else if (const char key = pattern[++at]; key == 'm') {
        statement.text += names_of(list_of(term.over));
      } else {
        const int own = key == 'y' ? value : gradient;
        statement.reads.push_back(key == 'y' || key == 'g' ? own : term.arguments.at(key - '0'));
        statement.text += name_of_statement(statement.reads.back());
      }
    }
    statements_.push_back(std::move(statement));
    return static_cast<int>(statements_.size()) - 1;
  }

  int over_modes(std::string_view function, int statement, ModeSet modes) {
    return modes == 0 ? statement : state(concat(function, "($g, $m)"), {.over = modes}, kZero, statement);
  }

  int plus(int first, int second) {
    if (first == kZero || second == kZero) return std::max(first, second);
    return state("$0 + $1", {.arguments = {first, second}}, kZero, kZero);
  }

  [[nodiscard]] std::string forward_text(const Term& term) const {
    switch (term.form) {
      case Form::kAccumulator:
        return concat(accumulator_name(), follows_product_ ? "[...]" : "");
      case Form::kInput:
        return concat(scope_.inputs[term.input].name, '[', names_of(term.dimensions), ']');
      case Form::kLiteral:
        return literal_text(term.literal);
      case Form::kIndex:
        return "index($m)";
      case Form::kExtent:
        return term.over == 0 ? "1" : "extent($m)";
      case Form::kCast:
        return concat(term.argument_type, "($0)");
      case Form::kSlice:
        return concat("$0[$m=", term.position, ']');
      default:
        return call_text(term);
    }
  }

  static std::string call_text(const Term& term) {
    const Function& function = *term.function;
    if (function.modes != Modes::kNone) {
      if (term.over == 0) return is_floating(term.type) ? "$0 * 1.0" : "$0 * 1";
      return concat(function.name, "($0, $m", function.keyword.empty() ? "" : concat(", ", function.keyword, "=$1"),
                    ')');
    }
    if (!is_name(function.name) && function.arity == 2) return concat("$0 ", function.name, " $1");
    constexpr std::array<std::string_view, 3> kArguments{"$0", "$1", "$2"};
    return concat(function.name, '(', join(std::span(kArguments).first(function.arity), ", "), ')');
  }

  [[nodiscard]] std::string gradient_text(const Term& term, std::size_t argument) const {
    if (term.form == Form::kSlice) return concat("where(index($m) == ", term.position, ", $g, 0)");
    if (term.form == Form::kCast || (term.function->modes != Modes::kNone && term.over == 0)) return "$g";
    const Function& function = *term.function;
    const bool differs = is_complex(term.argument_type) && !function.complex_gradient.empty();
    return std::string(differs ? function.complex_gradient : function.gradients.at(argument));
  }

  [[nodiscard]] int floating_input(const std::string& name) const {
    const auto input = std::ranges::find(scope_.inputs, name, &Input::name);
    if (input == scope_.inputs.end() || input->value.array() == nullptr || !is_floating(input->value.array()->type)) {
      throw ValueError(concat(in_quotes(name), " has no gradient: it is not a floating array among the inputs."));
    }
    return static_cast<int>(input - scope_.inputs.begin());
  }

  /// Returns the statement that reads each result's upstream gradient.
  std::vector<int> seed(const std::vector<bool>& has_upstream) {
    std::vector<int> upstream(results_.size(), kZero);
    for (std::size_t i = 0; i < results_.size(); ++i) {
      if (!has_upstream[i]) continue;
      const Term& result = terms_[results_[i]];
      const std::string read =
          follows_product_ ? "acc" : concat(upstream_name(i), '[', names_of(list_of(result.modes)), ']');
      upstream[i] = state(is_complex(result.type) ? read : concat("real(", read, ')'), {}, kZero, kZero);
      gradients_[results_[i]] = plus(gradients_[results_[i]], upstream[i]);
    }
    return upstream;
  }

  /// The floating terms that depend on something whose gradient is wanted.
  [[nodiscard]] std::vector<bool> active_terms(bool accumulator, const std::vector<int>& inputs) const {
    std::vector<bool> active;
    for (const Term& term : terms_) {
      const bool is_wanted = term.form == Form::kInput ? std::ranges::count(inputs, term.input) != 0
                                                       : term.form == Form::kAccumulator && accumulator;
      const bool depends = std::ranges::any_of(term.arguments, [&](int argument) { return active[argument]; });
      active.push_back(is_floating(term.type) && (is_wanted || depends));
    }
    return active;
  }

  /// A gradient's statement may lack some of its term's modes, and is then constant along them. A sum counts those.
  void propagate(const std::vector<bool>& active) {
    for (std::size_t i = terms_.size(); i-- > 0;) {
      const Term& term = terms_[i];
      if (!active[i]) gradients_[i] = kZero;
      for (std::size_t place = 0; gradients_[i] != kZero && place < term.arguments.size(); ++place) {
        const int argument = term.arguments[place];
        const std::string pattern = gradient_text(term, place);
        if (!active[argument] || pattern.empty()) continue;
        int share = state(pattern, term, static_cast<int>(i), gradients_[i]);
        if (is_complex(term.type) && !is_complex(terms_[argument].type)) share = state("real($g)", {}, kZero, share);
        share = over_modes("sum", share, (term.modes | term.over) & ~terms_[argument].modes);
        gradients_[argument] = plus(gradients_[argument], share);
      }
    }
  }

  void return_gradients_of(int input, Gradient& gradient) {
    const std::string& name = scope_.inputs[input].name;
    const std::vector<std::int64_t>& extents = scope_.inputs[input].value.array()->extents;
    std::map<std::vector<int>, int> totals;  // By the modes of the dimensions that do not broadcast.
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      if (terms_[i].form != Form::kInput || terms_[i].input != input || gradients_[i] == kZero) continue;
      std::vector<int> modes;
      for (std::size_t dimension = 0; dimension < extents.size(); ++dimension) {
        if (extents[dimension] != 1) modes.push_back(terms_[i].dimensions[dimension]);
      }
      int& total = totals.try_emplace(modes, kZero).first->second;
      total = plus(total, over_modes("sum", gradients_[i], terms_[i].modes & ~set_of(modes)));
    }
    for (const auto& [modes, total] : totals) {
      const ModeSet kept = set_of(modes);
      returned_.push_back(over_modes("broadcast", total, kept));
      gradient.inputs.push_back({name, {}});
      for (const int mode : modes) gradient.inputs.back().axes.push_back(std::popcount(kept & (mode_bit(mode) - 1)));
    }
  }

  void write_text(const std::vector<int>& upstream, Gradient& gradient) const {
    std::vector<bool> needed(statements_.size());
    for (const int statement : returned_) needed[statement] = true;
    for (std::size_t i = needed.size(); i-- > 0;) {
      for (const int read : statements_[i].reads) needed[read] = needed[read] || needed[i];
    }
    std::vector<bool> reads_input(scope_.inputs.size());
    for (std::size_t i = 0; i < needed.size(); ++i) {
      if (!needed[i]) continue;
      gradient.epilogue += concat(name_of_statement(static_cast<int>(i)), " = ", statements_[i].text, '\n');
      if (i >= terms_.size()) continue;
      if (terms_[i].form == Form::kAccumulator) gradient.needs_accumulator = true;
      if (terms_[i].form == Form::kInput) reads_input[terms_[i].input] = true;
    }
    for (std::size_t i = 0; i < returned_.size(); ++i) {
      gradient.epilogue += concat(i == 0 ? "return " : ", ", name_of_statement(returned_[i]));
    }
    for (std::size_t i = 0; i < reads_input.size(); ++i) {
      if (reads_input[i]) gradient.forward_inputs.push_back(scope_.inputs[i].name);
    }
    for (std::size_t i = 0; i < upstream.size(); ++i) {
      const bool is_input = !follows_product_ && upstream[i] != kZero && needed[upstream[i]];
      gradient.upstream_names.push_back(is_input ? upstream_name(i) : "");
    }
  }

  const std::vector<Term>& terms_;
  const std::vector<int>& results_;
  const Scope& scope_;
  const GradientRequest& request_;
  bool follows_product_;
  const std::vector<std::string>& mode_names_;
  std::string prefix_ = "_";  ///< No input's name starts with it.
  std::vector<Statement> statements_;
  std::vector<int> gradients_;  ///< Each term's statement, or kZero.
  std::vector<int> returned_;
};

}  // namespace

Gradient differentiate(const Expression& expression, const Scope& scope, const GradientRequest& request,
                       const std::vector<DType>& stored_types) {
  return Differentiator(expression, scope, request).differentiate(stored_types);
}

}  // namespace einfuse::epilogue
