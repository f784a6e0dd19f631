#include "cuda/plan/search/division.hpp"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "core/integers.hpp"
#include "cuda/plan/kernel/arrangement.hpp"
#include "cuda/plan/search/product.hpp"
#include "epilogue/expression.hpp"
#include "problem/coding.hpp"
#include "problem/rewrite.hpp"
#include "problem/routing.hpp"

namespace einfuse::cuda {
namespace {

// Only a problem far larger than any GPU's memory needs more, and planning them would stall the caller.
constexpr std::int64_t kMostSlabs = 1024;
// Slabs start at whole tiles where they can, and so keep the alignment of the arrays.
constexpr std::int64_t kGranule = 256;

/// It is no less than `length` where the mode cannot be cut further.
std::int64_t halved(const Problem& problem, int mode, std::int64_t length) {
  const std::int64_t half = ceil_div(length, 2);
  const auto granule = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(ceil_div(half, 4))));
  return round_up(round_up(half, std::min(granule, kGranule)), slicing_unit_of(problem, mode));
}

class DivisionSearch {
 public:
  DivisionSearch(std::int64_t budget, const Problem& problem, const Context& context)
      : budget_(budget), problem_(problem), free_(free_modes(problem)), context_(context) {}

  /// Halves one mode after another, until a slab fits or nearly all of its workspace would stay.
  [[nodiscard]] Division from(Division division) const {
    while (division.bytes > budget_) {
      std::optional<Division> best;
      for (int mode = 0; mode < problem_.rank(); ++mode) {
        std::optional<Division> next = with_less_of(mode, division);
        if (!next) continue;
        if (!best || price(division, *next) < price(division, *best)) best = std::move(next);
      }
      if (!best) break;
      division = std::move(*best);
    }
    return division;
  }

 private:
  /// The time that is lost for the memory that is saved. A slab that needs no memory at all may have a far slower
  /// kernel, so no more than a half counts as saved.
  [[nodiscard]] static double price(const Division& before, const Division& after) {
    constexpr double kLeastLoss = 0.01;
    const double saved = std::min(0.5, 1 - real(after.bytes) / real(before.bytes));
    return (kLeastLoss + std::max(0.0, after.seconds / before.seconds - 1)) / saved;
  }

  bool halve(int mode, std::vector<std::int64_t>& lengths) const {
    const std::int64_t half = halved(problem_, mode, lengths[mode]);
    return half < std::exchange(lengths[mode], half);
  }

  [[nodiscard]] Problem slab_along_free_modes(const std::vector<std::int64_t>& lengths) const {
    Problem slab = problem_;
    for (const int mode : epilogue::list_of(free_)) slab.extents[mode] = lengths[mode];
    return slab;
  }

  /// The slabs of a mode that is not free write sums to workspace, so the free modes must first make those small.
  bool shrink_sums(std::vector<std::int64_t>& lengths) const {
    // The slabs would change the order of the sums with the count of rows.
    if (!problem_.product || problem_.batch_invariant || problem_.product->groups) return false;
    const Product& product = *problem_.product;
    const ModeSet kept = (modes_of(product.a.strides) | modes_of(product.b.strides)) & ~product.contracted;
    const std::int64_t most = budget_ / 3 * 2 / size_of(product.sum_type) / std::ssize(product.accumulators);
    const std::vector<int> modes = epilogue::list_of(kept & free_);
    while (elements_in(slab_along_free_modes(lengths), kept) > most) {
      const auto longest = std::ranges::max_element(modes, {}, [&](int mode) { return lengths[mode]; });
      if (longest == modes.end() || !halve(*longest, lengths)) return false;
    }
    return true;
  }

  /// There is none if nearly all the workspace would stay. One halving may not yet make up for storing the sums.
  [[nodiscard]] std::optional<Division> with_less_of(int mode, const Division& before) const {
    std::optional<Division> next = before;
    for (int halvings = contains(free_, mode) ? 1 : 3; halvings > 0; --halvings) {
      next = with_half_of(mode, next->lengths);
      if (!next || next->bytes <= std::max(budget_, before.bytes - before.bytes / 8)) return next;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Division> with_half_of(int mode, std::vector<std::int64_t> lengths) const {
    if (!halve(mode, lengths)) return std::nullopt;
    if (!contains(free_, mode) && !shrink_sums(lengths)) return std::nullopt;
    double slabs = 1;
    for (int other = 0; other < problem_.rank(); ++other)
      slabs *= real(ceil_div(problem_.extents[other], lengths[other]));
    if (slabs > kMostSlabs) return std::nullopt;
    return priced(std::move(lengths));
  }

  [[nodiscard]] Division priced(std::vector<std::int64_t> lengths) const {
    Division division{std::move(lengths)};
    Steps steps{.buffers = context_.plan.buffers, .steps = {}};
    const Context inner{.gpu = context_.gpu, .options = context_.options, .plan = steps};
    const auto add = [&](const Problem& part, const std::vector<std::int64_t>& extents) {
      const Trial trial(inner, nullptr, [&](Context& own) { plan_problem(simplified(part), "map", own); });
      double seconds = trial.seconds(context_.gpu);
      for (int mode = 0; mode < problem_.rank(); ++mode) seconds *= real(problem_.extents[mode]) / real(extents[mode]);
      division.seconds += seconds;
      division.bytes = std::max(division.bytes, trial.bytes());
    };
    const Problem slab = slab_along_free_modes(division.lengths);
    if (slab.extents == division.lengths) {
      add(slab, slab.extents);
      return division;
    }
    Detour detour = take_detour(slab, 1, steps.buffers);
    detour.product.extents = division.lengths;
    add(detour.product, division.lengths);
    add(detour.finish, slab.extents);
    division.bytes += steps.buffers.bytes_in_use() - context_.plan.buffers.bytes_in_use();
    return division;
  }

  std::int64_t budget_;
  const Problem& problem_;
  ModeSet free_;
  const Context& context_;
};

}  // namespace

ModeSet Division::cut_modes(const Problem& problem) const {
  ModeSet modes = 0;
  for (int mode = 0; mode < problem.rank(); ++mode) modes |= lengths[mode] < problem.extents[mode] ? mode_bit(mode) : 0;
  return modes;
}

ModeSet free_modes(const Problem& problem) {
  ModeSet modes = modes_of(problem.extents) & ~contracted_modes(problem);
  if (problem.product) modes &= ~group_modes_of(*problem.product);
  for (const Node& node : problem.graph.nodes) modes &= ~node.reduced;
  for (const Tensor& output : problem.outputs) modes &= modes_of(output.strides);
  return modes;
}

Division division_within(std::int64_t budget, const Problem& problem, const Trial& whole, const Context& context) {
  if (whole.bytes() <= budget || whole.bytes() / kMostSlabs > budget) return {problem.extents, whole.bytes()};
  return DivisionSearch(budget, problem, context).from({problem.extents, whole.bytes(), whole.seconds(context.gpu)});
}

}  // namespace einfuse::cuda
