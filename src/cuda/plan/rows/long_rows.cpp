#include "cuda/plan/rows/long_rows.hpp"

#include <algorithm>
#include <utility>

#include "core/integers.hpp"
#include "core/types.hpp"
#include "cuda/codegen/epilogue_printer.hpp"
#include "cuda/plan/rewrite/selection.hpp"
#include "cuda/plan/rows/fusion.hpp"
#include "cuda/plan/rows/split.hpp"

namespace einfuse::cuda::rows {
namespace {

// A softmax over shorter rows is rounded once.
constexpr std::int64_t kLongestExactRow = 2048;
// Each rank takes the kernel a pass over its tile, and more candidates would be as large as the product.
constexpr int kMostFusedRanks = 32;

/// Whether the node is a softmax as the front end writes it. Its factors are at most 1, so they magnify no rounding.
bool is_softmax(const Graph& graph, int id, int along) {
  const Node& node = graph.nodes[id];
  const auto argument = [&](const Node& of, int position) -> const Node& {
    return graph.nodes[of.arguments[position]];
  };
  if (node.op == Op::kWhere) {
    return !contains(argument(node, 0).modes | argument(node, 1).modes, along) &&
           is_softmax(graph, node.arguments[2], along);
  }
  if (node.op != Op::kMultiply || argument(node, 0).op != Op::kExp || argument(node, 1).op != Op::kDivide) return false;
  const Node& difference = argument(argument(node, 0), 0);
  const Node& one = argument(argument(node, 1), 0);
  const Node& divisor = argument(argument(node, 1), 1);
  if (one.op != Op::kConstant || one.value.real != 1 || divisor.op != Op::kAdd) return false;
  const Node& sum = argument(divisor, 0);
  const Node& zero = argument(divisor, 1);
  return sum.op == Op::kReduceSumExp && difference.op == Op::kSubtract && difference.arguments == sum.arguments &&
         zero.op == Op::kSubtract && zero.arguments[0] == zero.arguments[1];
}

/// Nodes and the tensors that they are stored to.
struct Stores {
  std::vector<int> nodes;
  std::vector<Tensor> tensors;

  void add(int node, Tensor tensor) {
    nodes.push_back(node);
    tensors.push_back(std::move(tensor));
  }
  Stores operator+(const Stores& other) const {
    Stores both = *this;
    for (std::size_t i = 0; i < other.nodes.size(); ++i) both.add(other.nodes[i], other.tensors[i]);
    return both;
  }
};

class Cutter {
 public:
  Cutter(const Problem& problem, int along, int width, Completion completion, Buffers& buffers)
      : original_(problem), problem_(problem), width_(width), completion_(completion), buffers_(buffers) {
    cut_ = {.along = along,
            .part = add_mode(problem_, ceil_div(problem.extents[along], width), "part"),
            .reuses_exponentials = completion == Completion::kRescale,
            .avoids_waits = true};
    problem_.graph = split_reductions(problem.graph, cut_);
    needs_sums_ = needs_sums(problem_.graph);
    for (const Node& node : nodes()) {
      is_late_.push_back((is_reduction(node.op) && !cut_.is_local(node)) ||
                         std::ranges::any_of(node.arguments, [&](int id) -> bool { return is_late_[id]; }));
    }
  }

  std::optional<LongRows> rewrite() {
    if (!sort_results()) return std::nullopt;
    if (completion_ == Completion::kTwice) {
      late_ = std::exchange(early_, {}) + late_;
      // Both products must give the same bits, or an element would differ from the maximum that it is.
      problem_.batch_invariant = true;
    }
    const Stores merged = temporaries(arguments_of_late_results());
    const Stores statistics = temporaries(locals_under((merged + small_).nodes));
    if (statistics.nodes.empty() && selected_ < 0) return std::nullopt;
    Stores exponential;
    if (completion_ == Completion::kRescale) exponential.add(exponential_under(late_.nodes[0]), late_.tensors[0]);

    Sequel sequel;
    std::vector<Pass>& passes = sequel.passes;
    const Stores candidates = selected_ < 0 ? Stores{} : add_merge_of_candidates(passes);
    LongRows result{.kernel = kernel(early_ + exponential, statistics, candidates),
                    .request = {.width = width_, .row_outputs = statistics.nodes.size() + candidates.nodes.size()}};
    if (!merged.nodes.empty()) passes.push_back({"merge parts", pass(merged, statistics)});
    if (completion_ == Completion::kTwice) passes.push_back({"product", second_product(merged)});
    if (completion_ == Completion::kRescale) {
      sequel.rescaling = {pass(late_, merged + exponential), cut_.along, cut_.part, width_};
    }
    // These come last, since they may overwrite inputs.
    if (!small_.nodes.empty()) {
      passes.push_back({"merge parts", pass(small_, statistics)});
      if (reads_what_is_overwritten(passes.back().problem, early_ + late_)) return std::nullopt;
    }
    if (!merged.nodes.empty() && reads_what_is_overwritten(pass(merged, statistics), early_ + exponential)) {
      return std::nullopt;
    }
    result.sequel = std::move(sequel);
    return result;
  }

