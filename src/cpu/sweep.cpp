#include "cpu/sweep.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <optional>
#include <tuple>

#include "cpu/rewrite.hpp"
#include "cpu/statistic.hpp"

namespace einfuse::cpu {
namespace {

using Kind = Instruction::Kind;

/// When each node is evaluated.
class Schedule {
 public:
  Schedule(const Problem& problem, const Space& space) : problem_(problem), space_(space) {
    for (const Node& node : problem.graph.nodes) {
      int ready = 0;
      for (const int argument : node.arguments) ready = std::max(ready, ready_[argument]);
      ready_.push_back(is_merged(node) ? ready_[node.arguments[0]] + 1 : ready);
    }
    for (const int result : problem.graph.results)
      stored_.push_back(ready_[result] - (is_selection(problem.graph.nodes[result].op) ? 1 : 0));
    while (delay_a_store()) {
    }
  }

  [[nodiscard]] bool is_merged(const Node& node) const { return node.reduced != 0 && !space_.whole_rows; }
  [[nodiscard]] int sweeps() const { return stored_.empty() ? 0 : std::ranges::max(stored_) + 1; }
  [[nodiscard]] int sweep_of_merge(int node) const { return ready_[node] - 1; }
  [[nodiscard]] int sweep_of_store(int output) const { return stored_[output]; }

 private:
  /// An output waits for the last sweep that reads an input which it may overwrite.
  bool delay_a_store() {
    const Graph& graph = problem_.graph;
    std::vector<int> last_read(graph.nodes.size(), 0);
    for (std::size_t output = 0; output < stored_.size(); ++output) {
      last_read[graph.results[output]] = std::max(last_read[graph.results[output]], stored_[output]);
    }
    for (int number = static_cast<int>(graph.nodes.size()) - 1; number >= 0; --number) {
      const Node& node = graph.nodes[number];
      const int sweep = is_merged(node) ? sweep_of_merge(number) : last_read[number];
      for (const int argument : node.arguments) last_read[argument] = std::max(last_read[argument], sweep);
      if (node.op != Op::kInput) continue;
      for (std::size_t output = 0; output < stored_.size(); ++output) {
        if (is_selection(graph.nodes[graph.results[output]].op)) continue;
        if (stored_[output] < sweep && may_be_same_view(problem_.outputs[output], problem_.inputs[node.slot])) {
          stored_[output] = sweep;
          return true;
        }
      }
    }
    return false;
  }

  const Problem& problem_;
  const Space& space_;
  std::vector<int> ready_;   ///< Per node, the first sweep that can read it.
  std::vector<int> stored_;  ///< Per output.
};

/// Values are named by the number of the instruction that makes them.
class SweepBuilder {
 public:
  /// `slots` gives each merged node's position among them, and -1 for other nodes.
  SweepBuilder(const Problem& problem, const Space& space, const std::vector<int>& slots)
      : problem_(problem), space_(space), slots_(slots), values_(slots.size(), -1) {}

  void add_merge(int number) {
    const Node& node = problem_.graph.nodes[number];
    const int x = reduced_argument(node);
    sweep_.merges.push_back(slots_[number]);
    const DType type = is_real(node.type) ? DType::kF64 : DType::kI64;
    if (node.op == Op::kReduceTop) {
      emit({.kind = Kind::kOffer,
            .type = type,
            .modes = at(x).modes,
            .arguments = {convert(x, type), -1, -1},
            .slot = slots_[number],
            .reduced = node.reduced});
      return;
    }
    const int second = node.arguments.size() < 2
                           ? -1
                           : reduce(node.op == Op::kReduceSumExp ? Op::kMaximum : Op::kAdd, x, node.reduced);
    const int part = convert(reduce_strip(node, x, second), type);
    emit({.kind = Kind::kMerge,
          .type = type,
          .modes = at(part).modes,
          .arguments = {part, second < 0 ? -1 : convert(second, type), -1},
          .slot = slots_[number],
          .reduced = node.reduced});
  }

