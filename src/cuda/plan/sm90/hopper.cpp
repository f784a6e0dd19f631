#include "cuda/plan/sm90/hopper.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "core/integers.hpp"
#include "cuda/plan/kernel/gather.hpp"
#include "cuda/plan/sm90/elastic.hpp"
#include "cuda/plan/sm90/elastic_cost.hpp"
#include "cuda/plan/sm90/limbs.hpp"

namespace einfuse::cuda::sm90 {
namespace {

// What a consumer needs for addresses and loop state.
constexpr int kBusyRegisters = 30;
constexpr int kTmaDimensions = 5;

std::optional<Loader> tma_loader(const Arrangement& arrangement, Side side) {
  const Product& product = arrangement.product();
  const ModeLists& lists = arrangement.modes;
  const std::vector<int>& own = modes_on(lists, side);
  const std::vector<Tensor> planes = planes_of(product, side);
  if (planes[0].type != multiplied_type(product, planes[0])) return std::nullopt;

  std::vector<int> modes = lists.k;
  modes.insert(modes.end(), own.begin(), own.end());
  std::vector<int> lines = modes;
  std::ranges::stable_partition(lines, [&](int mode) { return arrangement.problem.extents[mode] > 1; });
  modes.insert(modes.end(), lists.batch.begin(), lists.batch.end());
  std::erase(modes, arrangement.split_mode);
  for (const int line : lines) {
    const auto is_readable = [&](const Tensor& plane) {
      return tma_addresses(plane, modes, line, arrangement.problem, arrangement.buffers);
    };
    if (std::ranges::all_of(planes, is_readable))
      return Loader{.line_mode = line, .mn_major = !contains(product.contracted, line)};
  }
  return std::nullopt;
}

/// Gathers the operands that TMA cannot read, or whose modes outnumber its dimensions; or, if `both`, both.
void add_gathers(const Arrangement& arrangement, bool both, std::vector<Loaders>& ways) {
  const Product& product = arrangement.product();
  const int bytes = size_of(product.operand_type);
  // Only a tensor map rounds to TF32 on the way.
  if (bytes == 4) return;
  for (Loaders loaders : gather_loaders(arrangement, bytes == 2)) {
    for (const Side side : kSides) {
      const auto by_tma = tma_loader(arrangement, side);
      const Strides& strides = operand_of(product, side).strides;
      const bool fits = std::ssize(strides) - std::ranges::count(strides, 0) <= kTmaDimensions;
      if (!both && fits && by_tma && by_tma->line_mode == loaders[side].line_mode) loaders[side] = *by_tma;
    }
    if (gathers(loaders)) ways.push_back(loaders);
  }
}

std::optional<Loaders> tma_loaders(const Arrangement& arrangement) {
  const auto a = tma_loader(arrangement, kA);
  const auto b = tma_loader(arrangement, kB);
  if (!a || !b || (!a->mn_major && !b->mn_major && a->line_mode != b->line_mode)) return std::nullopt;
  // wgmma transposes 16-bit elements only, and only A can pass through registers.
  const int bytes = size_of(arrangement.product().operand_type);
  if (bytes != 2 && (b->mn_major || (a->mn_major && bytes != 4))) return std::nullopt;
  return Loaders{*a, *b};
}

/// Where every tile takes the same few boxes of an operand, a ring of whole tiles finds each where it was left.
void keep_resident(const Arrangement& arrangement, KernelSpec& spec) {
  const Tiling& tiling = spec.tiling;
  const Schedule& schedule = spec.schedule;
  const auto stages = static_cast<int>(spec.main_loop.stages / schedule.steps * schedule.steps);
  if (schedule.visits() < 4 * schedule.clusters || tiling.splits > 1 || tiling.cluster.blocks() > 1) return;
  if (stages < 2 || 3 * stages < 2 * spec.main_loop.stages) return;
  for (const Side side : kSides) {
    OperandPlan& operand = spec.operands[side];
    const auto lacks = [&](int mode) { return operand.tensor().strides[mode] == 0; };
    operand.resident = count_boxes(tiling.box_on(side), arrangement.problem) == 1 &&
                       std::ranges::all_of(arrangement.modes.batch, lacks);
    if (operand.resident) spec.main_loop.stages = stages;
  }
}

/// Whether each byte of the operand is read once, along rows that start at multiples of 256 bytes. Memory serves those
/// faster in pairs of lines.
bool streams_whole_lines(const Problem& problem, const KernelSpec& spec, Side side) {
  const Tiling& tiling = spec.tiling;
  const OperandPlan& operand = spec.operands[side];
  if (!tiling.elastic() || operand.loader.mn_major) return false;
  return count_boxes(tiling.box_on(other(side)), problem) == 1 &&
         operand.tensor().strides[tiling.box_on(side)[0].mode] * size_of(operand.type) % 256 == 0;
}

bool loops_over_chunks(const Arrangement& arrangement, const Tiling& tiling, const Context& context) {
  if (arrangement.rows) return false;
  if (context.options.loop) return *context.options.loop;
  return is_too_long_unrolled(tiling, epilogue_instructions(arrangement.problem));
}

std::optional<KernelSpec> design_with(int registers, const Arrangement& arrangement, const Loaders& loaders,
                                      const Tiling& tiling, const Context& context) {
  const int slab = arrangement.accumulators() * tiling.at_capacity().width / 2;
  const Summation summation = summation_of(arrangement, loaders);
  Resources resources{.main_loop = {.summation = summation, .producer_threads = kProducerThreads},
                      .shared_bytes = shared_bytes_of(tiling, context.gpu),
                      .most_stages = kMostStages,
                      .spare_registers = registers - kBusyRegisters - tiling.slabs * slab,
                      .tma = context.options.drain || !drains_by_threads(tiling, has_light_epilogue(arrangement)),
                      .stores_matrices = true};
  if (summation == Summation::kPromoted) resources.loop_registers = slab;
  if (summation == Summation::kFromRegisters) resources.loop_registers = tiling.slabs * tiling.depth / 2;
  return lay_out(arrangement, loaders, tiling, resources, context);
}

/// There is none where the epilogue would be slower for lack of registers.
std::optional<KernelSpec> compact_design(const Arrangement& arrangement, const Loaders& loaders, const Tiling& tiling,
                                         const Context& context) {
  if (!may_be_compact(tiling)) return std::nullopt;
  auto spec = design_with(kCompactConsumerRegisters, arrangement, loaders, tiling, context);
  if (!spec || (!spec->finish.loads_ahead && !spec->finish.staging.inputs.empty())) return std::nullopt;
  spec->main_loop.compact = true;
  return spec;
}

class Hopper final : public Family {
 public:
  [[nodiscard]] FamilyName name() const override { return FamilyName::kSm90; }

