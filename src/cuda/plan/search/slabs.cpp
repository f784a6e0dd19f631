#include "cuda/plan/search/slabs.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "cuda/plan/kernel/arrangement.hpp"
#include "cuda/plan/rows/peel.hpp"
#include "cuda/plan/search/division.hpp"
#include "cuda/plan/search/product.hpp"
#include "cuda/plan/search/trial.hpp"
#include "epilogue/expression.hpp"
#include "problem/rewrite.hpp"

namespace einfuse::cuda {
namespace {

constexpr std::int64_t kLeastBound = std::int64_t{1} << 30;
constexpr double kShareOfArrays = 0.25;

/// A problem that stores its sums adds them to what its outputs hold instead.
Problem accumulating(Problem problem) {
  for (std::size_t slot = 0; slot < problem.outputs.size(); ++slot) {
    const DType type = problem.outputs[slot].type;
    const int earlier = problem.graph.add(input_node(problem, problem.outputs[slot], type));
    problem.graph.results[slot] = add_pointwise(problem.graph, Op::kAdd, type, {problem.graph.results[slot], earlier});
  }
  return problem;
}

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
    Trial whole(context_, survey, [&](Context& inner) { plan_problem(problem, "map", inner); });
    const std::int64_t budget = tightened(bound, problem, whole.bytes());
    const std::int64_t before = buffers_.bytes_in_use();
    const Division division = division_within(budget, problem, whole, context_);
    if (division.bytes > bound && plan_peeled(bound, problem)) return buffers_.release_beyond(before);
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
    if (!problem.product || problem.batch_invariant || has_group_inputs(problem) || !selections_of(problem).empty())
      return false;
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
