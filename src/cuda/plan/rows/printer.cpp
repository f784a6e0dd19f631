#include "cuda/plan/rows/printer.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "cuda/codegen/epilogue_printer.hpp"
#include "cuda/plan/rows/fusion.hpp"
#include "cuda/plan/rows/split.hpp"
#include "problem/rewrite.hpp"

namespace einfuse::cuda::rows {
namespace {

/// Orders the reductions into phases and prints each. Values that vary along a part are local to `run`; the others
/// are members of `Row`, computed by the first `open` that needs them.
class PhasePrinter {
 public:
  PhasePrinter(KernelBuilder& kernel, const Arrangement& arrangement, int parts)
      : problem_(arrangement.problem),
        fusion_(*arrangement.rows),
        nodes_(fusion_.graph.nodes),
        cut_{.along = fusion_.along, .part = problem_.rank()},
        parts_(parts),
        expressions_(kernel, problem_, fusion_.graph),
        needs_sums_(needs_sums(fusion_.graph)),
        in_row_(nodes_.size()),
        held_(problem_.product->accumulators.size(), -1) {
    const std::vector<bool> needed = needed_by(fusion_.graph, fusion_.graph.results, true);
    for (int id = 0; id < std::ssize(nodes_); ++id) {
      if (needed[id] && takes_a_phase(id)) waiting_.push_back(id);
    }
  }

  void print(Members& members) {
    bool has_news = false;
    while (!waiting_.empty()) {
      // Local reductions go first, so that one exchange carries as many as it can.
      std::vector<int> fed = take_ready(false);
      if (!fed.empty()) {
        print_columns(fed);
        has_news = true;
      } else {
        fed = take_ready(true);
        print_parts(fed, std::exchange(has_news, false));
      }
      for (const int id : fed) {
        opening_.add("      row.v", id, " = at.template across_lanes<", reduction_of(nodes_[id]), ">(row.v", id,
                     ");\n");
        in_row_[id] = true;
      }
    }
    members.integer("kRanks", print_selection());
    print_last();

    Code summary;
    Code row;
    for (const int id : fusion_.summary) summary.add(" ", nodes_[id].type, " v", id, ";");
    for (int id = 0; id < std::ssize(nodes_); ++id) {
      if (in_row_[id] && std::ranges::count(fusion_.summary, id) == 0) row.add(" ", nodes_[id].type, " v", id, ";");
    }
    members.text(Code("  struct Summary {", summary, " };\n  struct Row : Summary {", row, " };\n"));
    members.type("RowInputs", ints_of(row_inputs_)).type("Phases", list_of(phases_));
    for (const auto& [name, body] : {std::pair("open", open_), std::pair("run", run_)}) {
      members.text(Code("  template <int kPhase, class View>\n  static EF_DEVICE void ", name,
                        "([[maybe_unused]] Words words, [[maybe_unused]] Row& row, [[maybe_unused]] View& at) {\n",
                        body, "  }\n"));
    }
  }

 private:
  using Test = std::function<bool(int)>;

  /// The merge of a single part is that part's value.
  [[nodiscard]] bool takes_a_phase(int id) const {
    if (counts_columns(fusion_.graph, nodes_[id]) || is_selection(nodes_[id].op)) return false;
    return is_reduction(nodes_[id].op) && (parts_ > 1 || !cut_.is_merge(nodes_[id]));
  }
  [[nodiscard]] bool is_element(int id) const { return contains(nodes_[id].modes, cut_.along); }
  [[nodiscard]] int place_of(int id) const {
    const auto found = std::ranges::find(held_, id);
    return found == held_.end() ? -1 : static_cast<int>(found - held_.begin());
  }

  /// The roots and what they need, in order, without looking behind the nodes that pass `is_given`.
  [[nodiscard]] std::vector<int> cone(const std::vector<int>& roots, const Test& is_given) const {
    std::vector<bool> needed(nodes_.size());
    for (const int root : roots) needed[root] = true;
    std::vector<int> ids;
    for (int id = static_cast<int>(nodes_.size()); id-- > 0;) {
      if (!needed[id]) continue;
      ids.push_back(id);
      if (is_given(id)) continue;
      for (const int argument : nodes_[id].arguments) needed[argument] = true;
    }
    std::ranges::reverse(ids);
    return ids;
  }

  [[nodiscard]] std::vector<int> arguments_of(const std::vector<int>& reductions) const {
    std::vector<int> arguments;
    arguments.reserve(reductions.size());
    for (const int id : reductions) arguments.push_back(nodes_[id].arguments[0]);
    return arguments;
  }

