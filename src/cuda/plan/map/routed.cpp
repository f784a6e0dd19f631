#include "cuda/plan/map/routed.hpp"

#include <algorithm>
#include <utility>

#include "core/integers.hpp"
#include "cuda/plan/map/groups.hpp"
#include "cuda/plan/map/layout.hpp"
#include "cuda/plan/map/map.hpp"
#include "cuda/plan/map/sweep.hpp"
#include "einfuse/error.hpp"
#include "epilogue/expression.hpp"
#include "problem/rewrite.hpp"
#include "problem/routing.hpp"

namespace einfuse::cuda {
namespace map {
namespace {

class RoutedSweep {
 public:
  RoutedSweep(Problem problem, Context& context) : context_(context), routed_(std::move(problem)) {
    Product& product = *routed_.product;
    if (product.groups) {
      for (ModeSet* mode : {&product.groups->rows, &product.groups->mode}) {
        if (*mode == 0) *mode = mode_bit(add_mode(routed_, 1, "1"));
      }
      product.contracted |= product.groups->sums_rows ? product.groups->rows : product.groups->mode;
    }
    if (product.contracted == 0) product.contracted = mode_bit(add_mode(routed_, 1, "1"));
    problem_ = without_product(routed_);
    first_operand_ = static_cast<int>(routed_.inputs.size());
    end_of_operands_ = static_cast<int>(problem_.inputs.size());
  }

  void plan() {
    const Product& product = *routed_.product;
    if (product.picked_mode() != 0) look_up_groups();
    arrange();
    for (int slot = first_operand_; slot < end_of_operands_; ++slot) {
      const std::optional<Lookup>& lookup = product.lookups.at((slot - first_operand_) % 2);
      if (!lookup) continue;
      problem_.inputs[slot].strides = lookup->strides;
      for (const int mode : epilogue::list_of(product.picked_mode())) problem_.inputs[slot].strides[mode] = 0;
      indexed_.push_back({.slot = slot, .lookup = *lookup});
    }
    for (IndexedInput& input : indexed_) {
      input.index_slot = add_input(input.lookup.index);
      // A chunk's elements share their index.
      if (stride_of(input.lookup.index, sweep_.lead()) != 0) sweep_.vector = 1;
      while (stride_of(problem_.inputs[input.slot], sweep_.lead()) == 1 && input.lookup.step % sweep_.vector != 0)
        sweep_.vector /= 2;
    }
    sweep_.indexed = std::move(indexed_);
    if (product.groups && product.groups->sums_rows) bound_rows();
    if (reduced_length(problem_, sweep_) > kLongestAxis)
      throw ValueError(
          "this call is too large for a GPU: a segments or a one_hot selects from over 2^30 terms of a sum.");
    context_.plan.steps.push_back(sweep_step(problem_, sweep_, "routed product", context_));
  }

 private:
  int add_input(Tensor tensor) {
    problem_.inputs.push_back(std::move(tensor));
    return static_cast<int>(problem_.inputs.size()) - 1;
  }

  /// The table's entries along a mode, from this i32 of each on.
  [[nodiscard]] Tensor entries_of(Tensor table, ModeSet mode, int field) const {
    table.offset = kGroupEntryLength + field;
    table.strides.resize(problem_.rank());
    table.strides[first_mode(mode)] = kGroupEntryLength;
    return table;
  }

  /// A table with an entry for each row says where along the groups the operands are read.
  void look_up_groups() {
    const Groups& groups = *routed_.product->groups;
    const int mode = first_mode(groups.mode);
    const Tensor table = plan_group_table(routed_, RowCuts{.entries = elements_in(routed_, groups.rows)}, context_);
    for (int slot = first_operand_; slot < end_of_operands_; ++slot) {
      const std::int64_t step = std::exchange(problem_.inputs[slot].strides[mode], 0);
      // The first operand's lookup leaves out the rows of no group in any case.
      if (step == 0 && slot != first_operand_) continue;
      indexed_.push_back(
          {.slot = slot, .lookup = {entries_of(table, groups.rows, kGroupInEntry), {}, step, routed_.extents[mode]}});
    }
    problem_.extents[mode] = 1;
  }

  /// As for a plain sum of the expected length. Under batch invariance, that must not depend on the count of rows.
  void arrange() {
    constexpr std::int64_t kInvariantLength = 32;
    const Product& product = *routed_.product;
    Problem typical = problem_;
    if (product.groups && product.groups->sums_rows) {
      std::int64_t& length = typical.extents[first_mode(product.groups->rows)];
      length =
          problem_.batch_invariant ? kInvariantLength : ceil_div(length, elements_in(problem_, product.groups->mode));
    }
    sweep_ = arrange_sweep(typical, product.contracted, context_);
    sweep_.rows = 1;
    sweep_.parts = 1;
    while (sweep_.steps >= 2 * ceil_div(reduced_length(typical, sweep_), sweep_.lanes)) sweep_.steps /= 2;
  }

  /// The rows are the slowest of the summed modes, so that a group's terms are one range of positions.
  void bound_rows() {
    const Groups& groups = *routed_.product->groups;
    const int lead = sweep_.lead();
    std::ranges::stable_partition(sweep_.reduced, [&](int mode) { return !contains(groups.rows, mode); });
    if (lead != sweep_.lead() || contains(groups.rows | groups.mode, lead)) sweep_.vector = 1;
    sweep_.group_slot = add_input(entries_of(plan_group_table(routed_, {}, context_), groups.mode, 0));
  }

  Context& context_;
  Problem routed_;
  Problem problem_;  ///< With the product written out. Its last inputs are A and B for each accumulator.
  int first_operand_ = 0;
  int end_of_operands_ = 0;
  std::vector<IndexedInput> indexed_;
  Sweep sweep_;
};

}  // namespace
}  // namespace map

void plan_routed_sums(const Problem& problem, Context& context) {
  const ModeSet kept = map::all_modes(problem) & ~problem.product->contracted;
  const ModeSet whole = group_modes_of(*problem.product);
  if (elements_in(problem, kept) > map::longest_axis(context) && elements_in(problem, kept & ~whole) > 1) {
    for (const Problem& half : map::halves(problem, kept & ~whole)) plan_routed_sums(half, context);
    return;
  }
  map::RoutedSweep(problem, context).plan();
  check_count_of(context.plan.steps);
}

}  // namespace einfuse::cuda