 private:
  [[nodiscard]] const std::vector<Node>& nodes() const { return problem_.graph.nodes; }

  /// False if the results, or the reductions under them, do not suit the completion.
  bool sort_results() {
    for (int id = 0; id < std::ssize(nodes()); ++id) {
      if (cut_.is_local(nodes()[id]) && is_late_[id]) return false;
    }
    for (std::size_t slot = 0; slot < problem_.outputs.size(); ++slot) {
      const int id = problem_.graph.results[slot];
      const Tensor& output = problem_.outputs[slot];
      if (nodes()[id].op == Op::kReduceTop && (std::exchange(selected_, slot) >= 0 || !can_select(nodes()[id])))
        return false;
      if (is_selection(nodes()[id].op)) continue;
      if (needs_sums_[id] && modes_of(output.strides) != full_modes(original_)) return false;
      // The kernel has the inputs of such a result at hand, and a pass would read them again.
      const bool rides_along = completion_ == Completion::kNone && !is_late_[id] && !early_.nodes.empty() &&
                               modes_of(output.strides) == full_modes(original_);
      (!needs_sums_[id] && !rides_along ? small_ : is_late_[id] ? late_ : early_).add(id, output);
      if (completion_ != Completion::kRescale || !needs_sums_[id] || !is_late_[id]) continue;
      if (!is_softmax(original_.graph, original_.graph.results[slot], cut_.along)) return false;
      if (!is_floating(output.type) || size_of(output.type) == 1) return false;
    }
    // A selection destroys the sums.
    if (selected_ >= 0 && !(early_ + late_).nodes.empty()) return false;
    if (completion_ == Completion::kRescale) return late_.nodes.size() == 1;
    return late_.nodes.empty() == (completion_ == Completion::kNone);
  }

  [[nodiscard]] bool can_select(const Node& top) const {
    return cut_.is_local(top) && top.type == DType::kF32 && size_of(problem_.product->sum_type) == size_of(top.type) &&
           top.slot <= std::min(kMostFusedRanks, width_);
  }

  /// Returns what the kernel stores for that pass.
  Stores add_merge_of_candidates(std::vector<Pass>& passes) {
    auto [values, positions, merge] =
        candidates_of(original_, selected_, problem_.extents[cut_.part], DType::kI32, buffers_);
    passes.push_back({"merge parts", std::move(merge)});
    Stores stores;
    for (Tensor* tensor : {&values, &positions}) {
      tensor->strides.push_back(0);
      stores.add(problem_.graph.results[selected_ + stores.nodes.size()], std::move(*tensor));
    }
    return stores;
  }

  [[nodiscard]] std::vector<int> arguments_of_late_results() const {
    const std::vector<bool> needed = needed_by(problem_.graph, late_.nodes, false);
    std::vector<int> found;
    for (std::size_t id = 0; id < needed.size(); ++id) {
      if (!needed[id] || !needs_sums_[id]) continue;
      for (const int argument : nodes()[id].arguments) {
        if (is_late_[argument] && !needs_sums_[argument] && std::ranges::count(found, argument) == 0) {
          found.push_back(argument);
        }
      }
    }
    return found;
  }

  [[nodiscard]] std::vector<int> locals_under(const std::vector<int>& roots) const {
    const std::vector<bool> needed = needed_by(problem_.graph, roots, true);
    std::vector<int> locals;
    for (int id = 0; id < std::ssize(needed); ++id) {
      if (needed[id] && cut_.is_local(nodes()[id])) locals.push_back(id);
    }
    return locals;
  }

