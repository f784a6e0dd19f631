#include "cuda/plan/kernel/gather.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "cuda/codegen/epilogue_printer.hpp"
#include "cuda/plan/kernel/printer.hpp"

namespace einfuse::cuda {
namespace {

constexpr int kNarrowestAsynchronousCopy = 4;
constexpr int kCacheLineBytes = 128;
constexpr int kWarpThreads = 32;
// Memory serves longer runs no faster.
constexpr double kLongRunBytes = 256;
// Each is unrolled.
constexpr int kMostCopies = 32;
// Each takes registers.
constexpr int kMostIndices = 16;

Box box_of(const KernelSpec& spec, Side side) {
  return spec.tiling.box_on(side) + spec.operands[side].stored(spec.tiling.depths);
}

/// The most neighbours along a contiguous mode that are always one aligned copy.
int vector_along(const Arrangement& arrangement, Side side, int line_mode) {
  const Tensor& operand = operand_of(arrangement.product(), side);
  std::int64_t bytes = kVectorBytes;
  for (const Tensor& plane : planes_of(arrangement.product(), side)) {
    bytes = std::gcd(bytes, arrangement.buffers.alignment_of(plane));
  }
  const std::optional<Lookup>& lookup = arrangement.product().lookups[side];
  const Strides& strides = lookup ? lookup->strides : operand.strides;
  for (int mode = 0; mode < arrangement.problem.rank(); ++mode) {
    if (mode != line_mode) bytes = std::gcd(bytes, strides[mode] * size_of(operand.type));
  }
  if (lookup) bytes = std::gcd(bytes, lookup->step * size_of(operand.type));
  if (line_mode == arrangement.ragged_mode || (lookup && lookup->index.strides[line_mode] != 0)) return 1;
  return bytes < kNarrowestAsynchronousCopy ? 1 : std::max(1, static_cast<int>(bytes) / size_of(operand.type));
}

/// Lines along the mode that is contiguous in global memory, if the stage's box has it.
std::optional<Loader> contiguous_loader(const Arrangement& arrangement, Side side, bool transposes) {
  const Product& product = arrangement.product();
  std::vector<int> modes = arrangement.modes.k;
  const std::vector<int>& own = modes_on(arrangement.modes, side);
  if (transposes) modes.insert(modes.end(), own.begin(), own.end());
  for (const int mode : modes) {
    if (operand_of(product, side).strides[mode] != 1) continue;
    return Loader{.line_mode = mode,
                  .mn_major = !contains(product.contracted, mode),
                  .vector = vector_along(arrangement, side, mode)};
  }
  return std::nullopt;
}

/// Single elements can take any place in a stage.
Loader single_loader(int line_mode) { return {.line_mode = line_mode, .vector = 1}; }

/// The operand's fastest K mode among those that are long enough for a line.
int depth_line(const Arrangement& arrangement, const Tensor& operand) {
  std::vector<int> modes = fastest_first(arrangement.modes.k, operand.strides);
  std::ranges::stable_partition(
      modes, [&](int mode) { return arrangement.problem.extents[mode] * size_of(operand.type) >= kSectorBytes; });
  return modes[0];
}

}  // namespace

std::vector<Loaders> gather_loaders(const Arrangement& arrangement, bool transposes) {
  const Product& product = arrangement.product();
  for (const Tensor* operand : {&product.a, &product.b}) {
    if (operand->type != multiplied_type(product, *operand) && !(operand == &product.a && decodes(product))) return {};
  }
  const auto a = contiguous_loader(arrangement, kA, transposes && !decodes(product));
  const auto b = contiguous_loader(arrangement, kB, transposes);
  const bool agree = a && b && (a->mn_major || b->mn_major || a->line_mode == b->line_mode);
  // A line is at least 16 bytes long, so a short mode would be padded.
  const auto is_long = [&](const std::optional<Loader>& loader) {
    return loader && arrangement.problem.extents[loader->line_mode] * size_of(product.a.type) >= kSectorBytes;
  };
  const auto beside = [&](const Loader& other, const Tensor& operand) {
    return single_loader(other.mn_major ? depth_line(arrangement, operand) : other.line_mode);
  };

  std::vector<Loaders> loaders;
  if (agree) loaders.push_back({*a, *b});
  if (a && !(agree && is_long(b))) loaders.push_back({*a, beside(*a, product.b)});
  if (b && !(agree && is_long(a))) loaders.push_back({beside(*b, product.a), *b});
  if (!is_long(a) && !is_long(b)) {
    const Loader single = single_loader(depth_line(arrangement, product.a));
    loaders.push_back({single, single});
  }
  return loaders;
}

std::optional<GatherPlan> plan_gather(const KernelSpec& spec, Side side) {
  const Tensor& operand = spec.operands[side].tensor();
  const Loader& loader = spec.operands[side].loader;
  const int threads = spec.gathering_threads();
  Box box = box_of(spec, side);
  std::ranges::stable_sort(box, {}, [&](const BoxMode& part) {
    return std::pair(operand.strides[part.mode] == 0, std::abs(operand.strides[part.mode]));
  });

  // Neighbouring threads follow global memory. They take powers of two, which leaves none idle, unless that would
  // split sectors.
  GatherPlan plan{.copy_bytes = loader.vector * size_of(operand.type)};
  for (const auto& [mode, size] : box) {
    const int unit = mode == loader.line_mode ? loader.vector : 1;
    const int count = size / unit;
    const auto free = static_cast<int>(std::bit_floor(static_cast<unsigned>(threads / plan.thread_count)));
    int taken = std::gcd(count, free);
    if (plan.thread_count == 1 && taken * plan.copy_bytes < kSectorBytes && count <= free) taken = count;
    if (taken > 1) plan.threads.push_back({.mode = mode, .unit = unit, .extent = taken, .pitch = plan.thread_count});
    if (taken < count) {
      plan.rounds.push_back({.mode = mode, .unit = unit * taken, .extent = count / taken, .pitch = plan.round_count});
    }
    plan.thread_count *= taken;
    plan.round_count *= count / taken;
  }
  plan.copies = plan.round_count * spec.operands[side].plane_count();
  if (plan.copies > kMostCopies) return std::nullopt;
  if (spec.operands[side].looks_up && plan.round_count > kMostIndices) return std::nullopt;
  return plan;
}

GatherCost gather_cost(const Problem& problem, const KernelSpec& spec, Side side) {
  const Tensor& operand = spec.operands[side].tensor();
  const StageLayout& stage = spec.operands[side].stage;
  const GatherPlan plan = plan_gather(spec, side).value();
  Box covered;
  for (const Axis& axis : plan.threads) covered.push_back({.mode = axis.mode, .size = axis.unit * axis.extent});
  const auto run_within = [&](const Box& box) {
    return static_cast<double>(std::clamp<std::int64_t>(run_bytes(operand, box, {}, problem), plan.copy_bytes,
                                                        std::min(kCacheLineBytes, kWarpThreads * plan.copy_bytes)));
  };
  // L1 looks up one cache line in a clock. Threads that run across the stage's lines meet in its banks.
  const bool crosses_lines = !plan.threads.empty() && plan.threads[0].mode != stage.plane.axes[0].mode;
  const double per_clock = std::min(run_within(covered), crosses_lines ? 8.0 * plan.copy_bytes : kCacheLineBytes);
  const double bytes = stage.bytes;
  const auto run = static_cast<double>(run_bytes(operand, box_of(spec, side), {}, problem));
  return {.l2_bytes = bytes * std::max(1.0, kSectorBytes / run_within(box_of(spec, side))),
          .port_clocks = bytes / per_clock + bytes / plan.copy_bytes / kWarpThreads,
          .runs_per_byte = 1 / std::clamp<double>(run, kSectorBytes, kLongRunBytes) - 1 / kLongRunBytes,
          .through_registers = plan.copy_bytes < kNarrowestAsynchronousCopy};
}

void declare_gather(const Choice& choice, Side side, Printing& printing) {
  const Arrangement& arrangement = choice.arrangement;
  const Problem problem = as_stored(arrangement.problem, side);
  const KernelSpec& spec = choice.spec;
  const OperandPlan& operand = spec.operands[side];
  const StageLayout& stage = operand.stage;
  const Loader& loader = operand.loader;
  const GatherPlan plan = plan_gather(spec, side).value();
  const std::optional<Lookup>& lookup = problem.product->lookups[side];
  Tensor source = operand.tensor();
  if (lookup) source.strides = lookup->strides;
  KernelBuilder& kernel = printing.kernel;

  std::vector<Code> planes{"Fixed<0>"};
  for (const Tensor& plane : std::span(operand.planes).subspan(1)) planes.push_back(kernel.distance(source, plane));
  // A cluster's last tiles may lie beyond the slowest mode of a side.
  const Box box = box_of(spec, side);
  const int slowest = spec.tiling.box_on(side).back().mode;
  std::vector<Code> extents;
  for (const int mode : printing.modes) {
    bool bounded = size_along(box, mode) > 1 || (mode == slowest && spec.tiling.cluster.blocks() > 1);
    if (mode == arrangement.ragged_mode) bounded = false;
    extents.push_back(bounded ? kernel.word(problem.extents[mode]) : "void");
  }

  Members& members = printing.operands[side];
  members.type("Source", kernel.tensor(source, printing.modes)).type("Extents", list_of(extents));
  members.type("Lookup", lookup ? declare_lookup(kernel, *lookup, printing.modes) : "void");
  const bool is_ragged = arrangement.sums_rows() || (arrangement.picks_rows() && side == arrangement.ragged_side());
  members.integer("kRaggedMode", is_ragged ? printing.number_of(arrangement.ragged_mode) : -1);
  members.type("Planes", list_of(planes)).integer("kPlaneBytes", stage.plane_pitch);
  members.type("Axes", print_axes(printing, stage.plane));
  members.type("ThreadAxes", print_axes(printing, {.axes = plan.threads})).integer("kGatherers", plan.thread_count);
  members.type("RoundAxes", print_axes(printing, {.axes = plan.rounds})).integer("kRounds", plan.round_count);
  members.integer("kVector", loader.vector).integer("kLineMode", printing.number_of(loader.line_mode));
  members.flag("kCutsVectors", problem.extents[loader.line_mode] % loader.vector != 0);
}

std::string describe_gather(const OperandPlan& operand) {
  return concat(operand.loader.mn_major ? "MN-major" : "K-major", " by ", operand.loader.vector * size_of(operand.type),
                "-byte copies", operand.looks_up ? " through an index" : "");
}

}  // namespace einfuse::cuda
