#include "problem/epilogue_writer.hpp"

#include <algorithm>
#include <map>

#include "core/types.hpp"
#include "epilogue/lowering.hpp"
#include "epilogue/rounds.hpp"

namespace einfuse {
namespace {

using epilogue::list_of;
using epilogue::Positions;
using epilogue::Round;
using epilogue::Term;

/// What the rounds share.
struct Common {
  Program& program;
  const Problem& blank;
  const Sum& sum;
  const PlacedEpilogue& epilogue;
  const epilogue::Rounds& rounds;
  std::map<int, Array> stored{};  ///< By term.
};

ModeSet stack_modes_of(const Sum& sum) {
  ModeSet modes = 0;
  for (const Array& factor : sum.factors) modes |= factor.members.empty() ? 0 : mode_bit(factor.stack_mode);
  return modes;
}

/// Writes one round, and gives its terms their values.
class RoundWriter final : public epilogue::Leaves {
 public:
  RoundWriter(Common& common, Round round)
      : common_(common),
        round_(round),
        terms_(common.epilogue.expression.terms),
        extents_(common.blank.extents),
        writer_(common.blank),
        lowering_(common.epilogue.expression, common.epilogue.scope, writer_.builder(), *this,
                  stack_modes_of(common.sum)) {}

  void write() {
    for (int term = 0; term < std::ssize(terms_); ++term) {
      if (common_.rounds.stores(round_, term)) terms_[term].selects() ? store_selection(term) : store_term(term);
    }
    for (const auto& [term, output] : common_.epilogue.stores) {
      if (common_.rounds.round_of_result(term) != round_) continue;
      for (const auto& [positions, value] : lowering_.result(term)) writer_.store(output, value, positions);
    }
    if (writer_.has_stores()) common_.program.problems.push_back(writer_.finish());
  }

  Parts accumulator(const Positions& positions) override { return writer_.evaluate(common_.sum, positions); }

  Parts input(const Term& term, const Positions& positions, DType type) override {
    const int slot = common_.epilogue.slots[term.input];
    if (const ConstView* array = common_.epilogue.scope.inputs[term.input].value.array()) {
      return writer_.load(array_of(slot, *array, term.dimensions, extents_), positions);
    }
    return {writer_.scalar({.argument = slot}, type, 0),
            is_complex(term.type) ? writer_.scalar({.argument = slot + 1}, type, 0) : Wire{}};
  }

  Wire index(ModeSet modes) override { return writer_.index(modes); }

  Wire count(ModeSet modes, DType type) override {
    std::int64_t product = 1;
    for (const int mode : list_of(modes)) product *= extents_[mode];
    return writer_.scalar({.fixed = {static_cast<double>(product), product}}, type, modes);
  }

  Wire fixed(double value, DType type) override {
    // A count's meaning is a set of output modes, which has fewer bits than these.
    const auto known = std::ranges::find(fixed_, value) - fixed_.begin();
    if (known == std::ssize(fixed_)) fixed_.push_back(value);
    return writer_.scalar({.fixed = {value}}, type, ~static_cast<std::uint64_t>(known));
  }

  std::optional<Parts> stored(int term, const Positions& positions) override {
    if (!common_.rounds.reads(round_, term)) return std::nullopt;
    return writer_.load(common_.stored.at(term), positions);
  }

 private:
  Array temporary(DType type, const std::vector<int>& modes) {
    return temporary_array(common_.program.buffers, type, modes, extents_, "a value that topk needs");
  }

  void store_term(int term) {
    const auto pieces = lowering_.whole(term);
    if (pieces.empty()) return;
    const Array& array = common_.stored[term] = temporary(terms_[term].type, list_of(terms_[term].modes));
    for (const auto& [positions, value] : pieces) writer_.store(array, value, positions);
  }

  /// A topk and an argtopk of equal values are one selection.
  void store_selection(int number) {
    const Term& term = terms_[number];
    const auto pieces = lowering_.selection(number);
    if (pieces.empty()) return;
    std::vector<int> nodes;
    for (const auto& [positions, wires] : pieces) nodes.push_back(wires[0].node);
    const auto [known, is_new] = selections_.try_emplace({term.modes, nodes});
    std::array<Array, 2>& arrays = known->second;
    const ModeSet ranks = term.modes & ~terms_[term.arguments[0]].modes;
    std::vector<int> modes = list_of(term.modes & ~ranks);
    modes.push_back(list_of(ranks)[0]);
    if (is_new) {
      arrays = {temporary(term.argument_type, modes), temporary(DType::kI64, modes)};
      for (auto [positions, wires] : pieces) {
        positions[modes.back()] = 0;
        for (std::size_t i = 0; i < arrays.size(); ++i) writer_.store(arrays[i], {wires[i]}, positions);
      }
    }
    common_.stored[number] = arrays[term.function->op == Op::kReduceTop ? 0 : 1];
  }

  Common& common_;
  Round round_;
  const std::vector<Term>& terms_;
  std::span<const std::int64_t> extents_;
  ProblemWriter writer_;
  epilogue::Lowering lowering_;
  std::vector<double> fixed_;
  std::map<std::pair<ModeSet, std::vector<int>>, std::array<Array, 2>> selections_;
};

}  // namespace

void write_epilogue(Program& program, Problem blank, const Sum& sum, const PlacedEpilogue& epilogue) {
  std::vector<int> results;
  results.reserve(epilogue.stores.size());
  for (const auto& [term, output] : epilogue.stores) results.push_back(term);
  const epilogue::Rounds rounds(epilogue.expression, results);
  // Each product must give the same bits, or an element would differ from the selected value that it is.
  if (rounds.products() > 1) blank.batch_invariant = true;
  Common common{program, blank, sum, epilogue, rounds};
  for (const Round round : rounds.all()) RoundWriter(common, round).write();
}

}  // namespace einfuse
