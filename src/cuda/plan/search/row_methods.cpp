#include "cuda/plan/search/row_methods.hpp"

#include <algorithm>

#include "cuda/plan/cost/count_pass.hpp"
#include "cuda/plan/cost/model.hpp"
#include "cuda/plan/rows/narrow.hpp"
#include "cuda/plan/rows/split.hpp"
#include "cuda/plan/search/search.hpp"
#include "problem/rewrite.hpp"

namespace einfuse::cuda::rows {
namespace {

// The mode that counts parts comes on top of the planner's own.
constexpr int kMostModes = 58;
constexpr int kWidestPart = 256;

/// The modes that every reduction of the sums reduces and that a tile's columns can run along, the longest first.
std::vector<int> candidate_modes(const Problem& problem) {
  const std::vector<bool> needs = needs_sums(problem.graph);
  ModeSet common = full_modes(problem);
  bool reduces = false;
  for (const Node& node : problem.graph.nodes) {
    if (node.op == Op::kAccumulator && (full_modes(problem) & ~node.modes) != 0) return {};
    if (!is_reduction(node.op) || !needs[node.arguments[0]]) continue;
    if (node.type == DType::kBool) return {};
    common &= node.reduced;
    reduces = true;
  }
  const ModeLists lists = sort_modes(problem);
  std::vector<int> modes;
  for (std::vector<int> side : {lists.n, lists.m}) {
    std::erase_if(side, [&](int mode) { return !reduces || !contains(common, mode); });
    if (!side.empty()) modes.push_back(std::ranges::max(side, {}, [&](int mode) { return problem.extents[mode]; }));
  }
  return modes;
}

class MethodSearch {
 public:
  MethodSearch(const Problem& problem, const Family& family, const Context& context)
      : problem_(problem), family_(family), context_(context), forced_width_(context.options.part) {}

  std::optional<Method> run() {
    for (const int along : candidate_modes(problem_)) {
      // A routed kernel whose cluster shares a row takes far longer than its estimate, so parts come first.
      if (problem_.is_routed() && !has_group_inputs(problem_) && problem_.extents[along] > kWidestPart) {
        try_parts(along, RowMethod::kParts, Completion::kNone);
        if (best_) break;
      }
      if (allows(context_.options.reduce, RowMethod::kWhole)) try_whole(along);
      const bool holds_rows = best_.has_value();
      // The other methods have passes, which do not know a row's group.
      if (has_group_inputs(problem_)) continue;
      try_parts(along, RowMethod::kParts, Completion::kNone);
      try_parts(along, RowMethod::kRescale, Completion::kRescale);
      try_narrow(along);
      // Two products do not beat one that holds its rows whole.
      if (!holds_rows || context_.breadth() != Breadth::kMenu) try_parts(along, RowMethod::kTwice, Completion::kTwice);
    }
    return std::move(best_);
  }

 private:
  /// A row's bits depend on the method and on the width of its parts. Without estimates, only its length chooses them.
  [[nodiscard]] bool is_settled() const { return best_ && problem_.batch_invariant; }

  [[nodiscard]] double seconds_to_beat() const { return best_ ? best_->first.seconds : kNever; }

  /// The problem with its full outputs first, if all its reductions and outputs agree on what a row is.
  [[nodiscard]] std::optional<std::pair<Problem, std::size_t>> as_whole_rows(int along) const {
    const ModeSet full = full_modes(problem_);
    const std::vector<bool> needs = needs_sums(problem_.graph);
    for (const Node& node : problem_.graph.nodes) {
      if (is_selection(node.op)) return std::nullopt;
      if (is_reduction(node.op) && (node.reduced != mode_bit(along) || !needs[node.arguments[0]])) return std::nullopt;
    }
    Problem sorted = problem_;
    sorted.outputs.clear();
    sorted.graph.results.clear();
    std::size_t row_outputs = 0;
    for (const ModeSet modes : {full, full & ~mode_bit(along)}) {
      for (std::size_t slot = 0; slot < problem_.outputs.size(); ++slot) {
        const int result = problem_.graph.results[slot];
        if (modes_of(problem_.outputs[slot].strides) != modes || (problem_.graph.nodes[result].modes & ~modes) != 0)
          continue;
        sorted.outputs.push_back(problem_.outputs[slot]);
        sorted.graph.results.push_back(result);
        row_outputs += modes == full ? 0 : 1;
      }
    }
    if (sorted.outputs.size() < problem_.outputs.size()) return std::nullopt;
    return std::pair(std::move(sorted), row_outputs);
  }

