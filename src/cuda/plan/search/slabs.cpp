#include "cuda/plan/search/slabs.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "core/integers.hpp"
#include "cuda/plan/kernel/arrangement.hpp"
#include "cuda/plan/rows/peel.hpp"
#include "cuda/plan/search/product.hpp"
#include "cuda/plan/search/trial.hpp"
#include "epilogue/expression.hpp"
#include "problem/rewrite.hpp"

namespace einfuse::cuda {
namespace {

constexpr std::int64_t kLeastBound = std::int64_t{1} << 30;
constexpr double kShareOfArrays = 0.25;
// Only a problem far larger than any GPU's memory needs more, and planning them would stall the caller.
constexpr std::int64_t kMostSlabs = 1024;
// Slabs start at whole tiles where they can, and so keep the alignment of the arrays.
constexpr std::int64_t kGranule = 256;

Trial trial_of(const Problem& problem, const Context& context, Survey* survey = nullptr) {
  return {context, survey, [&](Context& inner) { plan_problem(problem, "map", inner); }};
}

ModeSet contracted_modes(const Problem& problem) { return problem.product ? problem.product->contracted : 0; }

/// The modes whose positions have nothing to do with each other.
ModeSet free_modes(const Problem& problem) {
  ModeSet modes = modes_of(problem.extents) & ~contracted_modes(problem);
  for (const Node& node : problem.graph.nodes) modes &= ~node.reduced;
  for (const Tensor& output : problem.outputs) modes &= modes_of(output.strides);
  return modes;
}

std::int64_t halved(std::int64_t length) {
  const std::int64_t half = ceil_div(length, 2);
  const auto granule = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(ceil_div(half, 4))));
  return round_up(half, std::min(granule, kGranule));
}

/// A problem that stores its sums adds them to what its outputs hold instead.
Problem accumulating(Problem problem) {
  for (std::size_t slot = 0; slot < problem.outputs.size(); ++slot) {
    const DType type = problem.outputs[slot].type;
    const int earlier = problem.graph.add(input_node(problem, problem.outputs[slot], type));
    problem.graph.results[slot] = add_pointwise(problem.graph, Op::kAdd, type, {problem.graph.results[slot], earlier});
  }
  return problem;
}

/// The extents of a slab, and what the whole problem costs in such slabs.
struct Division {
  std::vector<std::int64_t> lengths;
  std::int64_t bytes = 0;
  double seconds = 0;

