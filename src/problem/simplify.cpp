// The canonical form of a Problem: as few modes as its tensors and nodes allow.
#include <algorithm>

#include "epilogue/builder.hpp"
#include "problem/problem.hpp"

namespace einfuse {
namespace {

/// Everything in a Problem that has an entry per mode.
struct ModeTables {
  std::vector<Strides*> strides;
  std::vector<ModeSet*> sets;
  std::vector<const Coding*> codings;

  explicit ModeTables(Problem& problem) : strides(strides_in(problem)) {
    if (std::optional<Product>& product = problem.product) {
      sets = {&product->contracted};
      if (product->groups) sets.insert(sets.end(), {&product->groups->rows, &product->groups->mode});
      for (std::optional<Coding>& coding : product->codings) {
        if (!coding) continue;
        sets.push_back(&coding->packed);
        codings.push_back(&*coding);
      }
    }
    for (Node& node : problem.graph.nodes) sets.insert(sets.end(), {&node.modes, &node.reduced});
  }
};

void remove_mode(Problem& problem, const ModeTables& tables, int mode) {
  problem.extents.erase(problem.extents.begin() + mode);
  problem.mode_names.erase(problem.mode_names.begin() + mode);
  for (Strides* strides : tables.strides) strides->erase(strides->begin() + mode);
  const ModeSet below = mode_bit(mode) - 1;
  for (ModeSet* set : tables.sets) *set = (*set & below) | ((*set >> 1U) & ~below);
}

bool can_merge(const Problem& problem, const ModeTables& tables, int outer, int inner) {
  const auto continues = [&](const Strides* strides) {
    return (*strides)[outer] == (*strides)[inner] * problem.extents[inner];
  };
  const auto treats_alike = [&](const ModeSet* set) { return contains(*set, outer) == contains(*set, inner); };
  const auto has_blocks = [&](const Coding* coding) {
    return coding->blocks[outer] != 0 || coding->blocks[inner] != 0;
  };
  return outer != inner && std::ranges::none_of(tables.codings, has_blocks) &&
         std::ranges::all_of(tables.strides, continues) && std::ranges::all_of(tables.sets, treats_alike);
}

/// Merges one pair of modes into the inner one, if there is such a pair.
bool merge_a_pair(Problem& problem, const ModeTables& tables) {
  for (int outer = 0; outer < problem.rank(); ++outer) {
    for (int inner = 0; inner < problem.rank(); ++inner) {
      if (!can_merge(problem, tables, outer, inner)) continue;
      problem.extents[inner] *= problem.extents[outer];
      problem.mode_names[inner].insert(0, problem.mode_names[outer]);
      remove_mode(problem, tables, outer);
      return true;
    }
  }
  return false;
}

}  // namespace

std::vector<Strides*> strides_in(Problem& problem) {
  std::vector<Strides*> all;
  if (std::optional<Product>& product = problem.product) {
    for (Tensor* operand : product->operands()) all.push_back(&operand->strides);
    if (product->groups) all.push_back(&product->groups->ends.strides);
    for (std::optional<Lookup>& lookup : product->lookups) {
      if (lookup) all.insert(all.end(), {&lookup->index.strides, &lookup->strides});
    }
    for (std::optional<Coding>& coding : product->codings) {
      if (!coding) continue;
      all.push_back(&coding->blocks);
      for (Tensor& table : coding->tables) all.push_back(&table.strides);
    }
  }
  for (Tensor& input : problem.inputs) all.push_back(&input.strides);
  for (Tensor& output : problem.outputs) all.push_back(&output.strides);
  for (Strides& index : problem.indices) all.push_back(&index);
  return all;
}

Problem simplified(Problem problem) {
  problem.mode_names.resize(problem.extents.size());
  const ModeTables tables(problem);
  for (int mode = problem.rank(); mode-- > 0;) {
    if (problem.extents[mode] == 1) remove_mode(problem, tables, mode);
  }
  while (merge_a_pair(problem, tables)) {
  }
  const auto is_empty_reduction = [](const Node& node) { return is_reduction(node.op) && node.reduced == 0; };
  if (std::ranges::any_of(problem.graph.nodes, is_empty_reduction)) problem.graph = rebuilt(problem.graph);
  return problem;
}

std::vector<SelectionOutputs> selections_of(const Problem& problem) {
  const std::vector<int>& results = problem.graph.results;
  std::vector<SelectionOutputs> selections;
  for (int output = 0; output < std::ssize(results); ++output) {
    // Each selection's positions are stored straight after its values.
    if (problem.graph.nodes[results[output]].op == Op::kReduceTop)
      selections.push_back({results[output], output, output + 1});
  }
  return selections;
}

ModeLists sort_modes(const Problem& problem) {
  ModeLists lists;
  const std::optional<Product>& product = problem.product;
  for (int mode = 0; mode < problem.rank(); ++mode) {
    if (product && product->groups && contains(product->groups->mode, mode)) {
      if (product->groups->sums_rows) lists.batch.push_back(mode);
    } else if (product && contains(product->contracted, mode)) {
      lists.k.push_back(mode);
    } else if (!product || product->a.strides[mode] == 0) {
      lists.n.push_back(mode);
    } else {
      (product->b.strides[mode] == 0 ? lists.m : lists.batch).push_back(mode);
    }
  }
  return lists;
}

}  // namespace einfuse