  [[nodiscard]] bool multiplies(const Problem& problem, const Gpu& gpu) const override {
    const Product& product = *problem.product;
    if (gpu.capability != 90 || product.sum_type == DType::kF64) return false;
    if (product.operand_type == DType::kF32) return problem.precision != Precision::kHighest;
    return size_of(product.operand_type) <= 2 && product.operand_type != DType::kBool;
  }

  [[nodiscard]] std::vector<Loaders> loaders(const Arrangement& arrangement, const Context& context) const override {
    std::vector<Loaders> loaders;
    const auto by_tma = tma_loaders(arrangement);
    if (by_tma && allows(context.options.load, Load::kTma)) loaders.push_back(*by_tma);
    if (allows(context.options.load, Load::kGather))
      add_gathers(arrangement, context.options.load.has_value(), loaders);
    return loaders;
  }

  [[nodiscard]] std::vector<Tiling> tilings(const Arrangement& arrangement, const Loaders& loaders,
                                            const Context& context) const override {
    return sm90::shapes(arrangement, loaders, context);
  }

  [[nodiscard]] std::optional<KernelSpec> spec(const Arrangement& arrangement, const Loaders& loaders,
                                               const Tiling& tiling, const Context& context) const override {
    if (arrangement.product().in_limbs && !keeps_limbs_apart(arrangement, tiling)) return std::nullopt;
    if (tiling.cluster.depth > 1 || tiling.leaves_room) {
      const Schedule schedule = schedule_of(arrangement, tiling, context.gpu);
      if (schedule.visits() > schedule.clusters ||
          (tiling.cluster.depth > 1 && !may_share_depth(arrangement, tiling, schedule)))
        return std::nullopt;
    }
    auto spec = compact_design(arrangement, loaders, tiling, context);
    if (!spec && tiling.leaves_room) return std::nullopt;
    if (!spec) spec = design_with(consumer_registers(loaders), arrangement, loaders, tiling, context);
    if (!spec && tiling.elastic() && context.options.tile && !context.options.elastic) {
      return this->spec(arrangement, loaders, with_fewer_registers(tiling), context);
    }
    if (!spec) return std::nullopt;
    spec->finish.loops_over_chunks = loops_over_chunks(arrangement, tiling, context);
    if (!tiling.elastic()) keep_resident(arrangement, *spec);
    for (const Side side : kSides) {
      const bool loads = loaders[side].gathers() ? plan_gather(*spec, side).has_value()
                                                 : plan_copies(arrangement.problem, *spec, side, 0).has_value();
      if (!loads) return std::nullopt;
    }
    return spec;
  }