  [[nodiscard]] int exponential_under(int softmax) const {
    const Node& node = nodes()[softmax];
    return node.op == Op::kWhere ? exponential_under(node.arguments[2]) : node.arguments[0];
  }

  /// The kernel's rows are the fastest, so that its stores coalesce.
  Stores temporaries(const std::vector<int>& ids) {
    const ModeLists lists = sort_modes(original_);
    const bool swaps = std::ranges::count(lists.m, cut_.along) > 0;
    std::vector<int> order = swaps ? lists.n : lists.m;
    std::ranges::reverse(order);
    for (const std::vector<int>& rest : {swaps ? lists.m : lists.n, lists.batch, std::vector{cut_.part}}) {
      order.insert(order.end(), rest.rbegin(), rest.rend());
    }
    Stores stores;
    for (const int id : ids) {
      std::vector<int> modes = order;
      std::erase_if(modes, [&](int mode) { return !contains(nodes()[id].modes, mode); });
      stores.add(id, add_temporary(buffers_, problem_, nodes()[id].type, modes));
    }
    return stores;
  }

  /// In the kernel, a statistic's stride along the cut mode steps from part to part.
  [[nodiscard]] Problem kernel(const Stores& full, Stores statistics, const Stores& candidates) const {
    for (Tensor& tensor : statistics.tensors) std::swap(tensor.strides[cut_.along], tensor.strides[cut_.part]);
    const Stores all = full + statistics + candidates;
    return without_parts(extracted(problem_, all.nodes, all.tensors));
  }

  [[nodiscard]] Problem without_parts(Problem problem) const {
    problem.extents[cut_.part] = 1;
    return simplified(std::move(problem));
  }

  [[nodiscard]] Problem reading(const Stores& wanted, const Stores& given) const {
    Problem problem = problem_;
    for (std::size_t i = 0; i < given.nodes.size(); ++i) {
      const int id = given.nodes[i];
      problem.graph.nodes[id] = input_node(problem, given.tensors[i], nodes()[id].type);
    }
    return extracted(std::move(problem), wanted.nodes, wanted.tensors);
  }

  [[nodiscard]] Problem pass(const Stores& wanted, const Stores& given) const {
    Problem problem = reading(wanted, given);
    problem.product.reset();
    problem.batch_invariant = original_.batch_invariant;
    return problem;
  }

  [[nodiscard]] Problem second_product(const Stores& merged) const { return without_parts(reading(late_, merged)); }

  [[nodiscard]] bool reads_what_is_overwritten(const Problem& pass, const Stores& written) const {
    return std::ranges::any_of(pass.inputs, [&](const Tensor& input) {
      return input.strides[cut_.part] == 0 &&
             std::ranges::any_of(written.tensors, [&](const Tensor& output) { return may_alias(output, input); });
    });
  }

  const Problem& original_;
  Problem problem_;  ///< With the mode that counts parts, and with split reductions.
  int width_;
  Completion completion_;
  Buffers& buffers_;
  Cut cut_;
  std::vector<bool> needs_sums_;
  std::vector<bool> is_late_;  ///< Whether each node waits for a reduction that is not local.
  Stores early_;               ///< The results that need the sums and are not late.
  Stores late_;                ///< Those that need the sums and are.
  Stores small_;               ///< The others, but for a selection's.
  int selected_ = -1;          ///< The output that takes a selection's values.
};

}  // namespace

ModeSet full_modes(const Problem& problem) { return (mode_bit(problem.rank()) - 1) & ~problem.product->contracted; }

std::optional<LongRows> cut_rows(const Problem& problem, int along, int width, Completion completion,
                                 Buffers& buffers) {
  if (completion == Completion::kRescale && problem.extents[along] <= kLongestExactRow) return std::nullopt;
  // Cutting is slow, and most epilogues have a full result that waits for a reduction.
  const std::vector<int> phases = phases_of(problem.graph);
  const std::vector<bool> needs = needs_sums(problem.graph);
  const auto is_late = [&](int result) { return needs[result] && phases[result] > 0; };
  if (completion == Completion::kNone && std::ranges::any_of(problem.graph.results, is_late)) return std::nullopt;
  return Cutter(problem, along, width, completion, buffers).rewrite();
}

}  // namespace einfuse::cuda::rows
