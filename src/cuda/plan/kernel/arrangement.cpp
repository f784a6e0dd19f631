#include "cuda/plan/kernel/arrangement.hpp"

#include <algorithm>
#include <utility>

#include "core/integers.hpp"
#include "core/types.hpp"
#include "cuda/plan/kernel/box.hpp"
#include "cuda/types/work.hpp"
#include "epilogue/expression.hpp"
#include "problem/addends.hpp"
#include "problem/rewrite.hpp"
#include "problem/routing.hpp"

namespace einfuse::cuda {
namespace {

std::vector<int> joined(std::vector<int> first, const std::vector<int>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

ModeSet set_of(const std::vector<int>& modes) {
  ModeSet set = 0;
  for (const int mode : modes) set |= mode_bit(mode);
  return set;
}

/// The strides that say in which order results are wanted: those of the output with the most modes.
const Strides& result_order(const Problem& problem) {
  return std::ranges::min_element(problem.outputs, {},
                                  [](const Tensor& output) { return std::ranges::count(output.strides, 0); })
      ->strides;
}

struct Layout {
  Strides strides;
  std::int64_t elements = 1;
};

/// Dense in this order, except that lines end before each mode in `breaks`, and are padded as TMA needs or likes.
Layout lay_out(const Problem& problem, const std::vector<int>& order, ModeSet breaks, DType type) {
  Layout layout{.strides = Strides(problem.rank())};
  const auto pad = [&] {
    const std::int64_t bytes = layout.elements * size_of(type);
    layout.elements = round_up(bytes, bytes >= 1024 ? 128 : 16) / size_of(type);
  };
  bool padded = false;
  for (const int mode : order) {
    if (contains(breaks, mode) && mode != order.front() && !std::exchange(padded, true)) pad();
    layout.strides[mode] = layout.elements;
    layout.elements *= problem.extents[mode];
  }
  if (!padded) pad();
  return layout;
}

/// The modes of `order` that do not continue the one before them in these strides.
ModeSet breaks_in(const Problem& problem, const std::vector<int>& order, const Strides& strides) {
  ModeSet breaks = 0;
  for (std::size_t i = 1; i < order.size(); ++i) {
    if (strides[order[i]] != strides[order[i - 1]] * problem.extents[order[i - 1]]) breaks |= mode_bit(order[i]);
  }
  return breaks;
}

Problem copy_of(const Problem& problem, ModeSet modes, Tensor from, Tensor to) {
  // A cast would saturate FP8's infinities.
  if (from.type == to.type && size_of(from.type) == 1) from.type = to.type = DType::kU8;
  Problem copy = blank(problem, modes);
  copy.graph.results = {copy.graph.add({.op = Op::kInput, .type = computing_type_of(from.type), .modes = modes})};
  copy.inputs = {std::move(from)};
  copy.outputs = {std::move(to)};
  return simplified(std::move(copy));
}

/// Copies one operand so that its modes merge with the result's and with `depth`, the K modes in the order wanted.
/// The copy lacks the modes that the operand lacks.
void pack(Arrangement& arrangement, Side side, std::vector<int> depth, bool depth_merges) {
  const Problem problem = as_stored(arrangement.problem, side);
  Product& product = *arrangement.problem.product;
  Tensor& operand = operand_of(product, side);
  const DType type = product.codings[side] ? operand.type : multiplied_type(product, operand);
  const Strides& result = result_order(problem);
  std::vector<int> own = fastest_first(modes_on(arrangement.modes, side), result);
  std::vector<int> batch =
      joined(fastest_first(arrangement.modes.batch, result), epilogue::list_of(product.picked_mode()));
  for (std::vector<int>* modes : {&own, &depth, &batch})
    std::erase_if(*modes, [&](int mode) { return operand.strides[mode] == 0; });

  // A copy that keeps the fastest mode needs no transposition, but only 16-bit operands can be read that way.
  bool mn_major = size_of(type) == 2 && !own.empty() && operand.strides[own[0]] == 1 && problem.extents[own[0]] >= 16;
  // A group starts at any row, so lines must not run along the rows.
  if (const std::optional<Groups>& groups = product.groups; groups && !own.empty())
    mn_major = groups->sums_rows ? size_of(type) > 1 : mn_major && !contains(groups->rows, own[0]);
  const std::vector<int> order = joined(mn_major ? joined(own, depth) : joined(depth, own), batch);
  ModeSet breaks = set_of(batch) | set_of(mn_major ? depth : own);
  if (mn_major) breaks |= breaks_in(problem, own, result);
  if (!mn_major && !depth_merges) breaks |= breaks_in(problem, depth, operand_of(product, other(side)).strides);
  Layout layout = lay_out(problem, order, breaks, type);
  // With no K mode, the lines have one element each.
  if (!mn_major && depth.empty()) {
    for (std::int64_t& stride : layout.strides) stride *= 16 / size_of(type);
    layout.elements *= 16 / size_of(type);
  }

  const std::vector<Plane> planes = renumber_planes(product, side == kA, layout.elements);
  const auto copies = static_cast<std::int64_t>(planes.size());
  const int buffer = arrangement.buffers.add_temporary(copies * layout.elements * size_of(type));
  for (std::int64_t i = 0; i < copies; ++i) {
    const Tensor from = planes[i].of(operand);
    const Tensor to{.buffer = buffer, .offset = i * layout.elements, .type = type, .strides = layout.strides};
    arrangement.before.push_back({side == kA ? "pack A" : "pack B", copy_of(problem, set_of(order), from, to)});
  }
  operand = {.buffer = buffer, .type = type, .strides = layout.strides};
}

void lay_summands_end_to_end(Arrangement& arrangement) {
  std::int64_t& extent = arrangement.problem.extents[arrangement.modes.k[0]];
  arrangement.summand_depths = {extent};
  for (const Addend& addend : arrangement.product().accumulators.front().addends) {
    arrangement.summand_depths.push_back(addend.depth);
    extent = round_up(extent, arrangement.summand_unit()) + addend.depth;
  }
}

/// Gives the rows and the groups a mode each, if they lack one. Further modes of their side become batch modes.
void arrange_groups(Arrangement& arrangement) {
  Problem& problem = arrangement.problem;
  Groups& groups = problem.product->groups.value();
  ModeLists& modes = arrangement.modes;
  const bool is_listed = groups.sums_rows && groups.mode != 0;
  for (ModeSet* mode : {&groups.rows, &groups.mode}) {
    if (*mode == 0) *mode = mode_bit(add_mode(problem, 1, "1"));
  }
  arrangement.ragged_mode = first_mode(groups.rows);
  arrangement.group_mode = first_mode(groups.mode);
  if (!is_listed) modes.batch.push_back(arrangement.group_mode);
  std::vector<int>& side = arrangement.ragged_side() == kA ? modes.m : modes.n;
  std::vector<int> others = std::exchange(groups.sums_rows ? modes.k : side, {arrangement.ragged_mode});
  std::erase(others, arrangement.ragged_mode);
  modes.batch = joined(modes.batch, others);
}

/// Whether the result is the bare sum in 16 bits, and its fastest mode is a batch mode, which no tile has.
bool only_moves_batches(const Problem& problem) {
  const std::vector<int> batch = sort_modes(problem).batch;
  const Tensor& output = problem.outputs.front();
  return problem.graph.nodes.size() == 1 && problem.outputs.size() == 1 && size_of(output.type) == 2 &&
         std::ranges::any_of(batch, [&](int mode) { return output.strides[mode] == 1; });
}

/// The sums are stored as `type`.
Detour detour_in(DType type, const Problem& problem, int splits, Buffers& buffers) {
  const Product& product = *problem.product;
  const ModeLists modes = sort_modes(problem);
  const Strides& result = result_order(problem);
  std::vector<int> inner = fastest_first(modes.n, result);
  std::vector<int> outer = fastest_first(modes.m, result);
  if (inner.empty() || (!outer.empty() && fastest_first({inner[0], outer[0]}, result)[0] == outer[0]))
    inner.swap(outer);
  outer = joined(outer, fastest_first(modes.batch, result));
  const Layout layout = lay_out(problem, joined(inner, outer), set_of(outer), type);
  const ModeSet kept = set_of(inner) | set_of(outer);

  Detour detour{.product = blank(problem, ~ModeSet{0}), .finish = problem};
  detour.product.product = product;
  Problem& finish = detour.finish;
  finish.product.reset();
  finish.graph.nodes.clear();
  for (const int mode : epilogue::list_of(product.contracted)) finish.extents[mode] = 1;
  const int split_mode = add_mode(finish, splits, "split");

  const auto count = static_cast<int>(product.accumulators.size());
  const int buffer = buffers.add_temporary(layout.elements * count * splits * size_of(type));
  std::vector<int> sums;
  for (int slot = 0; slot < count; ++slot) {
    Tensor tensor{.buffer = buffer, .offset = slot * layout.elements, .type = type, .strides = layout.strides};
    detour.product.outputs.push_back(tensor);
    detour.product.graph.results.push_back(
        detour.product.graph.add({.op = Op::kAccumulator, .type = product.sum_type, .modes = kept, .slot = slot}));
    tensor.strides.push_back(count * layout.elements);
    finish.inputs.push_back(tensor);
    int sum = finish.graph.add({.op = Op::kInput,
                                .type = product.sum_type,
                                .modes = kept | mode_bit(split_mode),
                                .slot = static_cast<int>(finish.inputs.size()) - 1});
    if (splits > 1) {
      sum = finish.graph.add({.op = Op::kReduceSum,
                              .type = product.sum_type,
                              .arguments = {sum},
                              .modes = kept,
                              .reduced = mode_bit(split_mode)});
    }
    sums.push_back(sum);
  }

  std::vector<int> renamed;
  for (Node node : problem.graph.nodes) {
    for (int& argument : node.arguments) argument = renamed[argument];
    if (node.op == Op::kAccumulator && node.type == product.sum_type) {
      renamed.push_back(sums[node.slot]);
      continue;
    }
    if (node.op == Op::kAccumulator) {
      node = {.op = Op::kCast, .type = node.type, .arguments = {sums[node.slot]}, .modes = kept, .storage = node.type};
    }
    renamed.push_back(finish.graph.add(node));
  }
  for (int& node : finish.graph.results) node = renamed[node];
  return detour;
}

bool can_decode(const Product& product, Side side) {
  const DType type = operand_of(product, side).type;
  return size_of(product.operand_type) == 2 && size_of(type) == 1 && type != DType::kBool && product.addends() == 0 &&
         !product.lookups[side] && !(product.groups && product.groups->sums_rows);
}

}  // namespace

bool decodes(const Product& product) { return can_decode(product, kA); }

Problem as_stored(Problem problem, Side side) {
  const std::optional<Coding>& coding = problem.product->codings[side];
  if (coding && coding->packed != 0) problem.extents[first_mode(coding->packed)] /= 2;
  return problem;
}

bool suits_routing(const Problem& problem, const Route& route) {
  const Product& product = *problem.product;
  for (const Side side : kSides) {
    const std::optional<Lookup>& lookup = product.lookups[side];
    if (lookup && (route.packs(side) || lookup->count >> 32 != 0)) return false;
  }
  // A pack widens plain numbers, but keeps codes.
  const Side first = route.swap ? kB : kA;
  const bool is_decoded = can_decode(product, first) && (product.codings[first] || !route.packs(first));
  if (product.codings[other(first)] && !is_fp8(product.operand_type)) return false;
  if (!product.groups) return true;
  if (route.detour && (!route.needs_detour || has_group_inputs(problem))) return false;
  const ModeLists modes = sort_modes(problem);
  const ModeSet rows = product.groups->rows;
  if (product.groups->sums_rows) return set_of(modes.k) == rows;
  return (rows & ~set_of(route.swap != is_decoded ? modes.n : modes.m)) == 0;
}

double bytes_read_of(const Problem& problem, Side side) {
  const Tensor& operand = operand_of(*problem.product, side);
  const std::optional<Lookup>& lookup = problem.product->lookups[side];
  double bytes = bytes_of(problem, operand);
  if (const std::optional<Coding>& coding = problem.product->codings[side]) bytes /= coding->format->packing();
  if (lookup) {
    bytes = std::min(
        bytes, real(elements_in(problem, modes_of(lookup->strides))) * real(lookup->count) * size_of(operand.type));
  }
  const bool is_picked = (modes_of(operand.strides) & problem.product->picked_mode()) != 0;
  return is_picked ? bytes * expected_groups(problem) * share_of_terms(problem) : bytes;
}

void for_each_summand(const Arrangement& arrangement, const std::function<void(const Problem&)>& visit) {
  if (!arrangement.problem.has_addends()) return visit(arrangement.problem);
  std::vector<Problem> summands = summands_of(arrangement.problem);
  summands.front().extents[arrangement.modes.k[0]] = arrangement.summand_depths.front();
  std::ranges::for_each(summands, visit);
}

Detour take_detour(const Problem& problem, int splits, Buffers& buffers) {
  return detour_in(problem.product->sum_type, problem, splits, buffers);
}

DType multiplied_type(const Product& product, const Tensor& operand) {
  const bool own = size_of(product.operand_type) == 1 && size_of(operand.type) == 1 &&
                   computing_type_of(operand.type) == computing_type_of(product.operand_type);
  return own ? operand.type : product.operand_type;
}

Arrangement arrange(Problem problem, const Route& route, Buffers buffers) {
  Arrangement result{.route = route, .buffers = std::move(buffers)};
  std::int64_t split_stride = 0;
  if (route.detour) {
    const bool rounds_early = route.splits == 1 && only_moves_batches(problem);
    Detour detour = detour_in(rounds_early ? problem.outputs.front().type : problem.product->sum_type, problem,
                              route.splits, result.buffers);
    split_stride = detour.finish.inputs.back().strides.back();
    result.after.push_back({route.splits > 1 ? "sum splits" : "finish", simplified(std::move(detour.finish))});
    problem = std::move(detour.product);
  }
  result.modes = sort_modes(problem);
  result.problem = std::move(problem);

  // Packed operands follow the K order of the one that stays. Two that are packed follow the larger, unless the order
  // of summation must not depend on sizes.
  const Product& product = result.product();
  const auto length = [&](const std::vector<int>& modes) { return length_of(modes, result.problem); };
  const bool both = route.pack == Pack::kBoth;
  const bool follow_b =
      both ? result.problem.batch_invariant || length(result.modes.n) >= length(result.modes.m) : route.packs(kA);
  const std::vector<int> depth = fastest_first(result.modes.k, (follow_b ? product.b : product.a).strides);
  for (const Side side : kSides) {
    if (route.packs(side)) pack(result, side, depth, both);
  }

  Problem& kernel = result.problem;
  kernel = simplified(std::move(kernel));
  result.modes = sort_modes(kernel);
  if (route.swap) {
    std::swap(kernel.product->a, kernel.product->b);
    for (Accumulator& accumulator : kernel.product->accumulators) {
      std::swap(accumulator.a, accumulator.b);
      for (Addend& addend : accumulator.addends) std::swap(addend.a, addend.b);
    }
    std::swap(kernel.product->lookups[kA], kernel.product->lookups[kB]);
    std::swap(kernel.product->codings[kA], kernel.product->codings[kB]);
    result.modes.m.swap(result.modes.n);
  }
  if (kernel.product->groups) arrange_groups(result);
  for (std::vector<int>* side : {&result.modes.m, &result.modes.n, &result.modes.k}) {
    if (side->empty()) side->push_back(add_mode(kernel, 1, "1"));
  }
  kernel.product->contracted = set_of(result.modes.k) | kernel.product->picked_mode();
  if (kernel.has_addends()) lay_summands_end_to_end(result);
  result.modes.batch = fastest_first(result.modes.batch, result_order(kernel));
  if (route.detour) {
    result.split_mode = add_mode(kernel, route.splits, "split");
    result.modes.batch.push_back(result.split_mode);
    for (Tensor& output : kernel.outputs) output.strides.back() = split_stride;
  }
  return result;
}

std::vector<Problem> separate_accumulators(const Problem& problem, Buffers& buffers) {
  Detour detour = take_detour(problem, 1, buffers);
  std::vector<Problem> problems;
  for (std::size_t slot = 0; slot < detour.product.outputs.size(); ++slot) {
    Problem single = detour.product;
    single.product->accumulators = {problem.product->accumulators[slot]};
    single.outputs = {detour.product.outputs[slot]};
    single.graph = {.nodes = {detour.product.graph.nodes[0]}, .results = {0}};
    problems.push_back(simplified(std::move(single)));
  }
  problems.push_back(simplified(std::move(detour.finish)));
  return problems;
}

}  // namespace einfuse::cuda
