#include "cuda/plan/product/design.hpp"

#include <algorithm>
#include <numeric>

#include "core/integers.hpp"
#include "core/text.hpp"
#include "cuda/plan/rows/fusion.hpp"

namespace einfuse::cuda {
namespace {

constexpr int kWidestSpan = 128;
constexpr int kNarrowestSpan = 16;
constexpr int kSwizzlePeriod = 1024;
constexpr int kMostInputRegisters = 96;

/// `side` is the tile's rows or columns, of which one instruction takes `part`.
std::optional<OperandStage> stage_operand(int element_bytes, const Reading& reading, const Box& side, int length,
                                          int part, int shares, const Config& config) {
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
bool fit_registers(Design& design, const Problem& problem, const Resources& resources) {
  const auto by_tma = [](const OutputStaging& output) { return output.tma.has_value(); };
  const bool only_reduces = problem.outputs.empty() && problem.inputs.empty();
  const double instructions = epilogue_instructions(problem);
  const bool drains_by_tma = std::ranges::all_of(design.staging.outputs, by_tma);
  // The values that the epilogue's arithmetic keeps in flight.
  int working = drains_by_tma && problem.inputs.empty() && instructions <= 14 ? 18 : 28;
  if (only_reduces || (drains_by_tma && instructions <= 3)) working = instructions == 0 ? 2 : 8;
  const int inputs = design.staging.input_registers();
  design.loads_ahead =
      inputs > 0 && std::max(resources.loop_registers + inputs, working + 2 * inputs) <= resources.spare_registers;
  // An epilogue with very many inputs spills, but still runs.
  return std::max(resources.loop_registers, working + std::min(inputs, kMostInputRegisters)) <=
         resources.spare_registers;
}

bool fit_shared_memory(Design& design, const Resources& resources, const Context& context) {
  const auto stages_with = [&](int buffers) {
    design.buffers = buffers;
    design.stages = 0;
    return std::min((resources.shared_bytes - design.shared_bytes()) / (design.stage_bytes + 16),
                    resources.most_stages);
  };
  // Memory that no further stage could use goes to TMA stores.
  const int stages = stages_with(2);
  int buffers = resources.tma ? 4 : 2;
  while (stages_with(buffers) < stages) --buffers;
  const int most = stages_with(std::max(2, context.forced_number("buffers").value_or(buffers)));
  design.stages = context.forced_number("stages").value_or(most);
  return design.stages >= 2 && design.stages <= most;
}

}  // namespace

std::string Config::cluster_name() const {
  return concat(cluster_rows, "x", cluster_columns, cluster_depth > 1 ? concat("x", cluster_depth) : "");
}

std::vector<Config> varied(const std::vector<Config>& configs, int Config::* choice, const std::vector<int>& values) {
  std::vector<Config> result;
  for (const Config& config : configs) {
    for (const int value : values) result.emplace_back(config).*choice = value;
  }
  return result;
}

bool fits_small_extents(const Arrangement& arrangement, int width) {
  const Problem& problem = arrangement.problem;
  const bool many_modes = problem.rank() - arrangement.modes.batch.size() > 3;
  return many_modes && std::ranges::any_of(arrangement.modes.n, [&](int mode) {
           const std::int64_t extent = problem.extents[mode];
           const std::int64_t tiles = ceil_div(extent, width);
           return (width % extent == 0 && extent >= 8) || (tiles <= 4 && round_up(ceil_div(extent, tiles), 8) == width);
         });
}

bool promotes_sums(const Problem& problem) {
  const Product& product = *problem.product;
  const bool fp8 = size_of(product.operand_type) == 1 && product.sum_type == DType::kF32;
  return product.in_parts || (fp8 && problem.precision != Precision::kFast);
}

double epilogue_instructions(const Problem& problem) {
  ModeSet reduced = 0;
  for (const Node& node : problem.graph.nodes) reduced |= node.reduced;
  double count = 0;
  for (const Node& node : problem.graph.nodes) {
    double cost = node.op >= Op::kGelu ? 10 : node.op == Op::kDivide ? 4 : 1;
    if (node.op == Op::kHardswish || node.op == Op::kExp) cost = 4;
    if (node.op == Op::kAccumulator || node.modes == 0 || (reduced & ~node.modes) != 0) cost = 0;
    if (is_reduction(node.op)) cost = node.op == Op::kReduceSquaredDeviation ? 2.5 : 1.5;
    count += cost * (size_of(node.type) == 8 ? 2 : 1);
  }
  return count;
}

Grid grid_of(const Arrangement& arrangement, const Config& config, const Gpu& gpu) {
  const Problem& problem = arrangement.problem;
  Grid grid{.rows = ceil_div(count_boxes(config.rows, problem), config.cluster_rows),
            .columns = ceil_div(count_boxes(config.columns, problem), config.cluster_columns),
            .steps = count_boxes(config.depths, problem)};
  grid.steps_per_split = ceil_div(grid.steps, std::int64_t{config.splits} * config.cluster_depth);
  for (const int mode : arrangement.modes.batch) {
    grid.batches *= mode == arrangement.split_mode ? config.splits : problem.extents[mode];
  }
  const int resident = config.cluster() == 1 ? gpu.multiprocessors * config.blocks_per_multiprocessor
                                             : gpu.resident_clusters.at(config.cluster());
  grid.clusters = std::min<std::int64_t>(grid.visits(), resident);
  return grid;
}

Tensor operand_of(const Product& product, bool is_a, int accumulator) {
  Tensor operand = is_a ? product.a : product.b;
  operand.offset += is_a ? product.accumulators[accumulator].a_offset : product.accumulators[accumulator].b_offset;
  return operand;
}

std::optional<Design> lay_out_design(const Arrangement& arrangement, const Readings& readings, const Config& config,
                                     const Resources& resources, const Context& context) {
  const Product& product = arrangement.product();
  const int bytes = size_of(product.operand_type);
  const int shares = static_cast<int>(product.accumulators.size());
  const auto rows = leading_part(config.rows, config.slabs * kSlabRows);
  const auto columns = leading_part(config.columns, config.width);
  const auto a = stage_operand(bytes, readings.a, config.rows, config.tile_rows(), kSlabRows, 1, config);
  const auto b = stage_operand(bytes, readings.b, config.columns, config.tile_columns(), config.width, shares, config);
  if (!rows || !columns || !a || !b) return std::nullopt;
  StagingRequest request{.rows = *rows,
                         .columns = *columns,
                         .slabs = config.slabs,
                         .width = config.width,
                         .tma = resources.tma && context.allows("drain", "tma"),
                         .matrices = resources.stores_matrices};
  auto staging = plan_staging(arrangement, request);
  if (!staging) return std::nullopt;

  Design design{.config = config, .readings = readings, .a = *a, .b = *b, .staging = std::move(*staging)};
  design.extra_bytes = resources.extra_bytes;
  design.b.offset = static_cast<int>(round_up(design.a.bytes, kSwizzlePeriod));
  design.stage_bytes = static_cast<int>(round_up(design.b.offset + design.b.bytes, kSwizzlePeriod));
  if (arrangement.rows) design.exchange_bytes = rows::exchange_bytes(*arrangement.rows, config);
  if (design.exchange_bytes > 0 && !context.forced("stages")) {
    // Smaller buffers may win back a stage that the mailboxes take from a long product.
    constexpr int kEnoughStages = 4;
    Design lean = design;
    request.buffer_bytes /= 2;
    lean.staging = plan_staging(arrangement, request).value();
    fit_shared_memory(design, resources, context);
    fit_shared_memory(lean, resources, context);
    const bool is_long = count_boxes(config.depths, arrangement.problem) > kEnoughStages;
    if (is_long && design.stages < kEnoughStages && lean.stages > design.stages) design = std::move(lean);
  }
  if (!fit_registers(design, arrangement.problem, resources) || !fit_shared_memory(design, resources, context)) {
    return std::nullopt;
  }
  return design;
}

}  // namespace einfuse::cuda
