#include "epilogue/expression.hpp"

#include <algorithm>

namespace einfuse::epilogue {

std::vector<int> list_of(ModeSet modes) {
  std::vector<int> list;
  list.reserve(count_of(modes));
  for (; modes != 0; modes &= modes - 1) list.push_back(first_mode(modes));
  return list;
}

ModeSet set_of(const std::vector<int>& modes) {
  ModeSet set = 0;
  for (const int mode : modes) set |= mode_bit(mode);
  return set;
}

int Expression::origin_of(int mode) const {
  return mode < output_rank ? mode : origin_of(ranked[mode - output_rank].parent);
}

std::vector<int> Expression::dimensions_of(ModeSet modes) const {
  std::vector<int> dimensions = list_of(modes);
  if (!ranked.empty()) std::ranges::stable_sort(dimensions, {}, [&](int mode) { return origin_of(mode); });
  return dimensions;
}

std::vector<std::string> Expression::mode_names_in(const Scope& scope) const {
  std::vector<std::string> names = scope.mode_names;
  for (const Ranked& mode : ranked) names.push_back(mode.name);
  return names;
}

bool Expression::holds_in(const Scope& scope) const {
  for (const auto& [mode, extent] : positioned) {
    if (extent_in(scope, mode) != extent) return false;
  }
  for (const Term& term : terms) {
    if (term.selects() && term.position > extent_in(scope, first_mode(term.over))) return false;
    for (std::size_t dimension = 0; dimension < term.dimensions.size(); ++dimension) {
      const std::int64_t extent = scope.inputs[term.input].value.array()->extents[dimension];
      if (extent != 1 && extent != extent_in(scope, term.dimensions[dimension])) return false;
    }
  }
  return true;
}

std::vector<bool> Expression::needed_by(const std::vector<int>& roots) const {
  std::vector<bool> needed(terms.size());
  for (const int root : roots) needed[root] = true;
  for (std::size_t i = terms.size(); i-- > 0;) {
    for (const int argument : terms[i].arguments) needed[argument] = needed[argument] || needed[i];
  }
  return needed;
}

ModeSet Expression::sliced_modes() const {
  const std::vector<bool> needed = needed_by(results);
  ModeSet sliced = 0;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    if (needed[i] && terms[i].form == Term::Form::kSlice) sliced |= terms[i].over;
  }
  return sliced;
}

const Term* Expression::outermost_cast(int term) const {
  while (terms[term].form == Term::Form::kSlice) term = terms[term].arguments[0];
  return terms[term].form == Term::Form::kCast ? &terms[term] : nullptr;
}

bool Expression::reads_in_place(int input, int result) const {
  // Such an epilogue runs as several problems, and a later one may read what an earlier one has overwritten.
  if (!ranked.empty()) return false;
  const ModeSet own = terms[results[result]].modes;
  const ModeSet allowed = own | sliced_modes();
  const std::vector<bool> needed = needed_by(results);
  std::vector<bool> reads(terms.size());
  for (std::size_t i = 0; i < terms.size(); ++i) {
    const Term& term = terms[i];
    reads[i] = (term.form == Term::Form::kInput && term.input == input) ||
               std::ranges::any_of(term.arguments, [&](int argument) { return reads[argument]; });
    if (!needed[i] || !reads[i]) continue;
    if (term.has_fixed_modes()) return false;
    const bool reads_other_positions = term.form == Term::Form::kSlice && (term.over & own) != 0;
    if (reads_other_positions || ((term.modes | term.over) & ~allowed) != 0) return false;
  }
  return true;
}

}  // namespace einfuse::epilogue