  [[nodiscard]] ModeSet cut_modes(const Problem& problem) const {
    ModeSet modes = 0;
    for (int mode = 0; mode < problem.rank(); ++mode)
      modes |= lengths[mode] < problem.extents[mode] ? mode_bit(mode) : 0;
    return modes;
  }
};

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

  [[nodiscard]] Problem slab_along_free_modes(const std::vector<std::int64_t>& lengths) const {
    Problem slab = problem_;
    for (const int mode : epilogue::list_of(free_)) slab.extents[mode] = lengths[mode];
    return slab;
  }

  /// The slabs of a mode that is not free write sums to workspace, so the free modes must first make those small.
  bool shrink_sums(std::vector<std::int64_t>& lengths) const {
    // The slabs would change the order of the sums with the count of rows.
    if (!problem_.product || problem_.batch_invariant) return false;
    const Product& product = *problem_.product;
    const ModeSet kept = (modes_of(product.a.strides) | modes_of(product.b.strides)) & ~product.contracted;
    const std::int64_t most = budget_ / 3 * 2 / size_of(product.sum_type) / std::ssize(product.accumulators);
    const std::vector<int> modes = epilogue::list_of(kept & free_);
    while (elements_in(slab_along_free_modes(lengths), kept) > most) {
      const auto longest = std::ranges::max_element(modes, {}, [&](int mode) { return lengths[mode]; });
      if (longest == modes.end() || lengths[*longest] == 1) return false;
      lengths[*longest] = halved(lengths[*longest]);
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
    if (lengths[mode] == 1) return std::nullopt;
    lengths[mode] = halved(lengths[mode]);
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
      const Trial trial = trial_of(simplified(part), inner);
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

/// A problem whose results are all reductions keeps to a lean workspace, if a few slabs get it there. Its operands'
/// limbs and packs come on top.
std::int64_t tightened(std::int64_t budget, const Problem& problem, std::int64_t bytes) {
  constexpr std::int64_t kFewSlabs = 8;
  constexpr double kLimbBytesPerByte = 3;
  std::optional<std::int64_t> lean = rows::lean_workspace_of(problem);
  if (!lean) return budget;
  if (const Product& product = *problem.product; size_of(product.operand_type) > 2)
    *lean += std::llround(kLimbBytesPerByte * (bytes_of(problem, product.a) + bytes_of(problem, product.b)));
  return bytes / kFewSlabs > *lean ? budget : std::min(budget, *lean);
}

/// The slabs keep the numbers of the modes.
std::vector<Problem> slabs_of(const Problem& problem, const Division& division, ModeSet modes) {
  std::vector<Problem> slabs{problem};
  for (const int mode : epilogue::list_of(modes)) {
    const std::int64_t extent = problem.extents[mode];
    const std::int64_t length = division.lengths[mode];
    for (const Problem& slab : std::exchange(slabs, {})) {
      for (std::int64_t begin = 0; begin < extent; begin += length)
        slabs.push_back(sliced(slab, mode, begin, std::min(begin + length, extent)));
    }
  }
  return slabs;
}

class Slabs {
 public:
  explicit Slabs(Context& context) : context_(context), buffers_(context.plan.buffers) {}

  void plan(std::int64_t bound, const Problem& problem, Survey* survey = nullptr) {
    Trial whole = trial_of(problem, context_, survey);
    const std::int64_t budget = tightened(bound, problem, whole.bytes());
    const std::int64_t before = buffers_.bytes_in_use();
    Division division{problem.extents, whole.bytes()};
    if (whole.bytes() > budget && whole.bytes() / kMostSlabs <= budget) {
      division.seconds = whole.seconds(context_.gpu);
      division = DivisionSearch(budget, problem, context_).from(std::move(division));
      if (division.bytes > bound && plan_peeled(bound, problem)) return buffers_.release_beyond(before);
    }
    if (division.lengths == problem.extents) {
      std::move(whole).append_to(context_.plan);
    } else {
      divide(std::max(budget, division.bytes), problem, division);
    }
    buffers_.release_beyond(before);
  }

 private:
  /// Once one kind of reduction has run by itself, its modes are free in the rest.
  bool plan_peeled(std::int64_t budget, const Problem& problem) {
    if (!problem.product || problem.batch_invariant || !selections_of(problem).empty()) return false;
    const std::int64_t before = buffers_.bytes_in_use();
    const auto parts = rows::peeled(problem, buffers_);
    if (!parts) return false;
    budget = std::max(budget - (buffers_.bytes_in_use() - before), budget / 2);
    for (const Problem& part : *parts) plan(budget, part);
    return true;
  }

  /// A slab at an edge may take another route than the others, so each is checked against the budget.
  void divide(std::int64_t budget, const Problem& problem, const Division& division) {
    const ModeSet cut = division.cut_modes(problem);
    const ModeSet free = free_modes(problem);
    const ModeSet summed = contracted_modes(problem);
    const std::int64_t before = buffers_.bytes_in_use();
    for (const Problem& slab : slabs_of(problem, division, cut & free)) {
      if ((cut & ~free) == 0) {
        plan(budget, simplified(slab));
        continue;
      }
      const Detour detour = take_detour(slab, 1, buffers_);
      const std::int64_t rest = budget - (buffers_.bytes_in_use() - before);
      for (const Problem& part : slabs_of(detour.product, division, cut & ~free & ~summed)) {
        const std::vector<Problem> terms = slabs_of(part, division, cut & summed);
        for (const Problem& term : terms) plan(rest, simplified(&term == &terms.front() ? term : accumulating(term)));
      }
      plan(rest, simplified(detour.finish));
      buffers_.release_beyond(before);
    }
  }

  Context& context_;
  Buffers& buffers_;
};

}  // namespace

std::int64_t workspace_budget(const Program& program, const Options& options) {
  if (options.workspace) return *options.workspace;
  std::map<int, double> bytes_by_argument;
  for (const Problem& problem : program.problems) {
    const auto count = [&](const Tensor& tensor) {
      if (program.buffers[tensor.buffer].argument < 0) return;
      double& bytes = bytes_by_argument[tensor.buffer];
      bytes = std::max(bytes, bytes_of(problem, tensor));
    };
    std::ranges::for_each(problem.inputs, count);
    std::ranges::for_each(problem.outputs, count);
    if (!problem.product) continue;
    for (const Accumulator& accumulator : problem.product->accumulators) {
      count(accumulator.a.of(problem.product->a));
      count(accumulator.b.of(problem.product->b));
    }
  }
  double arrays = 0;
  for (const auto& [buffer, bytes] : bytes_by_argument) arrays += bytes;
  const std::int64_t bound = std::max(kLeastBound, static_cast<std::int64_t>(kShareOfArrays * arrays));
  return std::max(bound - program.buffers.bytes_in_use(), bound / 2);
}

void plan_within(std::int64_t budget, const Problem& problem, Context& context) {
  Slabs(context).plan(budget, problem, context.survey);
}

}  // namespace einfuse::cuda
