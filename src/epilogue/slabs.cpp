#include "epilogue/slabs.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "core/types.hpp"
#include "epilogue/statements.hpp"

namespace einfuse::epilogue {
namespace {

using Form = Term::Form;

/// Whether each term is computed on the whole: it reduces, or counts the mode's positions.
std::vector<bool> find_statistics(const Expression& expression, int mode) {
  std::vector<bool> found;
  for (const Term& term : expression.terms) {
    const bool reduces = term.selects() || (term.function != nullptr && term.function->modes == Modes::kDrop);
    const bool leaves_full_value = term.modes == mode_bit(expression.output_rank) - 1;
    found.push_back((reduces && !leaves_full_value) || (term.form == Form::kExtent && contains(term.over, mode)));
  }
  return found;
}

bool suits_slabs(const Expression& expression, const std::vector<bool>& is_statistic, int mode) {
  const std::vector<bool> needed = expression.needed_by(expression.results);
  std::vector<bool> reads_accumulator;
  std::vector<bool> reads_statistic;  // A floating one.
  for (std::size_t i = 0; i < needed.size(); ++i) {
    const Term& term = expression.terms[i];
    const auto any_argument = [&](const std::vector<bool>& reads) {
      return std::ranges::any_of(term.arguments, [&](int argument) -> bool { return reads[argument]; });
    };
    const bool is_floating_value = is_floating(term.type);
    reads_accumulator.push_back(!is_statistic[i] &&
                                (term.form == Form::kAccumulator || any_argument(reads_accumulator)));
    reads_statistic.push_back(is_floating_value && (is_statistic[i] || any_argument(reads_statistic)));
    if (!needed[i]) continue;
    const bool draws = term.function != nullptr && term.function->typing == Typing::kSeeded;
    if ((draws || term.form == Form::kSlice) && contains(term.over, mode)) return false;
    if (term.type == DType::kBool && reads_accumulator[i] && any_argument(reads_statistic)) return false;
  }
  return true;
}

}  // namespace

std::string with_bare_reductions(const Expression& expression, const Scope& scope) {
  Statements statements(scope, expression.mode_names_in(scope));
  for (const Term& term : expression.terms) {
    const bool expands = term.function != nullptr && !term.function->expansion.empty();
    statements.add(expands ? std::string(term.function->expansion) : statements.pattern_of(term), term);
  }
  return statements.text(expression.results);
}

std::optional<SlabTexts> in_slabs(const Expression& expression, const Scope& scope, int mode) {
  const std::vector<bool> is_statistic = find_statistics(expression, mode);
  if (!suits_slabs(expression, is_statistic, mode)) return std::nullopt;
  std::vector<int> of_slab;
  std::vector<int> of_whole;
  for (const int result : expression.results)
    (contains(expression.terms[result].modes, mode) ? of_slab : of_whole).push_back(result);

  Statements whole(scope, expression.mode_names_in(scope));
  Statements slab = whole;
  SlabTexts texts{.first_name = slab.prefix() + "first"};
  const auto name_of = [&](std::size_t term) { return concat(slab.prefix(), 's', term); };
  for (std::size_t i = 0; i < is_statistic.size(); ++i) {
    const Term& term = expression.terms[i];
    std::string pattern = whole.pattern_of(term);
    whole.add(pattern, term);
    if (is_statistic[i]) {
      pattern = concat(name_of(i), '[', slab.names_of(expression.dimensions_of(term.modes)), ']');
      // An input would be read at the epilogue's width.
      if (real_part_of(term.type) == DType::kF64) pattern = concat(term.type, '(', pattern, ')');
    }
    if (term.form == Form::kIndex && contains(term.over, mode)) pattern += concat(" + ", texts.first_name);
    slab.add(pattern, term);
  }

  const std::vector<bool> needed = slab.needed_by(of_slab);
  for (int i = 0; i < std::ssize(needed); ++i) {
    if (!needed[i] || !is_statistic[i]) continue;
    texts.statistics.push_back(i);
    texts.statistic_names.push_back(name_of(i));
  }
  of_whole.insert(of_whole.begin(), texts.statistics.begin(), texts.statistics.end());
  texts.of_whole = whole.text(of_whole);
  texts.of_slab = slab.text(of_slab);
  return texts;
}

}  // namespace einfuse::epilogue
