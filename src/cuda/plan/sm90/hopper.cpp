#include "cuda/plan/sm90/hopper.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "core/integers.hpp"
#include "cuda/plan/product/gather.hpp"
#include "cuda/plan/sm90/elastic.hpp"
#include "cuda/plan/sm90/elastic_cost.hpp"
#include "cuda/plan/sm90/parts.hpp"

namespace einfuse::cuda::sm90 {
namespace {

// What a consumer needs for addresses and loop state.
constexpr int kBusyRegisters = 30;
constexpr int kTmaDimensions = 5;

std::optional<Reading> reading_by_tma(const Arrangement& arrangement, bool is_a) {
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
    for (int share = 0; share < accumulators_of(arrangement); ++share) {
      readable = readable &&
                 tma_addresses(operand_of(product, is_a, share), modes, line, arrangement.problem, arrangement.buffers);
    }
    if (readable) return Reading{.line_mode = line, .transposed = !contains(product.contracted, line)};
  }
  return std::nullopt;
}

/// Gathers the operands that TMA cannot read, or whose modes outnumber its dimensions; or, if `both`, both.
void add_gathers(const Arrangement& arrangement, bool both, std::vector<Readings>& readings) {
  const Product& product = arrangement.product();
  const int bytes = size_of(product.operand_type);
  // Only a tensor map rounds to TF32 on the way.
  if (bytes == 4) return;
  const auto prefer_tma = [&](Reading& reading, bool is_a) {
    const auto by_tma = reading_by_tma(arrangement, is_a);
    const Strides& strides = (is_a ? product.a : product.b).strides;
    const bool fits = std::ssize(strides) - std::ranges::count(strides, 0) <= kTmaDimensions;
    if (!both && fits && by_tma && by_tma->line_mode == reading.line_mode) reading = *by_tma;
  };
  for (Readings pair : gather_readings(arrangement, bytes == 2)) {
    prefer_tma(pair.a, true);
    prefer_tma(pair.b, false);
    if (gathers(pair)) readings.push_back(pair);
  }
}

std::optional<Readings> readings_by_tma(const Arrangement& arrangement) {
  const auto a = reading_by_tma(arrangement, true);
  const auto b = reading_by_tma(arrangement, false);
  if (!a || !b || (!a->transposed && !b->transposed && a->line_mode != b->line_mode)) return std::nullopt;
  // wgmma transposes 16-bit elements only, and only A can pass through registers.
  const int bytes = size_of(arrangement.product().operand_type);
  if (bytes != 2 && (b->transposed || (a->transposed && bytes != 4))) return std::nullopt;
  return Readings{.a = *a, .b = *b};
}

/// Where every tile takes the same few boxes of an operand, a ring of whole tiles finds each where it was left.
void keep_resident(const Arrangement& arrangement, Design& design, const Context& context) {
  const Config& config = design.config;
  const Grid grid = grid_of(arrangement, config, context.gpu);
  const auto stages = static_cast<int>(design.stages / grid.steps * grid.steps);
  if (grid.visits() < 4 * grid.clusters || config.splits > 1 || stages < 2 || 3 * stages < 2 * design.stages) return;
  const auto is_shared = [&](const Tensor& operand, const Box& side) {
    const auto lacks = [&](int mode) { return operand.strides[mode] == 0; };
    return config.cluster() == 1 && count_boxes(side, arrangement.problem) == 1 &&
           std::ranges::all_of(arrangement.modes.batch, lacks);
  };
  design.a.resident = is_shared(arrangement.product().a, config.rows);
  design.b.resident = is_shared(arrangement.product().b, config.columns);
  if (design.a.resident || design.b.resident) design.stages = stages;
}

/// Whether each byte of the operand is read once, along rows that start at multiples of 256 bytes. Memory serves those
/// faster in pairs of lines.
bool streams_whole_lines(const Arrangement& arrangement, const Design& design, bool is_a) {
  const Config& config = design.config;
  if (!config.elastic() || (is_a ? design.readings.a : design.readings.b).transposed) return false;
  const Tensor& operand = is_a ? arrangement.product().a : arrangement.product().b;
  return count_boxes(is_a ? config.columns : config.rows, arrangement.problem) == 1 &&
         operand.strides[(is_a ? config.rows : config.columns)[0].mode] * size_of(operand.type) % 256 == 0;
}

bool loops_over_chunks(const Arrangement& arrangement, const Config& config, const Context& context) {
  if (arrangement.rows) return false;
  if (context.forced("loop")) return context.allows("loop", "1");
  return is_too_long_unrolled(config, epilogue_instructions(arrangement.problem));
}

std::optional<Design> design_with(int registers, const Arrangement& arrangement, const Readings& readings,
                                  const Config& config, const Context& context) {
  const int slab = accumulators_of(arrangement) * config.at_capacity().width / 2;
  const Method method = method_of(arrangement, readings);
  Resources resources{.shared_bytes = shared_bytes_of(config, context.gpu),
                      .most_stages = kMostStages,
                      .spare_registers = registers - kBusyRegisters - config.slabs * slab,
                      .tma = context.forced("drain") || !drains_by_threads(config, has_light_epilogue(arrangement)),
                      .stores_matrices = true};
  if (method == Method::kPromoted) resources.loop_registers = slab;
  if (method == Method::kFromRegisters) resources.loop_registers = config.slabs * config.depth / 2;
  return lay_out_design(arrangement, readings, config, resources, context);
}

/// There is none where the epilogue would be slower for lack of registers.
std::optional<Design> compact_design(const Arrangement& arrangement, const Readings& readings, const Config& config,
                                     const Context& context) {
  if (!may_be_compact(config)) return std::nullopt;
  auto design = design_with(kCompactConsumerRegisters, arrangement, readings, config, context);
  if (!design || (!design->loads_ahead && !design->staging.inputs.empty())) return std::nullopt;
  design->compact = true;
  return design;
}

class Hopper final : public Family {
 public:
  [[nodiscard]] std::string_view name() const override { return "sm90"; }

