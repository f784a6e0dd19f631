#include "epilogue/rounds.hpp"

#include <algorithm>
#include <map>

namespace einfuse::epilogue {

Rounds::Rounds(const Expression& expression, const std::vector<int>& results)
    : expression_(expression), terms_(expression.terms.size()) {
  const std::vector<bool> needed = expression.needed_by(results);
  for (std::size_t i = 0; i < terms_.size(); ++i) {
    if (!needed[i]) continue;
    const Term& term = expression.terms[i];
    Placement& own = terms_[i];
    const ModeSet modes = term.over | (term.selects() ? expression.terms[term.arguments[0]].modes : term.modes);
    own.round.ranks = modes & expression.ranked_modes();
    own.is_stored = term.selects();
    own.needs_accumulator = term.form == Term::Form::kAccumulator;
    for (const int argument : term.arguments) {
      Placement& given = terms_[argument];
      // A ranked round computes for itself what needs no product, and any round a leaf.
      const Term& source = expression.terms[argument];
      const bool stays_apart = given.needs_accumulator || (given.round.ranks != 0 && !source.arguments.empty());
      const bool crosses = source.selects() || (stays_apart && given.round.ranks != own.round.ranks);
      given.is_stored |= crosses;
      own.round.depth = std::max(own.round.depth, given.round.depth + (crosses ? 1 : 0));
      own.needs_accumulator |= given.needs_accumulator && !crosses;
    }
  }

  std::map<Round, bool> has_product;
  for (const Placement& term : terms_) {
    if (term.is_stored) has_product[term.round] |= term.needs_accumulator;
  }
  for (const int term : results) {
    has_product[round_of_result(term)] |= terms_[term].needs_accumulator && !expression.terms[term].selects();
  }
  for (const auto& [round, multiplies] : has_product) {
    all_.push_back(round);
    products_ += multiplies ? 1 : 0;
  }
}

Round Rounds::round_of_result(int term) const {
  const Round own = terms_[term].round;
  const Term& source = expression_.terms[term];
  return source.selects() ? Round{own.depth + 1, source.modes & expression_.ranked_modes()} : own;
}

bool Rounds::reads(Round round, int term) const {
  const Placement& own = terms_[term];
  if (!own.is_stored || own.round.depth >= round.depth) return false;
  return expression_.terms[term].selects() || own.round.ranks != round.ranks;
}

}  // namespace einfuse::epilogue