  void add_store(int output, int node) {
    const Tensor& tensor = problem_.outputs[output];
    const int converted = convert(value_of(node), tensor.type);
    const int value = broadcast(converted, at(converted).modes | modes_of(tensor.strides));
    stores_.push_back({.kind = Kind::kStore,
                       .type = tensor.type,
                       .modes = at(value).modes,
                       .arguments = {value, -1, -1},
                       .slot = output});
  }

  void read_from_last_input(int node_number) {
    Node node = problem_.graph.nodes[node_number];
    node.op = Op::kInput;
    node.slot = static_cast<int>(problem_.inputs.size()) - 1;
    values_[node_number] = leaf(node);
  }

  Sweep finish() {
    for (const Instruction& store : stores_) emit(store);
    sweep_.stores = static_cast<int>(stores_.size());
    assign_places();
    find_direct_store();
    return std::move(sweep_);
  }

 private:
  [[nodiscard]] const Instruction& at(int value) const { return sweep_.instructions[value]; }

  /// An instruction that is already there is not repeated.
  int emit(const Instruction& instruction) {
    const auto key = [](const Instruction& x) {
      return std::tuple(x.kind, x.type, x.modes, x.arguments, x.slot, x.reduced, x.pointwise, x.reduction,
                        x.constant.integer, std::bit_cast<std::uint64_t>(x.constant.real));
    };
    std::vector<Instruction>& list = sweep_.instructions;
    const auto found = std::ranges::find(list, key(instruction), key);
    if (found != list.end()) return static_cast<int>(found - list.begin());
    sweep_.modes |= instruction.modes;
    sweep_.reads_sums |= instruction.kind == Kind::kAccumulator;
    list.push_back(instruction);
    return static_cast<int>(list.size()) - 1;
  }

  int broadcast(int value, ModeSet modes) {
    if (at(value).modes == modes) return value;
    return emit({.kind = Kind::kBroadcast, .type = at(value).type, .modes = modes, .arguments = {value, -1, -1}});
  }

  int run_conversion(int value, DType type) {
    return emit({.kind = Kind::kPointwise,
                 .type = type,
                 .modes = at(value).modes,
                 .arguments = {value, -1, -1},
                 .pointwise = conversion_loop(type, at(value).type)});
  }

  int convert(int value, DType type) { return at(value).type == type ? value : run_conversion(value, type); }

  int apply(Op op, DType type, const std::vector<int>& arguments) {
    Instruction instruction{
        .kind = Kind::kPointwise, .type = type, .pointwise = pointwise_loop(op, at(arguments.back()).type)};
    for (const int argument : arguments) instruction.modes |= at(argument).modes;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      instruction.arguments[i] = broadcast(arguments[i], instruction.modes);
    }
    return emit(instruction);
  }

  int number(Kind kind, DType type, Instruction fields) {
    fields.kind = kind;
    fields.type = is_real(type) ? DType::kF64 : DType::kI64;
    return convert(emit(fields), type);
  }

  int constant(DType type, Number value) { return number(Kind::kConstant, type, {.constant = value}); }

  /// One instruction for each run of reduced modes, from the innermost out.
  int reduce(Op op, int value, ModeSet reduced) {
    while ((at(value).modes & reduced) != 0) {
      Instruction step{.kind = Kind::kReduce, .type = at(value).type, .arguments = {value, -1, -1}};
      for (const int mode : only(space_.order, at(value).modes)) {
        if (!contains(reduced, mode) && step.reduced != 0) break;
        (contains(reduced, mode) ? step.reduced : step.inner) |= mode_bit(mode);
      }
      step.modes = at(value).modes & ~step.reduced;
      step.reduction = reduction_loop(op, step.type);
      value = emit(step);
    }
    return value;
  }

  int reduced_argument(const Node& node) {
    const int x = convert(value_of(node.arguments[0]), node.type);
    return broadcast(x, at(x).modes | node.modes | node.reduced);
  }

