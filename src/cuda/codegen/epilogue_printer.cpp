#include "cuda/codegen/epilogue_printer.hpp"

#include <algorithm>
#include <bit>

#include "einfuse/error.hpp"

namespace einfuse::cuda {
namespace {

constexpr int kAffordableInstructions = 2400;

bool is_series(const Node& node) { return node.op == Op::kDivide || node.op > Op::kRelu; }

/// About how many instructions a graph's code has for one element, with each function written out where it is used.
/// Elements share the functions of values that lack a mode of `along`.
int code_size_of(const Graph& graph, ModeSet along = 0) {
  int instructions = 0;
  for (const Node& node : graph.nodes) {
    instructions += !is_series(node) || (along & ~node.modes) != 0 ? 1 : node.type == DType::kF64 ? 120 : 15;
  }
  // Each reduction holds registers for every copy, and more than a few make a kernel hard to allocate.
  const auto reductions = static_cast<int>(std::ranges::count_if(graph.nodes, is_reduction, &Node::op));
  return instructions + 64 * std::max(0, reductions - 10);
}

Code constant(const Node& node) {
  // Bit patterns state infinities, NaN and signed zeros as exactly as any other value.
  switch (node.type) {
    case DType::kF32:
      return Code("bit_cast<f32>(", std::bit_cast<std::uint32_t>(static_cast<float>(node.value.real)), "U)");
    case DType::kF64:
      return Code("bit_cast<f64>(", std::bit_cast<std::uint64_t>(node.value.real), "ULL)");
    default:
      return Code("static_cast<", node.type, ">(", static_cast<std::uint64_t>(node.value.integer), "ULL)");
  }
}

std::string_view merge_of(Op op) {
  if (op == Op::kReduceSum) return "Merge::kSum";
  if (op == Op::kReduceMax) return "Merge::kMax";
  if (op == Op::kReduceMin) return "Merge::kMin";
  throw Error("internal error: a paired reduction reached the epilogue printer");
}

class Printer {
 public:
  Printer(KernelBuilder& kernel, const Problem& problem)
      : problem_(problem),
        nodes_(problem.graph.nodes),
        phases_(phases_of(problem.graph)),
        expressions_(kernel, problem, problem.graph),
        places_(nodes_.size()) {
    for (std::size_t id = 0; id < nodes_.size(); ++id) {
      const Node& node = nodes_[id];
      if (!is_reduction(node.op)) continue;
      places_[id] = static_cast<int>(reductions_.size());
      reductions_.push_back(reduction_of(node));
      last_phase_ = std::max(last_phase_, phases_[id] + 1);
    }
  }

  void print(Members& members) const {
    std::vector<Code> phases;
    Code body;
    for (int phase = 0; phase <= last_phase_; ++phase) {
      const std::vector<bool> needed = needed_in(phase);
      std::vector<int> inputs;
      std::vector<int> reductions;
      body.add("    if constexpr (kPhase == ", phase, ") {\n");
      for (std::size_t id = 0; id < nodes_.size(); ++id) {
        const Node& node = nodes_[id];
        if (!needed[id]) continue;
        if (node.op == Op::kInput && std::ranges::count(inputs, node.slot) == 0) inputs.push_back(node.slot);
        if (is_fed(id, phase)) {
          reductions.push_back(places_[id]);
          body.add("      at.template reduce<", places_[id], ">(v", node.arguments[0], ");\n");
        } else {
          body.add("      const ", node.type, " v", id, " = ", expression(id), ";\n");
        }
      }
      for (std::size_t slot = 0; phase == last_phase_ && slot < problem_.graph.results.size(); ++slot) {
        body.add("      at.template store<", slot, ">(v", problem_.graph.results[slot], ");\n");
      }
      body.add("    }\n");
      phases.push_back(Code("Phase<", ints_of(inputs), ", ", ints_of(reductions), ">"));
    }
    members.type("Reductions", list_of(reductions_)).type("Phases", list_of(phases));
    members.text(Code("  template <int kPhase, class Element>\n",
                      "  static EF_DEVICE void run([[maybe_unused]] Words words, Element& at) {\n", body, "  }\n"));
  }

 private:
  [[nodiscard]] bool is_fed(std::size_t id, int phase) const {
    return is_reduction(nodes_[id].op) && phases_[id] == phase;
  }

  [[nodiscard]] std::vector<bool> needed_in(int phase) const {
    std::vector<bool> needed(nodes_.size());
    for (const int result : problem_.graph.results) needed[result] = phase == last_phase_;
    for (std::size_t id = nodes_.size(); id-- > 0;) {
      if (is_fed(id, phase)) needed[id] = true;
      if (!needed[id] || (is_reduction(nodes_[id].op) && !is_fed(id, phase))) continue;
      for (const int argument : nodes_[id].arguments) needed[argument] = true;
    }
    return needed;
  }

