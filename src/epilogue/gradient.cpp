// Reverse-mode differentiation that writes one statement for each term and one for each gradient, then drops those
// that no result reads.
#include "epilogue/gradient.hpp"

#include <algorithm>
#include <map>

#include "core/quoting.hpp"
#include "core/text.hpp"
#include "core/types.hpp"
#include "einfuse/error.hpp"
#include "epilogue/statements.hpp"

namespace einfuse::epilogue {
namespace {

using Form = Term::Form;

constexpr int kZero = Statements::kNone;

class Differentiator {
 public:
  Differentiator(const Expression& expression, const Scope& scope, const GradientRequest& request)
      : expression_(expression),
        terms_(expression.terms),
        results_(expression.results),
        scope_(scope),
        request_(request),
        follows_product_(!request.product_modes.empty()),
        statements_(scope, follows_product_ ? request.product_modes : expression.mode_names_in(scope)),
        gradients_(terms_.size(), kZero) {
    // A term's statement has the term's number.
    for (const Term& term : terms_) {
      const bool is_input = follows_product_ && term.form == Form::kAccumulator;
      statements_.add(is_input ? accumulator_name() + "[...]" : statements_.pattern_of(term), term);
    }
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
  [[nodiscard]] std::string upstream_name(std::size_t result) const {
    return concat(statements_.prefix(), 'g', result);
  }
  [[nodiscard]] std::string accumulator_name() const { return follows_product_ ? statements_.prefix() + "acc" : "acc"; }

  [[nodiscard]] bool is_like_accumulator(const Term& term, DType stored_type) const {
    const bool complex = is_complex(scope_.accumulator_type);
    return term.modes == scope_.all_modes() && is_complex(term.type) == complex && is_complex(stored_type) == complex;
  }

  int over_modes(std::string_view function, int statement, ModeSet modes) {
    return modes == 0 ? statement : statements_.add(concat(function, "($g, $m)"), {.over = modes}, kZero, statement);
  }

  int plus(int first, int second) {
    if (first == kZero || second == kZero) return std::max(first, second);
    return statements_.add("$0 + $1", {.arguments = {first, second}});
  }

  [[nodiscard]] std::string gradient_text(const Term& term, std::size_t argument) const {
    if (term.form == Form::kSlice) return "where(index($m) == $k, $g, 0)";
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
          follows_product_
              ? "acc"
              : concat(upstream_name(i), '[', statements_.names_of(expression_.dimensions_of(result.modes)), ']');
      upstream[i] = statements_.add(is_complex(result.type) ? read : concat("real(", read, ')'));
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
        int share = statements_.add(pattern, term, static_cast<int>(i), gradients_[i]);
        if (is_complex(term.type) && !is_complex(terms_[argument].type))
          share = statements_.add("real($g)", {}, kZero, share);
        share = over_modes("sum", share, (term.modes | term.over) & ~terms_[argument].modes);
        gradients_[argument] = plus(gradients_[argument], share);
      }
    }
  }

  void return_gradients_of(int input, Gradient& gradient) {
    const std::string& name = scope_.inputs[input].name;
    const std::vector<std::int64_t>& extents = scope_.inputs[input].value.array()->extents;
    std::map<std::vector<int>, int> totals;  // By the modes of the dimensions that do not broadcast.
    const auto kept_by = [&](const std::vector<int>& modes) {
      ModeSet kept = 0;
      for (const int mode : modes) kept |= mode < 0 ? scope_.fixed[fixed_mode(mode)].domain : mode_bit(mode);
      return kept;
    };
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      if (terms_[i].form != Form::kInput || terms_[i].input != input || gradients_[i] == kZero) continue;
      std::vector<int> modes;
      for (std::size_t dimension = 0; dimension < extents.size(); ++dimension) {
        // Even where it broadcasts, a fixed mode leaves out the rows for which nothing is selected.
        const int mode = terms_[i].dimensions[dimension];
        if (extents[dimension] != 1 || terms_[i].has_fixed_modes()) modes.push_back(mode);
      }
      int& total = totals.try_emplace(modes, kZero).first->second;
      total = plus(total, over_modes("sum", gradients_[i], terms_[i].modes & ~kept_by(modes)));
    }
    for (const auto& [modes, total] : totals) {
      const ModeSet kept = kept_by(modes);
      returned_.push_back(over_modes("broadcast", total, kept));
      gradient.inputs.push_back({name, {}});
      if (std::ranges::any_of(modes, [](int mode) { return mode < 0; })) {
        gradient.inputs.back() = {.name = name, .modes = modes, .result_modes = kept};
        continue;
      }
      const std::vector<int> axes = expression_.dimensions_of(kept);
      for (const int mode : modes)
        gradient.inputs.back().axes.push_back(static_cast<int>(std::ranges::find(axes, mode) - axes.begin()));
    }
  }

  void write_text(const std::vector<int>& upstream, Gradient& gradient) const {
    gradient.epilogue = statements_.text(returned_);
    const std::vector<bool> needed = statements_.needed_by(returned_);
    std::vector<bool> reads_input(scope_.inputs.size());
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      if (!needed[i]) continue;
      if (terms_[i].form == Form::kAccumulator) gradient.needs_accumulator = true;
      if (terms_[i].has_fixed_modes()) gradient.needs_selectors = true;
      if (terms_[i].form == Form::kInput) reads_input[terms_[i].input] = true;
    }
    for (std::size_t i = 0; i < reads_input.size(); ++i) {
      if (reads_input[i]) gradient.forward_inputs.push_back(scope_.inputs[i].name);
    }
    for (std::size_t i = 0; i < upstream.size(); ++i) {
      const bool is_input = !follows_product_ && upstream[i] != kZero && needed[upstream[i]];
      gradient.upstream_names.push_back(is_input ? upstream_name(i) : "");
    }
  }

  const Expression& expression_;
  const std::vector<Term>& terms_;
  const std::vector<int>& results_;
  const Scope& scope_;
  const GradientRequest& request_;
  bool follows_product_;
  Statements statements_;
  std::vector<int> gradients_;  ///< Each term's statement, or kZero.
  std::vector<int> returned_;
};

}  // namespace

Gradient differentiate(const Expression& expression, const Scope& scope, const GradientRequest& request,
                       const std::vector<DType>& stored_types) {
  return Differentiator(expression, scope, request).differentiate(stored_types);
}

}  // namespace einfuse::epilogue
