#include "cuda/plan/search/slabs.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <optional>
#include <tuple>

#include "core/integers.hpp"
#include "cuda/plan/kernel/arrangement.hpp"
#include "cuda/plan/rows/peel.hpp"
#include "cuda/plan/search/product.hpp"
#include "cuda/plan/search/trial.hpp"
#include "problem/rewrite.hpp"

namespace einfuse::cuda {
namespace {

constexpr std::int64_t kLeastBound = std::int64_t{1} << 30;
constexpr double kShareOfArrays = 0.25;
// Only a problem far larger than any GPU's memory needs more, and planning them would stall the caller.
constexpr std::int64_t kMostBudgets = 1024;
// Slabs start at whole tiles where they can, and so keep the alignment of the arrays.
constexpr std::int64_t kGranule = 256;

Trial trial_of(const Problem& problem, const Context& context, Survey* survey = nullptr) {
  return {context, survey, [&](Context& inner) { plan_problem(problem, "map", inner); }};
}

bool is_contracted(const Problem& problem, int mode) {
  return problem.product && contains(problem.product->contracted, mode);
}

/// The modes whose positions have nothing to do with each other.
ModeSet free_modes(const Problem& problem) {
  ModeSet modes = ~ModeSet{0};
  for (const Node& node : problem.graph.nodes) modes &= ~node.reduced;
  for (const Tensor& output : problem.outputs) modes &= modes_of(output.strides);
  return modes;
}

std::int64_t slab_length(std::int64_t extent, std::int64_t slabs) {
  const std::int64_t length = ceil_div(extent, slabs);
  const auto granule = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(ceil_div(length, 4))));
  return round_up(length, std::min(granule, kGranule));
}

Problem slab_of(const Problem& problem, int mode, std::int64_t begin, std::int64_t length) {
  return simplified(sliced(problem, mode, begin, std::min(begin + length, problem.extents[mode])));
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

struct Cut {
  int mode = 0;
  std::int64_t half_bytes = 0;  ///< What the first half of the problem takes.
  std::int64_t sum_bytes = 0;   ///< Of those, the sums that the slabs of a contracted mode add to.
};

std::optional<Cut> cut_along(int mode, std::int64_t budget, const Problem& problem, const Context& context) {
  const std::int64_t half = slab_length(problem.extents[mode], 2);
  if (contains(free_modes(problem), mode)) return Cut{mode, trial_of(slab_of(problem, mode, 0, half), context).bytes()};
  // The slabs would change the order of the sums with the count of rows.
  if (!is_contracted(problem, mode) || problem.batch_invariant) return std::nullopt;
  Buffers buffers = context.plan.buffers;
  const Problem product = take_detour(problem, 1, buffers).product;
  const std::int64_t sums = buffers.bytes_in_use() - context.plan.buffers.bytes_in_use();
  if (sums > budget / 2) return std::nullopt;
  Steps steps{.buffers = std::move(buffers), .steps = {}};
  const Context inner{.gpu = context.gpu, .options = context.options, .plan = steps};
  return Cut{mode, sums + trial_of(slab_of(product, mode, 0, half), inner).bytes(), sums};
}

/// The cut that saves the most. There is none where nearly all would stay, however thin the slabs.
std::optional<Cut> best_cut(std::int64_t budget, const Problem& problem, std::int64_t bytes, const Context& context) {
  const std::int64_t worthwhile = std::max(budget + 1, bytes - bytes / 8);
  std::optional<Cut> best;
  for (int mode = 0; mode < problem.rank(); ++mode) {
    const std::optional<Cut> cut = problem.extents[mode] > 1 ? cut_along(mode, budget, problem, context) : std::nullopt;
    if (cut && cut->half_bytes < (best ? best->half_bytes : worthwhile)) best = cut;
  }
  return best;
}

/// Part of the workspace shrinks with the slab, and part does not. If the second is large, another cut must follow.
std::int64_t slabs_for(std::int64_t budget, std::int64_t bytes, const Cut& cut) {
  const std::int64_t fixed = std::max(cut.sum_bytes, 2 * cut.half_bytes - bytes);
  if (fixed > budget / 4 * 3) return 2;
  // Slabs round up to whole tiles.
  constexpr double kMargin = 1.05;
  return std::max<std::int64_t>(2, std::llround(std::ceil(kMargin * real(bytes - fixed) / real(budget - fixed))));
}

/// A problem whose results are all reductions keeps to a lean workspace, if a few slabs get it there. Its operands'
/// limbs and packs come on top.
std::int64_t tightened(std::int64_t budget, const Problem& problem, std::int64_t bytes) {
  constexpr std::int64_t kMostSlabs = 8;
  constexpr double kLimbBytesPerByte = 3;
  std::optional<std::int64_t> lean = rows::lean_workspace_of(problem);
  if (!lean) return budget;
  if (const Product& product = *problem.product; size_of(product.operand_type) > 2)
    *lean += std::llround(kLimbBytesPerByte * (bytes_of(problem, product.a) + bytes_of(problem, product.b)));
  return bytes / kMostSlabs > *lean ? budget : std::min(budget, *lean);
}

class Slabs {
 public:
  explicit Slabs(Context& context) : context_(context) {}

  void plan(std::int64_t budget, const Problem& problem, Survey* survey = nullptr) {
    // Most slabs are alike, and trying cuts takes several plans.
    const Shape shape{budget, problem.extents, problem.product ? problem.product->contracted : 0, free_modes(problem)};
    if (const auto known = divisions_.find(shape); known != divisions_.end()) return divide(problem, known->second);

    Trial whole = trial_of(problem, context_, survey);
    budget = tightened(budget, problem, whole.bytes());
    const bool needs_slabs = whole.bytes() > budget && whole.bytes() / kMostBudgets <= budget;
    const std::optional<Cut> cut = needs_slabs ? best_cut(budget, problem, whole.bytes(), context_) : std::nullopt;
    if (!cut) {
      const std::int64_t before = context_.plan.buffers.bytes_in_use();
      std::move(whole).append_to(context_.plan);
      return context_.plan.buffers.release_beyond(before);
    }
    const std::int64_t length = slab_length(problem.extents[cut->mode], slabs_for(budget, whole.bytes(), *cut));
    divide(problem, divisions_[shape] = {cut->mode, length, budget});
  }

 private:
  using Shape = std::tuple<std::int64_t, std::vector<std::int64_t>, ModeSet, ModeSet>;
  struct Division {
    int mode = 0;
    std::int64_t length = 0;
    std::int64_t budget = 0;
  };

  void divide(const Problem& problem, Division division) {
    auto [mode, length, budget] = division;
    if (!is_contracted(problem, mode)) {
      for (std::int64_t begin = 0; begin < problem.extents[mode]; begin += length) {
        plan(budget, slab_of(problem, mode, begin, length));
      }
      return;
    }
    Buffers& buffers = context_.plan.buffers;
    const std::int64_t before = buffers.bytes_in_use();
    const Detour detour = take_detour(problem, 1, buffers);
    const Problem later = accumulating(detour.product);
    budget -= buffers.bytes_in_use() - before;
    for (std::int64_t begin = 0; begin < problem.extents[mode]; begin += length) {
      plan(budget, slab_of(begin == 0 ? detour.product : later, mode, begin, length));
    }
    plan(budget, simplified(detour.finish));
    buffers.release_beyond(before);
  }

  Context& context_;
  std::map<Shape, Division> divisions_;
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