  [[nodiscard]] double least_seconds(const Arrangement& arrangement, const Tiling& tiling,
                                     const Gpu& gpu) const override {
    return tiling.elastic() ? tiling.estimate : sm90::least_seconds(arrangement, tiling, gpu);
  }
  [[nodiscard]] double seconds(const Arrangement& arrangement, const KernelSpec& spec, const Gpu& gpu) const override {
    if (!spec.tiling.elastic()) return sm90::seconds(arrangement, spec, gpu);
    if (spec.tiling.estimate > 0) return spec.tiling.estimate;
    return ElasticCost(arrangement, spec.loaders(), gpu).seconds(spec.tiling, std::numeric_limits<double>::infinity());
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

bool may_share_depth(const Arrangement& arrangement, const Tiling& tiling, const Schedule& schedule) {
  return allows_shared_depth(arrangement) && schedule.visits() == schedule.clusters &&
         (tiling.cluster.depth - 1) * schedule.steps_per_split < schedule.steps;
}

bool needs_blocks_in_order(const Arrangement& arrangement, const Tiling& tiling, const Schedule& schedule,
                           const Gpu& gpu) {
  constexpr std::int64_t kLeastSharers = 4;
  constexpr double kUnmergedBytesPerClock = 56;  // What L2 can give each multiprocessor, in clocks of the tensor cores.
  constexpr double kLeastClocks = 20000;
  if (tiling.cluster.blocks() > 1 || std::min(schedule.rows, schedule.columns) < kLeastSharers) return false;
  const int columns = tiling.tile_columns() * arrangement.accumulators();
  const int line_bytes = tiling.depth * size_of(arrangement.product().operand_type);
  const double step_clocks = tiling.tile_rows() * columns * (line_bytes / 4096.0);
  const double step_bytes = (tiling.tile_rows() + columns) * static_cast<double>(line_bytes * schedule.clusters);
  return step_bytes > kUnmergedBytesPerClock * gpu.multiprocessors * step_clocks &&
         static_cast<double>(ceil_div(schedule.visits(), schedule.clusters) * schedule.steps_per_split) * step_clocks >
             kLeastClocks;
}

bool has_light_epilogue(const Arrangement& arrangement) {
  constexpr double kHeavyInstructions = 8;
  return epilogue_instructions(arrangement.problem) < kHeavyInstructions;
}

Summation summation_of(const Arrangement& arrangement, const Loaders& loaders) {
  if (loaders[kA].mn_major && size_of(arrangement.product().operand_type) == 4) return Summation::kFromRegisters;
  return promotes_sums(arrangement.problem) ? Summation::kPromoted : Summation::kDirect;
}

std::optional<TmaPlan> plan_copies(const Problem& problem, const KernelSpec& spec, Side side, int plane) {
  const OperandPlan& operand = spec.operands[side];
  const int issuers = spec.tiling.elastic() ? 1 : operand.sharers / std::gcd(operand.sharers, operand.plane_count());
  auto plan = plan_tma(operand.planes[plane], operand.stage.plane, problem, issuers);
  if (!plan) return std::nullopt;
  if (spec.tiling.elastic()) {
    const auto slices = slices_of(problem, spec, side);
    if (!slices) return std::nullopt;
    plan->map.box[1] = slices->lines;
  }
  plan->map.round_to_tf32 = operand.type == DType::kF32;
  plan->map.l2_promotion_bytes = streams_whole_lines(problem, spec, side) ? 256 : 128;
  return plan;
}

}  // namespace einfuse::cuda::sm90
