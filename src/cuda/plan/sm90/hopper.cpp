#include "cuda/plan/sm90/hopper.hpp"

#include <algorithm>
#include <numeric>

#include "core/integers.hpp"
#include "cuda/plan/kernel/coding.hpp"
#include "cuda/plan/kernel/gather.hpp"
#include "cuda/plan/sm90/elastic.hpp"
#include "cuda/plan/sm90/limbs.hpp"

namespace einfuse::cuda::sm90 {
namespace {

// What a consumer needs for addresses and loop state.
constexpr int kBusyRegisters = 30;
constexpr int kLightGatherRegisters = 40;
constexpr int kMostSumsBesideGather = 176;
constexpr int kTmaDimensions = 5;
constexpr int kMostStages = 16;

std::optional<Loader> tma_loader(const Arrangement& arrangement, Side side) {
  const Product& product = arrangement.product();
  const ModeLists& lists = arrangement.modes;
  const std::vector<int>& own = modes_on(lists, side);
  const Tensor& operand = operand_of(product, side);
  const bool is_decoded = side == kA && decodes(product);
  if ((operand.type != multiplied_type(product, operand) && !is_decoded) || product.lookups[side]) return std::nullopt;

  std::vector<int> modes = lists.k;
  modes.insert(modes.end(), own.begin(), own.end());
  std::vector<int> lines = is_decoded ? lists.k : modes;
  std::ranges::stable_partition(lines, [&](int mode) { return arrangement.problem.extents[mode] > 1; });
  modes.insert(modes.end(), lists.batch.begin(), lists.batch.end());
  std::erase(modes, arrangement.split_mode);
  // A group starts at any row, but a line must start at a multiple of 16 bytes.
  std::erase(lines, arrangement.ragged_mode);
  if (arrangement.has_groups()) {
    std::erase_if(modes,
                  [&](int mode) { return operand.strides[mode] == 0 && std::ranges::count(lists.batch, mode) != 0; });
  }
  for (const int line : lines) {
    bool is_readable = true;
    for_each_summand(arrangement, [&](const Problem& summand) {
      for (const Tensor& plane : planes_of(*summand.product, side))
        is_readable &= tma_addresses(plane, modes, line, summand, arrangement.buffers);
    });
    if (is_readable) return Loader{.line_mode = line, .mn_major = !contains(product.contracted, line)};
  }
  return std::nullopt;
}

/// Gathers the operands that TMA cannot read, or whose modes outnumber its dimensions; or, if `both`, both.
void add_gathers(const Arrangement& arrangement, bool both, std::vector<Loaders>& ways) {
  const Product& product = arrangement.product();
  const int bytes = size_of(product.operand_type);
  // Only a tensor map rounds to TF32 on the way.
  if (bytes == 4 || arrangement.problem.has_addends()) return;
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

/// Such a gather waits for memory at every step, so its kernels are not worth a place on the menu beside a pack.
bool gathers_a_long_sum_singly(const Arrangement& arrangement, const Loaders& loaders) {
  constexpr std::int64_t kLongSum = 4096;
  return length_of(arrangement.modes.k, arrangement.problem) >= kLongSum &&
         std::ranges::any_of(loaders, [](const Loader& loader) { return loader.gathers() && loader.vector == 1; });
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

/// Whether each byte of the operand is read once, along rows that start at multiples of 256 bytes. Memory serves those
/// faster in pairs of lines.
bool streams_whole_lines(const Problem& problem, const KernelSpec& spec, Side side) {
  const Tiling& tiling = spec.tiling;
  const OperandPlan& operand = spec.operands[side];
  if (!tiling.slices(side) || operand.loader.mn_major) return false;
  return count_boxes(tiling.box_on(other(side)), problem) == 1 &&
         operand.tensor().strides[tiling.box_on(side)[0].mode] * size_of(operand.type) % 256 == 0;
}

/// An epilogue that would outgrow the instruction cache is a loop.
bool loops_over_chunks(const Arrangement& arrangement, const KernelSpec& spec, const Context& context) {
  constexpr double kMostInstructions = 3400;
  const double instructions = spec.tiling.slabs * spec.tiling.capacity() / 2.0 * spec.finish.instructions;
  return !arrangement.rows && context.options.loop.value_or(instructions > kMostInstructions);
}

/// Threads' stores arrive sooner than TMA's, which counts in the short calls that small tiles serve. They cost more
/// instructions, though, so only a light epilogue can afford them.
bool drains_by_threads(const Arrangement& arrangement, const Tiling& tiling) {
  constexpr int kWidest = 192;
  return tiling.elastic() && !arrangement.rows && tiling.slabs == 1 && !arrangement.has_groups() &&
         tiling.capacity() * arrangement.accumulators() <= kWidest && has_light_epilogue(arrangement.problem);
}

/// Whether threads store misaligned rows a few bytes at a time, since the chunks are too narrow to be shifted.
bool stores_scraps(const Arrangement& arrangement, const KernelSpec& spec) {
  constexpr int kMostScrapBytes = 4;
  if (spec.finish.staging.outputs.empty()) return false;
  const OutputStaging& first = spec.finish.staging.outputs.front();
  return !first.tma && !first.shifts && first.vector * size_of(arrangement.first_output().type) <= kMostScrapBytes;
}

/// Two rounds of decoded pairs, and the codes and scales of one or two: see `step_decoded` in device/sm90/multiply.hpp.
int decoding_registers(const Arrangement& arrangement, const Tiling& tiling) {
  const int blocks = tiling.slabs * arrangement.accumulators();
  return blocks == 1 && tiling.depth >= 128 ? 72 : 16 * blocks + 32;
}

/// Deep stages of codes have, and their narrow tiles leave the producer registers for them.
bool has_many_scales(const Arrangement& arrangement, const Tiling& tiling) {
  return decodes(arrangement.product()) && tiling.depth > 64;
}

/// Those of the producer's that may hold scales on their way.
int scale_registers(const Arrangement& arrangement, const Loaders& loaders, const Tiling& tiling) {
  return has_many_scales(arrangement, tiling) && !gathers(loaders) ? 24 : 8;
}

std::optional<KernelSpec> spec_within(int registers, const Arrangement& arrangement, const Loaders& loaders,
                                      const Tiling& tiling, const Context& context) {
  const int slab = arrangement.accumulators() * tiling.capacity() / 2;
  const Summation summation = summation_of(arrangement, loaders);
  Resources resources{.main_loop = {.summation = summation, .producer_threads = kProducerThreads},
                      .shared_bytes = context.gpu.shared_bytes_per_block,
                      .most_stages = kMostStages,
                      .spare_registers = registers - kBusyRegisters - tiling.slabs * slab,
                      .scale_registers = scale_registers(arrangement, loaders, tiling),
                      .tma = context.options.drain || !drains_by_threads(arrangement, tiling),
                      .stores_matrices = true};
  if (summation == Summation::kPromoted) resources.loop_registers = slab;
  if (summation == Summation::kScaled) {
    constexpr int kWeightRegisters = 8;
    // See kScaleThreads in device/pipeline/scale_loader.hpp.
    if (!tiling.elastic() && !gathers(loaders)) resources.scale_threads = 64;
    resources.loop_registers =
        tiling.capacity() / 2 + kWeightRegisters + (scales_each_column(arrangement) ? tiling.capacity() / 4 : 0);
    if (!tiling.elastic() && tiling.slabs * arrangement.accumulators() == 1 &&
        resources.loop_registers + slab <= resources.spare_registers) {
      resources.main_loop.summation = Summation::kScaledAhead;
      resources.loop_registers += slab;
    }
  }
  if (summation == Summation::kDecoded) {
    resources.loop_registers = decoding_registers(arrangement, tiling);
    // Beside the most sums, inputs that are loaded ahead would spill.
    if (tiling.slabs * slab >= 128)
      resources.loop_registers = std::max(resources.loop_registers, resources.spare_registers);
    // More of the deepest stages only delay the first one.
    if (tiling.depth >= 256 && !context.options.stages) resources.most_stages = 4;
  }
  if (summation == Summation::kFromRegisters) resources.loop_registers = tiling.slabs * tiling.depth / 2;
  return lay_out(arrangement, loaders, tiling, resources, context);
}

/// There is none where the epilogue would be slower for lack of registers.
std::optional<KernelSpec> compact_spec(const Arrangement& arrangement, const Loaders& loaders, const Tiling& tiling,
                                       const Context& context) {
  if (!tiling.elastic() || tiling.teams == 1 || tiling.sharing != DepthSharing::kCluster) return std::nullopt;
  auto spec = spec_within(compact_consumer_registers(producer_registers(arrangement, loaders, tiling)), arrangement,
                          loaders, tiling, context);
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

  [[nodiscard]] Unit unit(const Problem& /*problem*/, const Gpu& /*gpu*/) const override { return Unit::kWgmma; }
  [[nodiscard]] bool has_clusters() const override { return true; }

  [[nodiscard]] std::vector<Loaders> loaders(const Arrangement& arrangement, const Context& context) const override {
    std::vector<Loaders> loaders;
    const auto by_tma = tma_loaders(arrangement);
    if (by_tma && allows(context.options.load, Load::kTma)) loaders.push_back(*by_tma);
    if (context.options.load != Load::kTma) add_gathers(arrangement, context.options.load == Load::kGather, loaders);
    if (context.breadth() == Breadth::kMenu && !context.options.forces_a_kernel() && !context.options.load &&
        !context.options.pack)
      std::erase_if(loaders, [&](const Loaders& both) { return gathers_a_long_sum_singly(arrangement, both); });
    return loaders;
  }

  [[nodiscard]] std::vector<Tiling> tilings(const Arrangement& arrangement, const Loaders& loaders, Breadth breadth,
                                            const Context& context) const override {
    return sm90::tilings(arrangement, loaders, breadth, context);
  }

  [[nodiscard]] std::optional<KernelSpec> spec(const Arrangement& arrangement, const Loaders& loaders,
                                               const Tiling& tiling, const Context& context) const override {
    if (arrangement.product().in_limbs && !keeps_limbs_apart(arrangement, tiling)) return std::nullopt;
    const bool has_addends = arrangement.problem.has_addends();
    if (has_addends && arrangement.summand_unit() % tiling.depth != 0) return std::nullopt;
    auto spec = compact_spec(arrangement, loaders, tiling, context);
    const int of_producer = producer_registers(arrangement, loaders, tiling);
    // The light gather's kernels have few sizes to hold, and a gate frees two sums for each result.
    constexpr int kFreedByGate = 24;
    constexpr double kMostGateInstructions = 24;
    const bool frees = of_producer == kLightGatherRegisters && gathers(loaders) && arrangement.accumulators() == 2 &&
                       !arrangement.rows && epilogue_instructions(arrangement.problem) <= kMostGateInstructions;
    const int registers = consumer_registers(of_producer) + (frees ? kFreedByGate : 0);
    if (!spec) spec = spec_within(registers, arrangement, loaders, tiling, context);
    if (!spec || (tiling.stands_in && stores_scraps(arrangement, *spec))) return std::nullopt;
    spec->finish.loops_over_chunks = loops_over_chunks(arrangement, *spec, context);
    // A matrix always fits a tensor map.
    if (tiling.slices(kA) && !arrangement.has_groups()) return spec;
    for (const Side side : kSides) {
      if (loaders[side].gathers()) {
        if (!plan_gather(*spec, side)) return std::nullopt;
        continue;
      }
      const auto copies = plan_copies(arrangement.problem, *spec, side, spec->operands[side].tensor());
      // All summands take the same coordinates, but a folded one depends on the strides.
      if (!copies || (copies->folded && (has_addends || arrangement.has_groups()))) return std::nullopt;
      if (arrangement.sums_rows() && copies->dimensions.size() == kTmaDimensions) return std::nullopt;
    }
    return spec;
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

int producer_registers(const Arrangement& arrangement, const Loaders& loaders, const Tiling& tiling) {
  if (arrangement.problem.is_coded()) return gathers(loaders) || has_many_scales(arrangement, tiling) ? 72 : 40;
  if (!gathers(loaders)) return 24;
  // One that gathers only whole lines of a few rows can leave the consumers room for their largest tiles.
  const Product& product = arrangement.product();
  const Loader& a = loaders[kA];
  const bool is_light = product.lookups[kA] && !a.mn_major && a.vector * size_of(product.a.type) == kVectorBytes &&
                        !loaders[kB].gathers() && arrangement.problem.rank() <= 4 && tiling.tile_rows() <= 128;
  return is_light && tiling.slabs * arrangement.accumulators() * tiling.capacity() / 2 > kMostSumsBesideGather
             ? kLightGatherRegisters
             : 72;
}

Summation summation_of(const Arrangement& arrangement, const Loaders& loaders) {
  if (decodes(arrangement.product())) return Summation::kDecoded;
  if (arrangement.problem.is_coded()) return Summation::kScaled;
  if (loaders[kA].mn_major && size_of(arrangement.product().operand_type) == 4) return Summation::kFromRegisters;
  return promotes_sums(arrangement.problem) ? Summation::kPromoted : Summation::kDirect;
}

std::optional<TmaPlan> plan_copies(const Problem& problem, const KernelSpec& spec, Side side, const Tensor& plane) {
  const OperandPlan& operand = spec.operands[side];
  const int issuers = issuers_of(spec, side);
  const int parts = issuers / std::gcd(issuers, operand.plane_count());
  auto plan = operand.packing() > 1 ? plan_tma(plane, operand.stage.plane, as_stored(problem, side), parts)
                                    : plan_tma(plane, operand.stage.plane, problem, parts);
  if (!plan) return std::nullopt;
  if (spec.tiling.slices(side)) plan->map.box[1] = slices_of(problem, spec, side).lines;
  plan->map.round_to_tf32 = operand.type == DType::kF32;
  plan->map.l2_promotion_bytes = streams_whole_lines(problem, spec, side) ? 256 : 128;
  return plan;
}

}  // namespace einfuse::cuda::sm90