  [[nodiscard]] bool multiplies(const Problem& problem, const Gpu& gpu) const override {
    const Product& product = *problem.product;
    if (gpu.capability != 90 || product.sum_type == DType::kF64) return false;
    if (product.operand_type == DType::kF32) return problem.precision != Precision::kHighest;
    return size_of(product.operand_type) <= 2 && product.operand_type != DType::kBool;
  }

  [[nodiscard]] std::vector<Readings> readings(const Arrangement& arrangement, const Context& context) const override {
    std::vector<Readings> readings;
    const auto by_tma = readings_by_tma(arrangement);
    if (by_tma && context.allows("load", "tma")) readings.push_back(*by_tma);
    if (context.allows("load", "gather")) add_gathers(arrangement, context.forced("load").has_value(), readings);
    return readings;
  }

  [[nodiscard]] std::vector<Config> shapes(const Arrangement& arrangement, const Readings& readings,
                                           const Context& context) const override {
    return sm90::shapes(arrangement, readings, context);
  }

  [[nodiscard]] std::optional<Design> design(const Arrangement& arrangement, const Readings& readings,
                                             const Config& config, const Context& context) const override {
    if (arrangement.product().in_parts && !keeps_parts_apart(arrangement, config)) return std::nullopt;
    if (config.cluster_depth > 1 || config.leaves_room) {
      const Grid grid = grid_of(arrangement, config, context.gpu);
      if (grid.visits() > grid.clusters || (config.cluster_depth > 1 && !may_share_depth(arrangement, config, grid)))
        return std::nullopt;
    }
    auto design = compact_design(arrangement, readings, config, context);
    if (!design && config.leaves_room) return std::nullopt;
    if (!design) design = design_with(consumer_registers(readings), arrangement, readings, config, context);
    if (!design && config.elastic() && context.forced("tile") && !context.forced("elastic")) {
      return this->design(arrangement, readings, with_fewer_registers(config), context);
    }
    if (!design) return std::nullopt;
    design->loops_over_chunks = loops_over_chunks(arrangement, config, context);
    if (!config.elastic()) keep_resident(arrangement, *design, context);
    for (const bool is_a : {true, false}) {
      const bool loads = (is_a ? readings.a : readings.b).gather > 0
                             ? plan_gather(arrangement, *design, is_a, kProducerThreads).has_value()
                             : plan_operand(arrangement, *design, is_a, 0).has_value();
      if (!loads) return std::nullopt;
    }
    return design;
  }

