// Cuts a problem into passes that one kernel each can run.
//
// An output may be the same memory as an input of the same modes. So every reduction is finished before any output is
// written, unless one kernel does both, and outputs of the same modes are written in one pass.
#include "cuda/plan/map/map.hpp"

#include <algorithm>
#include <utility>

#include "cuda/codegen/epilogue_printer.hpp"
#include "cuda/plan/map/layout.hpp"
#include "cuda/plan/map/sections.hpp"
#include "cuda/plan/map/sweep.hpp"
#include "cuda/plan/map/transpose.hpp"
#include "cuda/plan/rewrite/complex.hpp"
#include "einfuse/error.hpp"
#include "problem/rewrite.hpp"

namespace einfuse::cuda {
namespace map {
namespace {

/// Pruned and simplified, with only the modes that something has, and nodes whose modes are exactly their leaves'.
Problem normalised(Problem problem) {
  problem = pruned(std::move(problem));
  ModeSet used = 0;
  for (const Tensor& output : problem.outputs) used |= modes_of(output.strides);
  for (Node& node : problem.graph.nodes) {
    node.modes = 0;
    if (node.op == Op::kInput) node.modes = modes_of(problem.inputs[node.slot].strides);
    if (node.op == Op::kIndex) node.modes = modes_of(problem.indices[node.slot]);
    for (const int argument : node.arguments) node.modes |= problem.graph.nodes[argument].modes & ~node.reduced;
    used |= node.modes | node.reduced;
  }
  for (int mode = 0; mode < problem.rank(); ++mode) {
    if (!contains(used, mode)) problem.extents[mode] = 1;
  }
  return pruned(simplified(std::move(problem)));
}

std::vector<int> reductions_of(const Graph& graph) {
  std::vector<int> reductions;
  for (int id = 0; id < std::ssize(graph.nodes); ++id) {
    if (is_reduction(graph.nodes[id].op)) reductions.push_back(id);
  }
  return reductions;
}

/// The reductions that wait for no other and have the first one's modes.
std::vector<int> first_reductions(const Graph& graph) {
  const std::vector<int> phases = phases_of(graph);
  std::vector<int> reductions = reductions_of(graph);
  const Node& first = graph.nodes[reductions.front()];
  std::erase_if(reductions, [&](int id) {
    return phases[id] > 0 || graph.nodes[id].reduced != first.reduced || graph.nodes[id].modes != first.modes;
  });
  return reductions;
}

/// Whether all reductions and outputs agree on what a row is.
bool is_one_sweep(const Problem& problem, ModeSet reduced) {
  const ModeSet all = all_modes(problem);
  const ModeSet kept = all & ~reduced;
  const auto fits_node = [&](const Node& node) {
    return !is_reduction(node.op) || (node.reduced == reduced && node.modes == kept);
  };
  const auto fits_output = [&](const Tensor& output) {
    return modes_of(output.strides) == kept || modes_of(output.strides) == all;
  };
  return std::ranges::all_of(problem.graph.nodes, fits_node) && std::ranges::all_of(problem.outputs, fits_output);
}

class Passes {
 public:
  Passes(std::string_view purpose, Context& context)
      : purpose_(purpose), context_(context), longest_axis_(longest_axis(context)) {}

  /// `is_final` says that the outputs' layout is the caller's, which a further pass may be needed to reach.
  void plan(const Problem& given, bool is_final) {
    const Buffers& buffers = context_.plan.buffers;
    const Problem problem = normalised(with_complex_outputs(with_complex_inputs(given, buffers), buffers));
    const std::vector<int> reductions = reductions_of(problem.graph);
    const ModeSet reduced = reductions.empty() ? 0 : problem.graph.nodes[reductions.front()].reduced;
    const ModeSet kept = all_modes(problem) & ~reduced;
    if (!is_one_sweep(problem, reduced)) {
      reduced == 0 ? plan_each_shape(problem) : plan_first_reductions(problem);
    } else if (elements_in(problem, kept) > longest_axis_) {
      for (const Problem& half : halves(problem, kept)) plan(half, is_final);
    } else if (reduced == 0) {
      std::optional<Step> step = transpose_step(problem, purpose_, context_);
      add(step ? std::move(*step) : sweep_step(problem, arrange_sweep(problem, 0, context_), purpose_, context_));
    } else {
      plan_rows(problem, reduced, is_final);
    }
  }

 private:
  void add(Step step) {
    context_.plan.steps.push_back(std::move(step));
    check_count_of(context_.plan.steps);
  }

