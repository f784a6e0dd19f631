#include "cuda/plan/product/design.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/integers.hpp"
#include "core/text.hpp"
#include "cuda/plan/rows/fusion.hpp"

namespace einfuse::cuda {
namespace {

constexpr int kWidestSpan = 128;
constexpr int kNarrowestSpan = 16;
constexpr int kMostInputRegisters = 96;
constexpr int kShiftRegisters = 16;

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

/// The bytes of B's stage that a tile reaches: an elastic kernel's is laid out for more.
int reach_of_b(const Design& design) {
  const Config& config = design.config;
  const OperandStage& b = design.b;
  if (!config.elastic()) return b.bytes;
  const int span = b.layout.line_bytes();
  if (design.readings.b.transposed)
    return static_cast<int>(ceil_div(config.width, b.layout.axes[0].extent)) * b.lines * span;
  return b.bytes - (b.lines - static_cast<int>(round_up(config.width, 8 * config.cluster_rows))) * span;
}

/// Room for the sums that the other blocks of a cluster send. See device/sm90/depth_sum.hpp.
void add_inbox(Design& design, int accumulators) {
  constexpr int kBarrierBytes = 16;
  const Config& config = design.config;
  const Staging& staging = design.staging;
  const int columns = std::min(staging.chunk_columns, config.width);
  const int chunks = config.slabs / staging.chunk_slabs * (config.at_capacity().width / staging.chunk_columns);
  const int slots = static_cast<int>(ceil_div(chunks * config.team_groups(), config.cluster_depth));
  design.message_bytes = staging.chunk_slabs * kSlabRows * columns * accumulators * 4;
  design.inbox_bytes = kBarrierBytes + slots * (config.cluster_depth - 1) * design.message_bytes;
}

int resident_clusters(const Config& config, const Gpu& gpu) {
  return config.cluster() == 1 ? gpu.multiprocessors * config.blocks_per_multiprocessor
                               : gpu.resident_clusters.at(config.cluster());
}

/// Decides whether inputs are loaded a chunk ahead; false if the registers do not suffice either way.
bool fit_registers(Design& design, const Problem& problem, const Resources& resources) {
  const bool only_reduces = problem.outputs.empty() && problem.inputs.empty();
  const double instructions = epilogue_instructions(problem);
  const bool drains_by_tma = design.staging.drains_by_tma();
  // The values that the epilogue's arithmetic keeps in flight.
  int working = drains_by_tma && problem.inputs.empty() && instructions <= 14 ? 18 : 28;
  if (only_reduces || (drains_by_tma && instructions <= 3)) working = instructions == 0 ? 2 : 8;
  if (std::ranges::any_of(design.staging.outputs, &OutputStaging::shifts)) working += kShiftRegisters;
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

Config Config::at_capacity() const {
  Config widest = *this;
  if (elastic()) widest.width = widest.columns[0].size = capacity;
  return widest;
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
  grid.clusters = std::min<std::int64_t>(grid.visits(), resident_clusters(config, gpu));
  return grid;
}

int splits_of(const Arrangement& arrangement, const Config& config, const Grid& grid, const Context& context) {
  if (!arrangement.route.detour || arrangement.problem.batch_invariant) return 1;
  const std::int64_t filling = resident_clusters(config, context.gpu) / grid.visits();
  const std::int64_t wanted = context.forced_number("split").value_or(std::min(filling, grid.steps / 3));
  return static_cast<int>(ceil_div(grid.steps, ceil_div(grid.steps, std::max<std::int64_t>(wanted, 1))));
}

bool stays_in_l2(const Arrangement& arrangement, const Config& config, const Grid& grid, bool is_a, const Gpu& gpu) {
  const std::int64_t line_bytes = grid.steps_per_split * config.depth * size_of(arrangement.product().a.type);
  const std::int64_t lines =
      is_a ? grid.rows * config.cluster_rows * config.tile_rows()
           : grid.columns * config.cluster_columns * config.tile_columns() * accumulators_of(arrangement);
  return lines <= gpu.l2_bytes / 6 / line_bytes;
}

std::int64_t band_of(const Arrangement& arrangement, const Config& config, const Grid& grid, const Gpu& gpu) {
  if (config.elastic() && grid.visits() == grid.clusters) {
    // Reads of near clusters merge, so they should share the operand that is not multicast.
    constexpr int kSquarePatchRows = 4;
    if (config.cluster_columns > config.cluster_rows) return grid.rows;
    return config.cluster_rows > config.cluster_columns
               ? 1
               : std::min<std::int64_t>(grid.rows, std::max(1, kSquarePatchRows / config.cluster_rows));
  }
  // An operand that stays in L2 is swept whole, so that the other is read once. Otherwise a wave covers a square.
  const std::int64_t height = std::int64_t{config.cluster_rows} * config.tile_rows();
  const std::int64_t width =
      std::int64_t{config.cluster_columns} * config.tile_columns() * accumulators_of(arrangement);
  const bool a_stays = stays_in_l2(arrangement, config, grid, true, gpu);
  const bool b_stays = stays_in_l2(arrangement, config, grid, false, gpu);
  const Strides& strides = arrangement.first_output().strides;
  const bool rows_fastest = std::abs(strides[config.rows[0].mode]) < std::abs(strides[config.columns[0].mode]);
  if (a_stays || b_stays) return a_stays && (!b_stays || rows_fastest) ? grid.rows : 1;
  const double square = std::sqrt(static_cast<double>(grid.clusters * width) / static_cast<double>(height));
  return std::clamp<std::int64_t>(std::llround(square), 1, grid.rows);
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
  const Config widest = config.at_capacity();
  const auto rows = leading_part(config.rows, config.slabs * kSlabRows);
  const auto columns = leading_part(widest.columns, widest.width);
  const auto a = stage_operand(bytes, readings.a, config.rows, config.tile_rows(), kSlabRows, 1, config);
  const auto b = stage_operand(bytes, readings.b, widest.columns, widest.tile_columns(), widest.width, shares, config);
  if (!rows || !columns || !a || !b) return std::nullopt;
  StagingRequest request{.rows = *rows,
                         .columns = *columns,
                         .slabs = config.slabs,
                         .width = widest.width,
                         .tma = resources.tma && context.allows("drain", "tma"),
                         .matrices = resources.stores_matrices};
  auto staging = plan_staging(arrangement, request);
  if (!staging) return std::nullopt;

  Design design{.config = config, .readings = readings, .a = *a, .b = *b, .staging = std::move(*staging)};
  if (config.cluster_depth > 1) add_inbox(design, shares);
  design.b.offset = static_cast<int>(round_up(design.a.bytes, kSwizzlePeriod));
  design.stage_bytes = static_cast<int>(round_up(design.b.offset + reach_of_b(design), kSwizzlePeriod));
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
