#include "problem/epilogue_writer.hpp"

#include <algorithm>
#include <map>

#include "core/types.hpp"
#include "core/views.hpp"
#include "epilogue/lowering.hpp"
#include "epilogue/rounds.hpp"
#include "problem/rewrite.hpp"
#include "problem/router.hpp"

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
  std::map<int, Array> stored{};                                 ///< By term.
  std::map<std::pair<int, std::vector<int>>, Array> selected{};  ///< By an input and its dimensions.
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
      if (term.has_fixed_modes()) return selected_input(term, slot, *array, positions);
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
    return writer_.scalar({.fixed = {value}}, type, ~static_cast<ModeSet>(known));
  }

  std::optional<Parts> stored(int term, const Positions& positions) override {
    if (!common_.rounds.reads(round_, term)) return std::nullopt;
    return writer_.load(common_.stored.at(term), positions);
  }

 private:
  /// The last product's kernel reads an input at each row's group. For any other, a copy is made first.
  Parts selected_input(const Term& term, int buffer, const ConstView& view, const Positions& positions) {
    const auto selects_nothing = [&](int mode) {
      return mode < 0 && common_.epilogue.scope.fixed[epilogue::fixed_mode(mode)].extent == 0;
    };
    if (is_empty(view.extents) || std::ranges::any_of(term.dimensions, selects_nothing))
      return {writer_.builder().constant(real_part_of(computing_type_of(view.type)), {})};
    std::vector<int> dimensions = term.dimensions;
    std::vector<Array> selectors;
    for (int& mode : dimensions) {
      if (mode >= 0) continue;
      const Array& selector = common_.epilogue.selectors[epilogue::fixed_mode(mode)];
      // If the selector broadcasts along its mode, this dimension has extent 1, and the spare mode stands in.
      mode = selector.selector->mode != 0 ? first_mode(selector.selector->mode) : selector.selector->flat_mode;
      selectors.push_back(selector);
    }
    Array array = array_of(buffer, view, dimensions, extents_);
    for (const Array& selector : selectors) array.modes &= ~mode_bit(selector.selector->flat_mode);
    const std::optional<Groups>& groups = common_.sum.groups;
    const Selector& first = *selectors.front().selector;
    if (selectors.size() == 1 && groups && !groups->sums_rows && groups->ends == selectors.front().tensor &&
        groups->rows == first.domain && (modes_of(array.tensor.strides) & groups->mode & first.mode) != 0 &&
        common_.epilogue.expression.ranked.empty()) {
      return writer_.load_by_group(array, common_.sum, first.domain, positions);
    }
    const auto [copy, is_new] = common_.selected.try_emplace({term.input, term.dimensions});
    if (is_new) copy->second = selected_from(common_.program, common_.blank, array, std::move(selectors));
    return writer_.load(copy->second, positions);
  }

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
