#include "cuda/plan/product/design.hpp"

#include <algorithm>
#include <numeric>

#include "core/integers.hpp"

namespace einfuse::cuda {
namespace {

constexpr int kWidestSpan = 128;
constexpr int kNarrowestSpan = 16;
constexpr int kSwizzlePeriod = 1024;
constexpr int kMostStages = 16;
constexpr int kConsumerRegisters = 232;

Tensor operand_of(const Product& product, bool is_a, int accumulator) {
  Tensor operand = is_a ? product.a : product.b;
  operand.offset += is_a ? product.accumulators[accumulator].a_offset : product.accumulators[accumulator].b_offset;
  return operand;
}

std::optional<Reading> reading_of(const Arrangement& arrangement, bool is_a) {
  const Product& product = arrangement.product();
  const ModeLists& lists = arrangement.modes;
  const std::vector<int>& side = is_a ? lists.m : lists.n;
  const Tensor& operand = is_a ? product.a : product.b;
  if (operand.type != multiplied_type(product, operand)) return std::nullopt;

  std::vector<int> modes = lists.k;
  modes.insert(modes.end(), side.begin(), side.end());
  std::vector<int> lines = modes;
  std::ranges::stable_partition(lines, [&](int mode) { return arrangement.problem.extents[mode] > 1; });
  modes.insert(modes.end(), lists.batch.begin(), lists.batch.end());
  std::erase(modes, arrangement.split_mode);
  for (const int line : lines) {
    bool readable = true;
    for (std::size_t i = 0; i < product.accumulators.size(); ++i) {
      const Tensor share = operand_of(product, is_a, static_cast<int>(i));
      readable = readable && tma_addresses(share, modes, line, arrangement.problem, arrangement.buffers);
    }
    if (readable) return Reading{.line_mode = line, .transposed = !contains(product.contracted, line)};
  }
  return std::nullopt;
}

/// `side` is the tile's rows or columns, of which one instruction takes `part`.
std::optional<OperandStage> stage_operand(const Tensor& operand, const Reading& reading, const Box& side, int length,
                                          int part, int shares, const Config& config) {
  const int element_bytes = size_of(operand.type);
  const Box& along = reading.transposed ? side : config.depths;
  int span = std::gcd(along[0].size * element_bytes, kWidestSpan);
  if (reading.transposed) span = std::gcd(span, part * element_bytes);
  if (along[0].mode != reading.line_mode || span < kNarrowestSpan) return std::nullopt;

  const int share_bytes = length * config.depth * element_bytes;
  OperandStage stage{.bytes = shares * share_bytes};
  if (reading.transposed) {
    stage.layout = lay_out_panels(side, config.depths, element_bytes, span);
    stage.lines = config.depth;
    stage.share_offset = share_bytes;
  } else {
    stage.layout = lay_out_panels(config.depths, side, element_bytes, span, (shares - 1) * length);
    stage.lines = shares * length;
    stage.share_offset = length * span;
  }
  return stage;
}

/// Decides whether inputs are loaded a chunk ahead; false if the registers do not suffice either way.
bool fit_registers(Design& design, const Problem& problem, int accumulators) {
  const Config& config = design.config;
  const int slab = accumulators * config.width / 2;
  const int sums = config.slabs * slab;
  int in_loop = 0;
  if (design.readings.method == Method::kPromoted) in_loop = slab;
  if (design.readings.method == Method::kFromRegisters) in_loop = config.slabs * config.depth / 2;
  // Addresses and loop state, and the values that the epilogue's arithmetic keeps in flight.
  const int fixed = 30;
  const bool plain =
      epilogue_instructions(problem) <= 1 &&
      std::ranges::all_of(design.staging.outputs, [](const auto& output) { return output.tma.has_value(); });
  const int working = plain ? 8 : 28;
  const int inputs = design.staging.input_registers();
  const int spare = kConsumerRegisters - sums - fixed;
  design.loads_ahead = inputs > 0 && std::max(in_loop + inputs, working + 2 * inputs) <= spare;
  return std::max(in_loop, working + std::min(inputs, 2 * kSlabRows)) <= spare;
}

bool fit_shared_memory(Design& design, const Context& context) {
  const auto stages_with = [&](int buffers) {
    design.buffers = buffers;
    design.stages = 0;
    return std::min((context.gpu.shared_bytes_per_block - design.shared_bytes()) / (design.stage_bytes + 16),
                    kMostStages);
  };
  // Memory that no further stage could use goes to the stores.
  const int stages = stages_with(2);
  int buffers = 4;
  while (stages_with(buffers) < stages) --buffers;
  const int most = stages_with(std::max(2, context.forced_number("buffers").value_or(buffers)));
  design.stages = context.forced_number("stages").value_or(most);
  return design.stages >= 2 && design.stages <= most;
}

}  // namespace

double epilogue_instructions(const Problem& problem) {
  double count = 0;
  for (const Node& node : problem.graph.nodes) {
    double cost = node.op >= Op::kGelu ? 10 : node.op == Op::kDivide ? 4 : 1;
    if (node.op == Op::kHardswish || node.op == Op::kExp) cost = 4;
    if (node.op == Op::kAccumulator || node.modes == 0) cost = 0;
    count += cost * (size_of(node.type) == 8 ? 2 : 1);
  }
  return count;
}

Grid grid_of(const Arrangement& arrangement, const Config& config, const Gpu& gpu) {
  const Problem& problem = arrangement.problem;
  Grid grid{.rows = ceil_div(count_boxes(config.rows, problem), config.cluster_rows),
            .columns = ceil_div(count_boxes(config.columns, problem), config.cluster_columns),
            .steps = count_boxes(config.depths, problem)};
  grid.steps_per_split = ceil_div(grid.steps, config.splits);
  for (const int mode : arrangement.modes.batch) {
    grid.batches *= mode == arrangement.split_mode ? config.splits : problem.extents[mode];
  }
  const int resident = config.cluster() == 1 ? gpu.multiprocessors : gpu.resident_clusters.at(config.cluster());
  grid.clusters = std::min<std::int64_t>(grid.visits(), resident);
  return grid;
}

std::optional<Readings> readings_of(const Arrangement& arrangement, const Context& context) {
  const Product& product = arrangement.product();
  const auto a = reading_of(arrangement, true);
  const auto b = reading_of(arrangement, false);
  if (!a || !b || (!a->transposed && !b->transposed && a->line_mode != b->line_mode)) return std::nullopt;
  for (const Accumulator& accumulator : product.accumulators) {
    if (accumulator.a_offset != product.accumulators[0].a_offset) return std::nullopt;
  }

  Readings readings{.a = *a, .b = *b};
  const int bytes = size_of(product.operand_type);
  if (bytes != 2 && (b->transposed || (a->transposed && bytes != 4))) return std::nullopt;
  const bool fp8 = bytes == 1 && product.sum_type == DType::kF32;
  if (bytes == 4 && a->transposed) {
    readings.method = Method::kFromRegisters;
  } else if ((fp8 && arrangement.problem.precision != Precision::kFast) || context.forced("promote") == "1") {
    readings.method = Method::kPromoted;
  }
  return readings;
}

std::optional<TmaPlan> plan_operand(const Arrangement& arrangement, const Design& design, bool is_a, int accumulator) {
  const Product& product = arrangement.product();
  const int sharers = is_a ? design.config.cluster_columns : design.config.cluster_rows;
  const int shares = is_a ? 1 : static_cast<int>(product.accumulators.size());
  auto plan = plan_tma(operand_of(product, is_a, accumulator), (is_a ? design.a : design.b).layout, arrangement.problem,
                       sharers / std::gcd(sharers, shares));
  if (plan) {
    plan->map.round_to_tf32 = product.operand_type == DType::kF32;
    plan->map.l2_promotion_bytes = 256;
  }
  return plan;
}

std::optional<Design> design_of(const Arrangement& arrangement, const Readings& readings, const Config& config,
                                const Context& context) {
  const Product& product = arrangement.product();
  const int accumulators = static_cast<int>(product.accumulators.size());
  const auto rows = leading_part(config.rows, config.slabs * kSlabRows);
  const auto columns = leading_part(config.columns, config.width);
  const auto a = stage_operand(product.a, readings.a, config.rows, config.tile_rows(), kSlabRows, 1, config);
  const auto b =
      stage_operand(product.b, readings.b, config.columns, config.tile_columns(), config.width, accumulators, config);
  if (!rows || !columns || !a || !b) return std::nullopt;
  auto staging = plan_staging(arrangement, {.rows = *rows,
                                            .columns = *columns,
                                            .slabs = config.slabs,
                                            .width = config.width,
                                            .tma = context.allows("drain", "tma")});
  if (!staging) return std::nullopt;

  Design design{.config = config, .readings = readings, .a = *a, .b = *b, .staging = std::move(*staging)};
  design.b.offset = static_cast<int>(round_up(design.a.bytes, kSwizzlePeriod));
  design.stage_bytes = static_cast<int>(round_up(design.b.offset + design.b.bytes, kSwizzlePeriod));
  if (!fit_registers(design, arrangement.problem, accumulators) || !fit_shared_memory(design, context))
    return std::nullopt;
  for (const bool is_a : {true, false}) {
    const auto copies = plan_operand(arrangement, design, is_a, 0);
    // A cluster's last tiles may lie beyond the problem, where a folded map would read stray addresses.
    if (!copies || (copies->folded && config.cluster() > 1)) return std::nullopt;
  }
  return design;
}

}  // namespace einfuse::cuda