  /// Removes and returns the merges, or the local reductions, that wait for no other reduction.
  std::vector<int> take_ready(bool merges) {
    std::vector<int> ready;
    for (const int id : waiting_) {
      const std::vector<int> before = cone(nodes_[id].arguments, [](int) { return false; });
      const bool waits = std::ranges::find_first_of(before, waiting_) != before.end();
      if (!waits && cut_.is_merge(nodes_[id]) == merges) ready.push_back(id);
    }
    std::erase_if(waiting_, [&](int id) { return std::ranges::count(ready, id) > 0; });
    return ready;
  }

  [[nodiscard]] Code expression(int id, const Test& is_local) const {
    const Node& node = nodes_[id];
    std::vector<Code> arguments;
    for (const int argument : node.arguments) arguments.push_back(name_of(argument, is_local));
    if (counts_columns(fusion_.graph, node)) return Code("convert<", node.type, ">(at.columns())");
    if (node.op == Op::kIndex && node.type == DType::kI32) return "at.column()";
    if (is_reduction(node.op)) return arguments[0];
    const bool cheap = node.op == Op::kExp && node.slot == kUnderMaximum;
    return expressions_.of(id, arguments, are_narrow(problem_.outputs) && (cheap || are_narrow(fusion_.outputs)));
  }
  static Code name_of(int id, const Test& is_local) { return Code(is_local(id) ? "v" : "row.v", id); }

  static void note_input(const Node& node, std::vector<int>& slots) {
    if (node.op == Op::kInput && std::ranges::count(slots, node.slot) == 0) slots.push_back(node.slot);
  }

  void compute_in_row(int root) {
    for (const int id : cone({root}, [&](int given) -> bool { return in_row_[given]; })) {
      if (in_row_[id]) continue;
      note_input(nodes_[id], row_inputs_);
      opening_.add("      row.v", id, " = ", expression(id, [](int) { return false; }), ";\n");
      in_row_[id] = true;
    }
  }

  /// Prints the values that the roots need of one element, and returns them.
  std::vector<int> compute_elements(const std::vector<int>& roots) {
    const Test is_local = [&](int id) { return is_element(id); };
    std::vector<int> computed;
    for (const int id : cone(roots, [&](int given) { return !is_element(given) || place_of(given) >= 0; })) {
      if (!is_element(id)) {
        compute_in_row(id);
        continue;
      }
      const DType type = nodes_[id].type;
      note_input(nodes_[id], inputs_);
      body_.add("      const ", type, " v", id, " = ",
                place_of(id) < 0 ? expression(id, is_local)
                                 : Code("bit_cast<", type, ">(at.template accumulator<", place_of(id), ">())"),
                ";\n");
      computed.push_back(id);
    }
    return computed;
  }

  /// Replaces the sums by the furthest values that later phases need, if those fit their registers.
  void keep_for_later(const std::vector<int>& computed) {
    std::vector<int> roots = arguments_of(waiting_);
    for (const int id : fusion_.graph.results)
      roots.push_back(is_selection(nodes_[id].op) ? nodes_[id].arguments[0] : id);
    const auto is_computed = [&](int id) { return std::ranges::count(computed, id) > 0; };
    const Test is_at_hand = [&](int id) {
      return is_computed(id) || place_of(id) >= 0 || nodes_[id].op == Op::kAccumulator;
    };
    std::vector<int> kept = cone(roots, [&](int id) { return !is_element(id) || is_at_hand(id); });
    std::erase_if(kept, [&](int id) { return !is_element(id) || !is_at_hand(id) || !needs_sums_[id]; });
    const auto fits = [&](int id) {
      return is_computed(id) && size_of(nodes_[id].type) == size_of(problem_.product->sum_type);
    };
    if (kept.size() > held_.size() || !std::ranges::all_of(kept, fits)) return;
    kept.resize(held_.size(), -1);
    for (std::size_t place = 0; place < kept.size(); ++place) {
      if (kept[place] < 0 || kept[place] == held_[place]) continue;
      body_.add("      at.template keep<", place, ">(v", kept[place], ");\n");
    }
    held_ = kept;
  }

  void feed(const std::vector<int>& fed, const Test& is_local) {
    for (const int id : fed) {
      const Code reduction = reduction_of(nodes_[id]);
      opening_.add("      row.v", id, " = ", reduction, "::identity();\n");
      body_.add("      at.template reduce<", reduction, ">(row.v", id, ", ", name_of(nodes_[id].arguments[0], is_local),
                ");\n");
    }
  }

  void print_columns(const std::vector<int>& fed) {
    const std::vector<int> computed = compute_elements(arguments_of(fed));
    feed(fed, [&](int id) { return is_element(id); });
    keep_for_later(computed);
    end_phase("kColumns");
  }

