#include "cuda/plan/product/gather.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "cuda/plan/product/printer.hpp"

namespace einfuse::cuda {
namespace {

constexpr int kWidestCopy = 16;
constexpr int kNarrowestAsynchronousCopy = 4;
constexpr int kCacheLineBytes = 128;
constexpr int kWarpThreads = 32;
// Each is unrolled.
constexpr int kMostCopies = 32;

int shares_of(const Arrangement& arrangement, bool is_a) { return is_a ? 1 : accumulators_of(arrangement); }

Box box_of(const Config& config, bool is_a) { return (is_a ? config.rows : config.columns) + config.depths; }

/// The most neighbours along a contiguous mode that are always one aligned copy.
int vector_along(const Arrangement& arrangement, bool is_a, int line_mode) {
  const Tensor operand = operand_of(arrangement.product(), is_a, 0);
  std::int64_t bytes = kWidestCopy;
  for (int share = 0; share < shares_of(arrangement, is_a); ++share) {
    bytes = std::gcd(bytes, arrangement.buffers.alignment_of(operand_of(arrangement.product(), is_a, share)));
  }
  for (int mode = 0; mode < arrangement.problem.rank(); ++mode) {
    if (mode != line_mode) bytes = std::gcd(bytes, operand.strides[mode] * size_of(operand.type));
  }
  return bytes < kNarrowestAsynchronousCopy ? 1 : std::max(1, static_cast<int>(bytes) / size_of(operand.type));
}

/// Lines along the mode that is contiguous in global memory, if the stage's box has it.
std::optional<Reading> contiguous_reading(const Arrangement& arrangement, bool is_a, bool transposes) {
  const Product& product = arrangement.product();
  std::vector<int> modes = arrangement.modes.k;
  const std::vector<int>& side = is_a ? arrangement.modes.m : arrangement.modes.n;
  if (transposes) modes.insert(modes.end(), side.begin(), side.end());
  for (const int mode : modes) {
    if ((is_a ? product.a : product.b).strides[mode] != 1) continue;
    return Reading{.line_mode = mode,
                   .transposed = !contains(product.contracted, mode),
                   .gather = vector_along(arrangement, is_a, mode)};
  }
  return std::nullopt;
}

/// Single elements can take any place in a stage.
Reading single_reading(int line_mode) { return {.line_mode = line_mode, .gather = 1}; }

/// The operand's fastest K mode among those that are long enough for a line.
int depth_line(const Arrangement& arrangement, const Tensor& operand) {
  std::vector<int> modes = fastest_first(arrangement.modes.k, operand.strides);
  std::ranges::stable_partition(
      modes, [&](int mode) { return arrangement.problem.extents[mode] * size_of(operand.type) >= kSectorBytes; });
  return modes[0];
}

}  // namespace

std::vector<Readings> gather_readings(const Arrangement& arrangement, bool transposes) {
  const Product& product = arrangement.product();
  for (const Tensor* operand : {&product.a, &product.b}) {
    if (operand->type != multiplied_type(product, *operand)) return {};
  }
  const auto a = contiguous_reading(arrangement, true, transposes);
  const auto b = contiguous_reading(arrangement, false, transposes);
  const bool agree = a && b && (a->transposed || b->transposed || a->line_mode == b->line_mode);
  // A line is at least 16 bytes long, so a short mode would be padded.
  const auto is_long = [&](const std::optional<Reading>& reading) {
    return reading && arrangement.problem.extents[reading->line_mode] * size_of(product.a.type) >= kSectorBytes;
  };
  const auto beside = [&](const Reading& other, const Tensor& operand) {
    return single_reading(other.transposed ? depth_line(arrangement, operand) : other.line_mode);
  };

  std::vector<Readings> readings;
  if (agree) readings.push_back({.a = *a, .b = *b});
  if (a && !(agree && is_long(b))) readings.push_back({.a = *a, .b = beside(*a, product.b)});
  if (b && !(agree && is_long(a))) readings.push_back({.a = beside(*b, product.a), .b = *b});
  if (!is_long(a) && !is_long(b)) {
    const Reading single = single_reading(depth_line(arrangement, product.a));
    readings.push_back({.a = single, .b = single});
  }
  return readings;
}

std::optional<GatherPlan> plan_gather(const Arrangement& arrangement, const Design& design, bool is_a, int threads) {
  const Tensor& operand = is_a ? arrangement.product().a : arrangement.product().b;
  const Reading& reading = is_a ? design.readings.a : design.readings.b;
  Box box = box_of(design.config, is_a);
  std::ranges::stable_sort(box, {}, [&](const BoxMode& part) {
    return std::pair(operand.strides[part.mode] == 0, std::abs(operand.strides[part.mode]));
  });

  // Neighbouring threads follow global memory. They take powers of two, which leaves none idle, unless that would
  // split sectors.
  GatherPlan plan{.copy_bytes = reading.gather * size_of(operand.type)};
  for (const auto& [mode, size] : box) {
    const int unit = mode == reading.line_mode ? reading.gather : 1;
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
  plan.copies = plan.round_count * shares_of(arrangement, is_a);
  if (plan.copies > kMostCopies) return std::nullopt;
  return plan;
}

GatherCost& GatherCost::operator+=(const GatherCost& other) {
  l2_bytes += other.l2_bytes;
  port_clocks += other.port_clocks;
  instructions += other.instructions;
  waits |= other.waits;
  return *this;
}

GatherCost gather_cost(const Arrangement& arrangement, const Design& design, bool is_a, int threads) {
  const Tensor& operand = is_a ? arrangement.product().a : arrangement.product().b;
  const OperandStage& stage = is_a ? design.a : design.b;
  const GatherPlan plan = plan_gather(arrangement, design, is_a, threads).value();
  Box covered;
  for (const Axis& axis : plan.threads) covered.push_back({.mode = axis.mode, .size = axis.unit * axis.extent});
  const auto run_within = [&](const Box& box) {
    return static_cast<double>(std::clamp<std::int64_t>(run_bytes(operand, box, arrangement.problem), plan.copy_bytes,
                                                        std::min(kCacheLineBytes, kWarpThreads * plan.copy_bytes)));
  };
  // L1 looks up one cache line in a clock. Threads that run across the stage's lines meet in its banks.
  const bool crosses_lines = !plan.threads.empty() && plan.threads[0].mode != stage.layout.axes[0].mode;
  const double per_clock = std::min(run_within(covered), crosses_lines ? 8.0 * plan.copy_bytes : kCacheLineBytes);
  const double bytes = stage.bytes;
  return {.l2_bytes = bytes * std::max(1.0, kSectorBytes / run_within(box_of(design.config, is_a))),
          .port_clocks = bytes / per_clock + bytes / plan.copy_bytes / kWarpThreads,
          .instructions = 8 + plan.copies * (plan.is_asynchronous() ? 5.0 : 7.0),
          .waits = !plan.is_asynchronous()};
}

void declare_gather(const Choice& choice, bool is_a, int threads, Printing& printing) {
  const Problem& problem = choice.arrangement.problem;
  const Product& product = choice.arrangement.product();
  const Design& design = choice.design;
  const OperandStage& stage = is_a ? design.a : design.b;
  const Reading& reading = is_a ? design.readings.a : design.readings.b;
  const GatherPlan plan = plan_gather(choice.arrangement, design, is_a, threads).value();
  const Tensor source = operand_of(product, is_a, 0);
  KernelBuilder& kernel = printing.kernel;

  std::vector<std::string> shares{"Fixed<0>"};
  for (int share = 1; share < shares_of(choice.arrangement, is_a); ++share) {
    shares.push_back(kernel.word(operand_of(product, is_a, share).offset - source.offset));
  }
  // A cluster's last tiles may lie beyond the slowest mode of a side.
  const Box box = box_of(design.config, is_a);
  const int slowest = (is_a ? design.config.rows : design.config.columns).back().mode;
  std::vector<std::string> extents;
  for (const int mode : printing.modes) {
    const bool bounded = size_along(box, mode) > 1 || (mode == slowest && design.config.cluster() > 1);
    extents.push_back(bounded ? kernel.word(problem.extents[mode]) : "void");
  }

  Members& members = is_a ? printing.a : printing.b;
  members.type("Source", kernel.tensor(source, printing.modes)).type("Extents", list_of(extents));
  members.type("Shares", list_of(shares)).integer("kShareBytes", stage.share_offset);
  members.type("Axes", print_axes(printing, stage.layout));
  members.type("ThreadAxes", print_axes(printing, {.axes = plan.threads})).integer("kGatherers", plan.thread_count);
  members.type("RoundAxes", print_axes(printing, {.axes = plan.rounds})).integer("kRounds", plan.round_count);
  members.integer("kVector", reading.gather).integer("kLineMode", printing.number_of(reading.line_mode));
  members.flag("kCutsVectors", problem.extents[reading.line_mode] % reading.gather != 0);
}

std::string describe_gather(const Arrangement& arrangement, const Reading& reading) {
  return concat(reading.transposed ? "MN-major" : "K-major", " by ",
                reading.gather * size_of(arrangement.product().operand_type), "-byte copies");
}

}  // namespace einfuse::cuda
