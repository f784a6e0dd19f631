// Cuts an epilogue with topk into rounds, each of which is one Problem.
//
// Nothing can read a selection in the round that makes it. And work along ranked modes has rounds of its own, since
// all other work, the product too, would run again for each position along them.
#pragma once

#include <compare>
#include <vector>

#include "epilogue/expression.hpp"

namespace einfuse::epilogue {

struct Round {
  int depth = 0;      ///< It reads only what rounds of less depth have stored.
  ModeSet ranks = 0;  ///< The ranked modes that it works along.

  auto operator<=>(const Round&) const = default;
};

class Rounds {
 public:
  /// `results` are terms.
  Rounds(const Expression& expression, const std::vector<int>& results);

  /// In the order in which they run.
  [[nodiscard]] const std::vector<Round>& all() const { return all_; }
  [[nodiscard]] Round round_of_result(int term) const;
  /// Whether the round stores the term for later ones.
  [[nodiscard]] bool stores(Round round, int term) const {
    return terms_[term].is_stored && terms_[term].round == round;
  }
  /// Whether the round takes the term from where an earlier one has stored it.
  [[nodiscard]] bool reads(Round round, int term) const;
  /// How many of them compute `acc`.
  [[nodiscard]] int products() const { return products_; }

 private:
  struct Placement {
    Round round{};
    bool is_stored = false;
    bool needs_accumulator = false;
  };

  const Expression& expression_;
  std::vector<Placement> terms_;
  std::vector<Round> all_;
  int products_ = 0;
};

}  // namespace einfuse::epilogue