  void try_whole(int along) {
    const auto whole = as_whole_rows(along);
    if (!whole) return;
    std::vector<int> widths{forced_width_.value_or(0)};
    if (problem_.batch_invariant && !forced_width_) widths = {128, 256, 64};
    for (const int width : widths) {
      if (is_settled()) return;
      const Goal goal{.rows = RowRequest{.whole = true, .width = width, .row_outputs = whole->second},
                      .method = RowMethod::kWhole,
                      .seconds_to_beat = seconds_to_beat()};
      if (auto choice = search(whole->first, family_, context_, goal)) best_ = {.first = std::move(*choice)};
    }
  }

  [[nodiscard]] std::vector<int> part_widths() const {
    if (forced_width_) return {*forced_width_};
    return problem_.batch_invariant ? std::vector{128, 64, 32} : std::vector{kWidestPart, 192, 128, 64, 32};
  }

  void try_parts(int along, RowMethod method, Completion completion) {
    constexpr int kNarrowestGoodPart = 128;
    if (!allows(context_.options.reduce, method)) return;
    const Model model(context_.gpu);
    std::optional<double> second_product;
    for (const int width : part_widths()) {
      // Narrow parts have many statistics; they serve where no wider tile fits.
      if (is_settled() || (best_ && width < kNarrowestGoodPart && problem_.extents[along] > width)) return;
      Steps trial{.buffers = context_.plan.buffers, .steps = {}};
      Context context{.gpu = context_.gpu, .options = context_.options, .plan = trial};
      auto cut = cut_rows(problem_, along, width, completion, trial.buffers);
      if (!cut) return;
      Goal goal{.rows = cut->request, .method = method, .seconds_to_beat = seconds_to_beat()};
      for (const Pass& pass : cut->sequel.passes) {
        if (pass.problem.product && !second_product) {
          const auto second = search(pass.problem, family_, context);
          if (!second) return;
          second_product = second->seconds;
        }
        goal.later_seconds += pass.problem.product ? *second_product : model.seconds(work_of(pass.problem));
      }
      if (cut->sequel.rescaling) goal.later_seconds += model.seconds(work_of(cut->sequel.rescaling->problem));
      context.survey = context_.survey;
      if (auto choice = search(cut->kernel, family_, context, goal))
        best_ = {std::move(*choice), std::move(cut->sequel)};
    }
  }

  /// It rounds twice, so it serves only rows that one kernel is slow to hold.
  void try_narrow(int along) {
    const std::optional<RowMethod>& forced = context_.options.reduce;
    if (forced ? forced != RowMethod::kNarrow : problem_.extents[along] <= kLongestPlainNorm) return;
    const std::optional<Norm> norm = problem_.batch_invariant ? std::nullopt : norm_of(problem_);
    if (!norm) return;
    for (const int width : forced_width_ ? std::vector{*forced_width_} : std::vector{256, 192, 128}) {
      Steps trial{.buffers = context_.plan.buffers, .steps = {}};
      auto narrow = narrow_rows(problem_, *norm, width, trial.buffers);
      if (!narrow) continue;
      const Goal goal{.rows = narrow->request,
                      .method = RowMethod::kNarrow,
                      .later_seconds = Model(context_.gpu).seconds(work_of(narrow->pass)),
                      .seconds_to_beat = seconds_to_beat()};
      const Context context{.gpu = context_.gpu, .options = context_.options, .plan = trial, .survey = context_.survey};
      if (auto choice = search(narrow->kernel, family_, context, goal))
        best_ = {std::move(*choice), {.passes = {{"normalise", std::move(narrow->pass)}}}};
      if (!goal.rows) return;
    }
  }

  const Problem& problem_;
  const Family& family_;
  const Context& context_;
  std::optional<int> forced_width_;
  std::optional<Method> best_;
};

}  // namespace

std::optional<Method> best_method(const Problem& problem, const Family& family, const Context& context) {
  const bool must_detour = !allows(context.options.detour, false) || context.options.split > 1;
  // The narrow method's kernel may itself take a detour.
  if ((must_detour && context.options.reduce != RowMethod::kNarrow) || problem.rank() > kMostModes) return std::nullopt;
  return MethodSearch(problem, family, context).run();
}

}  // namespace einfuse::cuda::rows