  /// The reduction over the strip alone. `second` is its second argument over the same elements.
  int reduce_strip(const Node& node, int x, int second) {
    const DType type = node.type;
    if (node.op == Op::kReduceMax) return reduce(Op::kMaximum, x, node.reduced);
    if (node.op == Op::kReduceMin) return reduce(Op::kMinimum, x, node.reduced);
    if (node.op == Op::kReduceSumExp) {
      const int infinity = constant(type, {.real = std::numeric_limits<double>::infinity()});
      const int is_infinite = apply(Op::kEqual, DType::kBool, {apply(Op::kAbs, type, {second}), infinity});
      // Shifted by the maximum itself, the exponentials are those that a softmax needs too. Where it is infinite, the
      // sum is 0 or infinity.
      const int sum = reduce(Op::kAdd, apply(Op::kExp, type, {apply(Op::kSubtract, type, {x, second})}), node.reduced);
      return apply(Op::kWhere, type, {is_infinite, apply(Op::kRelu, type, {second}), sum});
    }
    if (node.op == Op::kReduceSquaredDeviation) {
      const int count = convert(emit({.kind = Kind::kCount, .type = DType::kI64, .reduced = node.reduced}), type);
      const int deviation = apply(Op::kSubtract, type, {x, apply(Op::kDivide, type, {second, count})});
      x = apply(Op::kMultiply, type, {deviation, deviation});
    }
    return reduce(Op::kAdd, x, node.reduced);
  }

  int leaf(const Node& node) {
    if (node.op == Op::kConstant) return constant(node.type, node.value);
    if (node.op == Op::kScalar) return number(Kind::kScalar, node.type, {.slot = node.slot});
    if (node.op == Op::kIndex) return number(Kind::kIndex, node.type, {.modes = node.modes, .slot = node.slot});
    const bool is_input = node.op == Op::kInput;
    const int stored = emit({.kind = is_input ? Kind::kInput : Kind::kAccumulator,
                             .type = is_input ? problem_.inputs[node.slot].type : problem_.product->sum_type,
                             .modes = node.modes,
                             .slot = node.slot});
    // A caller's true may be any byte but 0.
    return node.type == DType::kBool ? run_conversion(stored, node.type) : convert(stored, node.type);
  }

  int lower(int node_number) {
    const Node& node = problem_.graph.nodes[node_number];
    if (is_leaf(node.op)) return leaf(node);
    if (slots_[node_number] >= 0) {
      return number(Kind::kStatistic, node.type, {.modes = node.modes, .slot = slots_[node_number]});
    }
    if (node.op == Op::kCast) return convert(convert(value_of(node.arguments[0]), node.storage), node.type);
    std::vector<int> arguments;
    for (const int argument : node.arguments) arguments.push_back(value_of(argument));
    if (!is_reduction(node.op)) return apply(node.op, node.type, arguments);
    return reduce_strip(node, reduced_argument(node), arguments.size() > 1 ? arguments[1] : -1);
  }

  int value_of(int node_number) {
    if (values_[node_number] < 0) values_[node_number] = lower(node_number);
    return values_[node_number];
  }

  /// Only the last value qualifies, since every input has been read by then.
  void find_direct_store() {
    if (stores_.size() != 1) return;
    std::vector<Instruction>& list = sweep_.instructions;
    const int last = static_cast<int>(list.size()) - 2;
    const auto may_overwrite = [&](const Tensor& input) {
      return may_be_same_view(problem_.outputs[list.back().slot], input);
    };
    const auto reads_output = [&](int argument) {
      return argument >= 0 && at(argument).kind == Kind::kInput && may_overwrite(problem_.inputs[at(argument).slot]);
    };
    if (list.back().arguments[0] == last && list[last].kind == Kind::kPointwise &&
        std::ranges::none_of(list[last].arguments, reads_output)) {
      list[last].store = last + 1;
    }
  }