  /// One pointwise pass for each set of modes that some output has.
  void plan_each_shape(const Problem& problem) {
    std::vector<ModeSet> shapes;
    for (const Tensor& output : problem.outputs) {
      if (std::ranges::count(shapes, modes_of(output.strides)) == 0) shapes.push_back(modes_of(output.strides));
    }
    if (shapes.size() == 1) throw Error("internal error: a result varies along a mode that its output lacks");
    for (const ModeSet shape : shapes) {
      std::vector<int> results;
      std::vector<Tensor> outputs;
      for (std::size_t slot = 0; slot < problem.outputs.size(); ++slot) {
        if (modes_of(problem.outputs[slot].strides) != shape) continue;
        results.push_back(problem.graph.results[slot]);
        outputs.push_back(problem.outputs[slot]);
      }
      plan(extracted(problem, std::move(results), std::move(outputs)), true);
    }
  }

  void plan_rows(const Problem& problem, ModeSet reduced, bool is_final) {
    constexpr std::int64_t kRowsWorthTransposing = 1 << 16;
    const bool is_too_long = elements_in(problem, reduced) > longest_axis_;
    const Sweep sweep = is_too_long ? Sweep{.parts = 2} : arrange_sweep(problem, reduced, context_);
    if (sweep.parts > 1) {
      if (first_reductions(problem.graph) != reductions_of(problem.graph)) return plan_first_reductions(problem);
      return plan_parts(problem, sweep, is_too_long ? reduced : 0);
    }
    if (is_final && !problem.batch_invariant &&
        elements_in(problem, all_modes(problem) & ~reduced) >= kRowsWorthTransposing && scatters(problem, sweep)) {
      return plan_first_reductions(problem);
    }
    add(sweep_step(problem, sweep, purpose_, context_));
  }

  /// A temporary for each of the reductions, in the order of an input if one has all their modes; `slowest` follows.
  std::vector<Tensor> temporaries_for(const Problem& problem, const std::vector<int>& reductions, int slowest = -1) {
    const Node& first = problem.graph.nodes[reductions.front()];
    const auto guide = std::ranges::find_if(problem.inputs, [&](const Tensor& input) {
      return (first.modes & ~modes_of(input.strides)) == 0 && (first.reduced & modes_of(input.strides)) != 0;
    });
    std::vector<int> order =
        in_order_of(guide == problem.inputs.end() ? Strides(problem.extents.size()) : guide->strides, first.modes);
    if (slowest >= 0) order.push_back(slowest);
    std::vector<Tensor> temporaries;
    temporaries.reserve(reductions.size());
    for (const int id : reductions) {
      temporaries.push_back(add_temporary(context_.plan.buffers, problem, problem.graph.nodes[id].type, order));
    }
    return temporaries;
  }

  /// Finishes the first reductions into temporaries, then plans the rest, which reads those.
  void plan_first_reductions(Problem problem) {
    const std::vector<int> reductions = first_reductions(problem.graph);
    const std::vector<Tensor> temporaries = temporaries_for(problem, reductions);
    plan(extracted(problem, reductions, temporaries), false);
    for (std::size_t i = 0; i < reductions.size(); ++i) {
      problem.graph.nodes[reductions[i]] = input_node(problem, temporaries[i], temporaries[i].type);
    }
    plan(problem, true);
  }

  /// Reduces parts of each row into temporaries, then plans the rest, which merges the parts. They are the sweep's,
  /// or else halves along one of the modes `to_halve`.
  void plan_parts(Problem problem, const Sweep& sweep, ModeSet to_halve) {
    const int part = add_mode(problem, sweep.parts, "part");
    const std::vector<int> reductions = reductions_of(problem.graph);
    const std::vector<Tensor> temporaries = temporaries_for(problem, reductions, part);
    const Problem partial = extracted(problem, reductions, temporaries);
    if (to_halve == 0) {
      add(sweep_step(partial, sweep, purpose_, context_));
    } else {
      std::int64_t position = 0;
      for (const Problem& half : halves(partial, to_halve)) {
        plan(sliced(half, part, position, position + 1), false);
        ++position;
      }
    }
    std::size_t next = 0;
    problem.graph = rewritten(problem.graph, [&](Graph& graph, Node node, int) {
      if (is_reduction(node.op)) {
        node.arguments = {graph.add(input_node(problem, temporaries[next++], node.type))};
        node.reduced = mode_bit(part);
      }
      return graph.add(std::move(node));
    });
    plan(problem, true);
  }

  std::string_view purpose_;
  Context& context_;
  std::int64_t longest_axis_;
};

}  // namespace
}  // namespace map

void plan_map(const Problem& problem, std::string_view purpose, Context& context) {
  const Problem plain = pruned(with_plain_reductions(problem));
  const std::vector<Problem> sections = map::sections_of(plain, context.plan.buffers);
  map::Passes passes(purpose, context);
  for (const Problem& section : sections) passes.plan(section, true);
  if (sections.empty()) passes.plan(plain, true);
}

}  // namespace einfuse::cuda