  void print_parts(const std::vector<int>& fed, bool exchanges) {
    for (const int id : fusion_.summary) {
      if (nodes_[id].op == Op::kInput) compute_in_row(id);
    }
    const Test is_local = [&](int id) { return contains(nodes_[id].modes, cut_.part); };
    for (const int id : cone(arguments_of(fed), [&](int given) { return !is_local(given) || takes_a_phase(given); })) {
      if (is_local(id)) {
        body_.add("      const ", nodes_[id].type, " v", id, " = ",
                  takes_a_phase(id) ? Code("at.summary.v", id) : expression(id, is_local), ";\n");
      } else {
        compute_in_row(id);
      }
    }
    feed(fed, is_local);
    end_phase(exchanges ? "kNewSummaries" : "kSummaries");
  }

  /// Returns the count of ranks, or 0 if there is no selection.
  int print_selection() {
    const Node& last = nodes_[fusion_.graph.results.back()];
    if (!is_selection(last.op)) return 0;
    if (const int x = last.arguments[0]; held_[0] != x) {
      compute_elements({x});
      body_.add("      at.template keep<0>(", name_of(x, [&](int id) { return is_element(id); }), ");\n");
      end_phase("kColumns");
    }
    return last.slot;
  }

  void print_last() {
    const std::vector<int>& results = fusion_.graph.results;
    const std::vector<int> staged(results.begin(), results.begin() + std::ssize(problem_.outputs));
    compute_elements(staged);
    for (std::size_t slot = 0; slot < staged.size(); ++slot) {
      const Code value = name_of(staged[slot], [&](int id) { return is_element(id); });
      body_.add("      at.template store<", slot, ">(", value, ");\n");
    }
    for (std::size_t slot = 0; slot < fusion_.outputs.size(); ++slot) {
      const int id = results[staged.size() + slot];
      if (is_selection(nodes_[id].op)) continue;
      compute_in_row(id);
      opening_.add("      at.template store<", slot, ">(row.v", id, ");\n");
    }
    end_phase("kColumns");
  }

  void end_phase(std::string_view over) {
    const Code start = Code("    if constexpr (kPhase == ", phases_.size(), ") {\n");
    open_.add(start, std::exchange(opening_, {}), "    }\n");
    run_.add(start, std::exchange(body_, {}), "    }\n");
    phases_.push_back(Code("RowPhase<Over::", over, ", ", ints_of(std::exchange(inputs_, {})), ">"));
  }

  const Problem& problem_;
  const RowFusion& fusion_;
  const std::vector<Node>& nodes_;
  Cut cut_;
  int parts_;
  Expressions expressions_;
  std::vector<bool> needs_sums_;
  std::vector<int> waiting_;  ///< The reductions that no phase has fed yet.
  std::vector<bool> in_row_;
  std::vector<int> held_;  ///< The node that has replaced each accumulator, or -1.
  std::vector<int> row_inputs_;
  std::vector<Code> phases_;
  Code open_;
  Code run_;

  // Of the phase being printed.
  Code opening_;
  Code body_;
  std::vector<int> inputs_;
};

}  // namespace

std::string declare_rows(const Choice& choice, Printing& printing, std::span<const int> modes) {
  const Arrangement& arrangement = choice.arrangement;
  const RowFusion& fusion = *arrangement.rows;
  const Tiling& tiling = choice.spec.tiling;
  KernelBuilder& kernel = printing.kernel;

  Members epilogue = declare_tensors(kernel, arrangement.problem, modes);
  epilogue.type("RowOutputs", tensors_of(kernel, fusion.outputs, modes));
  const int parts = parts_of(fusion, tiling);
  const int most_parts = tiling.elastic() && fusion.request.whole ? kLargestCluster : parts;
  PhasePrinter(kernel, arrangement, most_parts).print(epilogue);

  Members rows;
  rows.integer("kMode", printing.number_of(fusion.along));
  rows.integer("kMostParts", most_parts).type("Parts", most_parts > 1 ? printing.size(parts) : "Fixed<1>");
  rows.flag("kStoresParts", !fusion.request.whole).integer("kInboxes", inboxes_of(tiling));
  rows.type("ExchangeOffset", printing.size(choice.spec.shared_memory().exchange));
  rows.integer("kMessageBytes", message_bytes_of(fusion, tiling));
  printing.config.type("Graph", kernel.declare("Epilogue", epilogue)).type("Rows", kernel.declare("RowLayout", rows));

  const std::string& mode = choice.arrangement.problem.mode_names[fusion.along];
  const bool selects = is_selection(fusion.graph.nodes[fusion.graph.results.back()].op);
  if (!fusion.request.whole)
    return concat(selects ? "selects along " : "reduces ", mode, " in parts of ", tiling.width);
  return concat("reduces ", mode, " whole in a ",
                tiling.cluster.columns > 1 ? "cluster"
                : tiling.group_columns > 1 ? "block"
                                           : "warpgroup");
}

}  // namespace einfuse::cuda::rows
