#include <algorithm>
#include <cstdlib>

#include "core/integers.hpp"
#include "cuda/codegen/epilogue_printer.hpp"
#include "cuda/plan/map/layout.hpp"
#include "cuda/plan/map/sweep.hpp"
#include "problem/rewrite.hpp"

namespace einfuse::cuda::map {
namespace {

/// A guided sweep's chunks may start anywhere in a tensor that does not follow the guide.
int width_of(const Problem& problem, const Tensor& tensor, const Sweep& sweep, const Buffers& buffers) {
  if (sweep.guide < 0) return aligned_width(buffers, tensor, sweep.lead(), sweep.vector);
  return follows_guide(problem, sweep, tensor, buffers) ? sweep.vector : 1;
}

Code load_of(KernelBuilder& kernel, const Problem& problem, const Tensor& input, const Sweep& sweep,
             const Buffers& buffers) {
  const int size = size_of(input.type);
  const int width = width_of(problem, input, sweep, buffers);
  const bool misaligned =
      stride_of(input, sweep.lead()) == 1 && sweep.vector * size == kVectorBytes && width * size < 8;
  std::int64_t begin = 0;
  std::int64_t end = size;
  bool has_gaps = false;
  for (const int mode : in_order_of(input.strides, modes_of(input.strides))) {
    has_gaps |= std::abs(input.strides[mode]) * size > end - begin;
    const std::int64_t reach = (problem.extents[mode] - 1) * input.strides[mode] * size;
    (reach < 0 ? begin : end) += reach;
  }
  if (!misaligned || has_gaps || !sweep.indexed.empty()) return pieces_of(width);
  const Code first = kernel.word(begin);
  return Code("map::Window<", first, ", ", kernel.word(end), ">");
}

std::vector<int> inputs_of(const Graph& graph, const std::vector<int>& roots) {
  const std::vector<bool> needed = needed_by(graph, roots, false);
  std::vector<int> inputs;
  for (std::size_t id = 0; id < needed.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (needed[id] && node.op == Op::kInput && std::ranges::count(inputs, node.slot) == 0) inputs.push_back(node.slot);
  }
  return inputs;
}

/// Declares the outputs that have the reduced modes, or those that lack them, and the inputs that they need. Returns
/// their nodes.
std::vector<int> declare_outputs(Members& config, const Problem& problem, const Sweep& sweep, bool per_element) {
  std::vector<int> outputs;
  std::vector<int> results;
  for (int slot = 0; slot < std::ssize(problem.outputs); ++slot) {
    if ((!sweep.reduced.empty() && problem.outputs[slot].strides[sweep.reduced.front()] != 0) != per_element) continue;
    outputs.push_back(slot);
    results.push_back(problem.graph.results[slot]);
  }
  const std::string_view kind = per_element ? "Element" : "Row";
  config.type(Code(kind, "Outputs"), ints_of(outputs));
  config.type(Code(kind, "Inputs"), ints_of(inputs_of(problem.graph, results)));
  return results;
}

void declare_routing(KernelBuilder& kernel, Members& config, const Problem& problem, const Sweep& sweep,
                     std::span<const int> modes) {
  std::vector<Code> lookups;
  lookups.reserve(sweep.indexed.size());
  for (const auto& [slot, index_slot, lookup] : sweep.indexed)
    lookups.push_back(
        Code("map::IndexedInput<", slot, ", ", index_slot, ", ", declare_lookup(kernel, lookup, modes), ">"));
  config.type("Lookups", list_of(lookups)).integer("kGroupSlot", sweep.group_slot);
  if (sweep.group_slot >= 0)
    config.type("GroupPitch", kernel.word(reduced_length(problem, sweep) / problem.extents[sweep.reduced.back()]));
}

std::string describe(const Problem& problem, const Sweep& sweep, std::string_view purpose) {
  if (sweep.reduced.empty()) {
    return concat(purpose, ": pointwise over ", shape_of(problem, sweep.kept), ", vectors of ", sweep.vector);
  }
  return concat(purpose, ": reduce ", shape_of(problem, sweep.reduced), " for each of ", shape_of(problem, sweep.kept),
                ", vectors of ", sweep.vector, sweep.along_reduced ? " along" : " across", " rows, ", sweep.lanes,
                sweep.lanes == 1 ? " thread" : " threads", " a row",
                sweep.parts > 1 ? concat(", in ", sweep.parts, " parts") : "",
                sweep.guide >= 0 ? ", chunks aligned in each row" : "",
                sweep.indexed.empty() ? "" : ", through an index", sweep.group_slot >= 0 ? ", by groups" : "",
                sweep.holds_rows ? ", rows kept in registers" : "",
                sweep.stashed.empty() ? "" : ", rows kept in shared memory");
}

/// A block only loads in its first phase, so a third one is worth a few registers.
int stashing_blocks(const Problem& problem, const Sweep& sweep, int shared_bytes, const Gpu& gpu) {
  constexpr int kReservedBytes = 1024;
  const bool is_light = problem.inputs.size() == 1 && affordable_copies(problem.graph) >= sweep.steps * sweep.vector;
  return is_light && 3 * (shared_bytes + kReservedBytes) <= gpu.shared_bytes_per_block ? 3 : 1;
}

KernelBuilder::Launch declare_sweep(KernelBuilder& kernel, const Problem& problem, const Sweep& sweep,
                                    std::string_view purpose, const Context& context) {
  const Buffers& buffers = context.plan.buffers;
  const int first_reduced = static_cast<int>(sweep.kept.size());
  const int kept_chunk = sweep.along_reduced ? 1 : sweep.vector;
  const int teams = sweep.threads / sweep.lanes;
  const std::int64_t blocks = ceil_div(axis_length(problem, sweep.kept, kept_chunk), std::int64_t{teams} * sweep.rows);
  std::vector<int> modes = sweep.kept;
  modes.insert(modes.end(), sweep.reduced.begin(), sweep.reduced.end());

  Members config;
  config.integer("kThreads", sweep.threads).integer("kLanes", sweep.lanes).flag("kAlongReduced", sweep.along_reduced);
  config.integer("kRows", sweep.rows).integer("kSteps", sweep.steps).integer("kVector", sweep.vector);
  config.integer("kLead", sweep.along_reduced ? first_reduced : 0);
  config.flag("kRagged", sweep.guide >= 0 || extent_of(problem, sweep.lead()) % sweep.vector != 0)
      .flag("kSplit", sweep.parts > 1);
  config.type("Kept", declare_axis(kernel, problem, sweep.kept, 0, kept_chunk));
  if (sweep.guide >= 0) {
    const Code length = kernel.word(reduced_length(problem, sweep));
    config.type("Reduced",
                Code("map::AlignedAxis<", first_reduced, ", ", sweep.vector, ", ",
                     std::ssize(problem.inputs) + sweep.guide, ", ", size_of(problem.outputs[sweep.guide].type), ", ",
                     length, ", ", kernel.word(problem.extents[sweep.lead()]), ">"));
  } else if (!sweep.reduced.empty()) {
    config.type("Reduced", declare_axis(kernel, problem, sweep.reduced, first_reduced, sweep.vector / kept_chunk));
  }
  if (sweep.parts > 1) {
    modes.push_back(problem.rank() - 1);
    config.type("Splits",
                declare_axis(kernel, problem, std::span(modes).last(1), static_cast<int>(modes.size()) - 1, 1));
    config.type("SplitLength", kernel.word(sweep.part_length));
    config.type("BlocksPerSplit", kernel.divisor(blocks));
  }
  std::vector<Code> loads;
  std::vector<Code> stores;
  loads.reserve(problem.inputs.size());
  stores.reserve(problem.outputs.size());
  for (const Tensor& input : problem.inputs) loads.push_back(load_of(kernel, problem, input, sweep, buffers));
  for (const Tensor& output : problem.outputs) stores.push_back(pieces_of(width_of(problem, output, sweep, buffers)));
  config.type("Loads", list_of(loads)).type("Stores", list_of(stores));
  std::vector<int> of_elements = declare_outputs(config, problem, sweep, true);
  for (const Node& node : problem.graph.nodes) {
    if (is_reduction(node.op)) of_elements.push_back(node.arguments[0]);
  }
  config.type("HeldInputs", ints_of(sweep.holds_rows ? inputs_of(problem.graph, of_elements) : std::vector<int>{}));
  declare_outputs(config, problem, sweep, false);

  declare_routing(kernel, config, problem, sweep, modes);

  int shared_bytes = mailbox_bytes(problem, sweep);
  Code stash("map::Stash<", sweep.threads, ", ", shared_bytes, ", ");
  stash.add(sweep.stashed.empty() ? "Fixed<0>" : kernel.word(sweep.stashed_steps));
  for (const int slot : sweep.stashed) {
    stash.add(", ", slot);
    shared_bytes += sweep.stashed_steps * sweep.threads * sweep.vector * size_of(problem.inputs[slot].type);
  }
  config.type("Stash", stash.add(">"));

  const Code epilogue = declare_map_epilogue(kernel, problem, buffers, modes);
  return {.name = sweep.reduced.empty() ? "einfuse_pointwise" : "einfuse_reduce",
          .header = "map/sweep.hpp",
          .entry = Code("map::Sweep<", kernel.declare("Config", config), ", ", epilogue, ">::run"),
          .description = describe(problem, sweep, purpose),
          .blocks = blocks * sweep.parts,
          .threads = sweep.threads,
          .blocks_per_multiprocessor =
              sweep.stashed.empty() ? 1 : stashing_blocks(problem, sweep, shared_bytes, context.gpu),
          .shared_bytes = shared_bytes};
}

}  // namespace

Step sweep_step(const Problem& problem, const Sweep& sweep, std::string_view purpose, const Context& context) {
  return KernelBuilder::build(
      context.gpu, [&](KernelBuilder& kernel) { return declare_sweep(kernel, problem, sweep, purpose, context); });
}

}  // namespace einfuse::cuda::map