  [[nodiscard]] double least_seconds(const Arrangement& arrangement, const Config& config,
                                     const Gpu& gpu) const override {
    return config.elastic() ? config.estimate : sm90::least_seconds(arrangement, config, gpu);
  }
  [[nodiscard]] double seconds(const Arrangement& arrangement, const Design& design, const Gpu& gpu) const override {
    if (!design.config.elastic()) return sm90::seconds(arrangement, design, gpu);
    if (design.config.estimate > 0) return design.config.estimate;
    return ElasticCost(arrangement, design.readings, gpu)
        .seconds(design.config, std::numeric_limits<double>::infinity());
  }
  KernelBuilder::Launch print_main_loop(const Choice& choice, Printing& printing) const override {
    return sm90::print_main_loop(choice, printing);
  }
};

}  // namespace

const Family& family() {
  static const Hopper hopper;
  return hopper;
}

bool may_share_depth(const Arrangement& arrangement, const Config& config, const Grid& grid) {
  return allows_shared_depth(arrangement) && grid.visits() == grid.clusters &&
         (config.cluster_depth - 1) * grid.steps_per_split < grid.steps;
}

bool needs_blocks_in_order(const Arrangement& arrangement, const Config& config, const Grid& grid, const Gpu& gpu) {
  constexpr std::int64_t kLeastSharers = 4;
  constexpr double kUnmergedBytesPerClock = 56;  // What L2 can give each multiprocessor, in clocks of the tensor cores.
  constexpr double kLeastClocks = 20000;
  if (config.cluster() > 1 || std::min(grid.rows, grid.columns) < kLeastSharers) return false;
  const int columns = config.tile_columns() * accumulators_of(arrangement);
  const int line_bytes = config.depth * size_of(arrangement.product().operand_type);
  const double step_clocks = config.tile_rows() * columns * (line_bytes / 4096.0);
  const double step_bytes = (config.tile_rows() + columns) * static_cast<double>(line_bytes * grid.clusters);
  return step_bytes > kUnmergedBytesPerClock * gpu.multiprocessors * step_clocks &&
         static_cast<double>(ceil_div(grid.visits(), grid.clusters) * grid.steps_per_split) * step_clocks >
             kLeastClocks;
}

bool has_light_epilogue(const Arrangement& arrangement) {
  constexpr double kHeavyInstructions = 8;
  return epilogue_instructions(arrangement.problem) < kHeavyInstructions;
}

Method method_of(const Arrangement& arrangement, const Readings& readings) {
  if (readings.a.transposed && size_of(arrangement.product().operand_type) == 4) return Method::kFromRegisters;
  return promotes_sums(arrangement.problem) ? Method::kPromoted : Method::kDirect;
}

std::optional<TmaPlan> plan_operand(const Arrangement& arrangement, const Design& design, bool is_a, int accumulator) {
  const Product& product = arrangement.product();
  const int sharers = is_a ? design.config.cluster_columns : design.config.cluster_rows;
  const int shares = is_a ? 1 : accumulators_of(arrangement);
  const OperandStage& stage = is_a ? design.a : design.b;
  auto plan = plan_tma(operand_of(product, is_a, accumulator), stage.layout, arrangement.problem,
                       design.config.elastic() ? 1 : sharers / std::gcd(sharers, shares));
  if (!plan) return std::nullopt;
  if (design.config.elastic()) {
    const auto slices = slices_of(arrangement.problem, design, is_a);
    if (!slices) return std::nullopt;
    plan->map.box[1] = slices->lines;
  }
  plan->map.round_to_tf32 = product.operand_type == DType::kF32;
  plan->map.l2_promotion_bytes = streams_whole_lines(arrangement, design, is_a) ? 256 : 128;
  return plan;
}

}  // namespace einfuse::cuda::sm90