  [[nodiscard]] Code expression(std::size_t id) const {
    const Node& node = nodes_[id];
    if (is_reduction(node.op)) return Code("at.template reduced<", places_[id], ">()");
    std::vector<Code> arguments;
    for (const int argument : node.arguments) arguments.push_back(Code("v", argument));
    return expressions_.of(static_cast<int>(id), arguments, are_narrow(problem_.outputs));
  }

  const Problem& problem_;
  const std::vector<Node>& nodes_;
  std::vector<int> phases_;
  Expressions expressions_;
  std::vector<int> places_;  ///< Each reduction's number.
  std::vector<Code> reductions_;
  int last_phase_ = 0;
};

}  // namespace

std::vector<int> phases_of(const Graph& graph) {
  std::vector<int> phases;
  for (const Node& node : graph.nodes) {
    int phase = 0;
    for (const int argument : node.arguments) {
      phase = std::max(phase, phases[argument] + (is_reduction(graph.nodes[argument].op) ? 1 : 0));
    }
    phases.push_back(phase);
  }
  return phases;
}

bool are_narrow(const std::vector<Tensor>& outputs) {
  return std::ranges::all_of(
      outputs, [](const Tensor& output) { return output.type == DType::kF16 || output.type == DType::kBF16; });
}

bool is_long(const Graph& graph) {
  constexpr int kMostInstructions = 640;
  return code_size_of(graph) > kMostInstructions;
}

int affordable_copies(const Graph& graph, ModeSet along) {
  return std::max(1, kAffordableInstructions / code_size_of(graph, along));
}

Code reduction_of(const Node& node) { return Code("Reduction<", node.type, ", ", merge_of(node.op), ">"); }

Expressions::Expressions(KernelBuilder& kernel, const Problem& problem, const Graph& graph)
    : graph_(graph), calls_functions_(is_long(graph)) {
  for (const Node& node : graph.nodes) {
    words_.push_back(node.op == Op::kScalar ? kernel.scalar(problem.scalars[node.slot], node.type) : -1);
  }
}

Code Expressions::of(int id, const std::vector<Code>& arguments, bool narrow) const {
  const Node& node = graph_.nodes[id];
  switch (node.op) {
    case Op::kAccumulator:
      return Code("convert<", node.type, ">(at.template accumulator<", node.slot, ">())");
    case Op::kInput:
      return Code("convert<", node.type, ">(at.template input<", node.slot, ">())");
    case Op::kIndex:
      return Code("at.template index<", node.slot, ">()");
    case Op::kScalar:
      return Code("scalar<", node.type, ", ", words_[id], ">(words)");
    case Op::kConstant:
      return constant(node);
    case Op::kCast:
      return Code("rounded<", node.type, ", ", node.storage, ">(", arguments[0], ")");
    case Op::kPart:
      return Code("convert<", node.type, ">(", arguments[0], node.slot == 0 ? ".real)" : ".imag)");
    case Op::kComplex: {
      const Code conversion("convert<", real_part_of(node.type), ">(");
      return Code(node.type, "{", conversion, arguments[0], "), ", conversion, arguments[1], ")}");
    }
    default:
      if (calls_functions_ && is_series(node)) {
        const DType argument = graph_.nodes[node.arguments[0]].type;
        return Code("called<", node.type, "(*)(", joined_code(std::vector(arguments.size(), Code(argument)), ", "),
                    "), device::", function_of(node.op), ">(", joined_code(arguments, ", "), ")");
      }
      return Code(narrow ? "narrow::" : "device::", function_of(node.op), "(", joined_code(arguments, ", "), ")");
  }
}

Code tensors_of(KernelBuilder& kernel, const std::vector<Tensor>& tensors, std::span<const int> modes) {
  std::vector<Code> items;
  items.reserve(tensors.size());
  for (const Tensor& tensor : tensors) items.push_back(kernel.tensor(tensor, modes));
  return list_of(items);
}

Code declare_lookup(KernelBuilder& kernel, const Lookup& lookup, std::span<const int> modes) {
  const Code index = kernel.tensor(lookup.index, modes);
  const Code step = kernel.word(lookup.step);
  return Code("device::Lookup<", index, ", ", step, ", ", kernel.word(lookup.count), ">");
}

Members declare_tensors(KernelBuilder& kernel, const Problem& problem, std::span<const int> modes) {
  std::vector<Code> indices;
  indices.reserve(problem.indices.size());
  for (const Strides& strides : problem.indices) indices.push_back(kernel.strides(strides, modes));

  Members members;
  members.type("Inputs", tensors_of(kernel, problem.inputs, modes));
  members.type("Outputs", tensors_of(kernel, problem.outputs, modes));
  members.type("Indices", list_of(indices));
  members.flag("kDraws", std::ranges::count(problem.graph.nodes, Op::kUniform, &Node::op) > 0);
  return members;
}

Code declare_epilogue(KernelBuilder& kernel, const Problem& problem, std::span<const int> modes) {
  Members members = declare_tensors(kernel, problem, modes);
  Printer(kernel, problem).print(members);
  return kernel.declare("Epilogue", members);
}

}  // namespace einfuse::cuda