  void assign_places() {
    std::vector<Instruction>& list = sweep_.instructions;
    std::vector<int> last_use(list.size(), -1);
    for (int i = 0; i < std::ssize(list); ++i) {
      for (const int argument : list[i].arguments) {
        if (argument >= 0) last_use[argument] = i;
      }
    }
    std::vector<int> vacant;
    for (int i = 0; i < std::ssize(list); ++i) {
      if (last_use[i] >= 0) {
        if (vacant.empty()) vacant.push_back(sweep_.places++);
        list[i].place = vacant.back();
        vacant.pop_back();
      }
      for (const int argument : list[i].arguments) {
        if (argument < 0 || last_use[argument] != i) continue;
        vacant.push_back(list[argument].place);
        last_use[argument] = -1;
      }
    }
  }

  const Problem& problem_;
  const Space& space_;
  const std::vector<int>& slots_;
  std::vector<int> values_;  ///< Per node.
  std::vector<Instruction> stores_;
  Sweep sweep_;
};

/// Where the first sweep leaves the sums for the later ones.
struct Parking {
  int accumulator;  ///< A node.
  int output;
};

std::optional<Parking> find_parking(const Problem& problem, const Space& space, const Schedule& schedule) {
  const std::vector<Node>& nodes = problem.graph.nodes;
  if (std::ranges::count(nodes, Op::kAccumulator, &Node::op) != 1) return std::nullopt;
  const auto accumulator = std::ranges::find(nodes, Op::kAccumulator, &Node::op);
  if (accumulator->modes != set_of(space.order)) return std::nullopt;
  for (int output = 0; output < std::ssize(problem.outputs); ++output) {
    const Tensor& tensor = problem.outputs[output];
    if (tensor.type == accumulator->type && modes_of(tensor.strides) == accumulator->modes &&
        schedule.sweep_of_store(output) == schedule.sweeps() - 1 && !may_overwrite_input(problem, tensor)) {
      return Parking{static_cast<int>(accumulator - nodes.begin()), output};
    }
  }
  return std::nullopt;
}

Epilogue build_sweeps(const Problem& problem, const Space& space, const Schedule& schedule,
                      const std::optional<Parking>& parking) {
  Epilogue epilogue;
  std::vector<int> slots;
  for (const Node& node : problem.graph.nodes) {
    const bool has_statistic = schedule.is_merged(node) && node.op != Op::kReduceTopPositions;
    slots.push_back(has_statistic ? static_cast<int>(epilogue.merged.size()) : -1);
    if (slots.back() >= 0) epilogue.merged.push_back(node);
  }
  for (const auto& [node, values, positions] : selections_of(problem))
    epilogue.selections.push_back({slots[node], problem.outputs[values], problem.outputs[positions]});
  for (int sweep = 0; sweep < schedule.sweeps(); ++sweep) {
    SweepBuilder builder(problem, space, slots);
    if (parking && sweep == 0) builder.add_store(parking->output, parking->accumulator);
    if (parking && sweep > 0) builder.read_from_last_input(parking->accumulator);
    for (int node = 0; node < std::ssize(slots); ++node) {
      if (slots[node] >= 0 && schedule.sweep_of_merge(node) == sweep) builder.add_merge(node);
    }
    for (int output = 0; output < std::ssize(problem.outputs); ++output) {
      const int result = problem.graph.results[output];
      if (schedule.sweep_of_store(output) == sweep && !is_selection(problem.graph.nodes[result].op))
        builder.add_store(output, result);
    }
    epilogue.sweeps.push_back(builder.finish());
  }
  return epilogue;
}

}  // namespace

Epilogue lower_epilogue(Problem& problem, const Space& space) {
  const Schedule schedule(problem, space);
  Epilogue epilogue = build_sweeps(problem, space, schedule, std::nullopt);
  if (std::ranges::count(epilogue.sweeps, true, &Sweep::reads_sums) < 2) return epilogue;
  const std::optional<Parking> parking = find_parking(problem, space, schedule);
  if (!parking) return epilogue;
  problem.inputs.push_back(problem.outputs[parking->output]);
  return build_sweeps(problem, space, schedule, parking);
}

}  // namespace einfuse::cpu
