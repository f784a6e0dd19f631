#include "cuda/plan/sm80/ampere.hpp"

#include <algorithm>

#include "core/integers.hpp"
#include "core/types.hpp"
#include "cuda/plan/kernel/gather.hpp"

namespace einfuse::cuda::sm80 {
namespace {

constexpr int kMostStages = 6;
constexpr int kMostSumRegisters = 144;
constexpr int kMultiprocessorRegisters = 65536;
constexpr int kMostThreadRegisters = 255;
// Addresses and loop state, for a product of three modes, and for each further mode.
constexpr int kStateRegisters = 46;
constexpr int kModeRegisters = 2;
constexpr int kGroupRegisters = 8;
constexpr int kLookupRegisters = 16;
constexpr int kDecodingRegisters = 8;
// For scales on their way to a stage, and for where they come from.
constexpr int kScaleRegisters = 8;
constexpr int kScaleStateRegisters = 12;
// The system takes as much of a multiprocessor's shared memory for each block.
constexpr int kReservedSharedBytes = 1024;

Unit unit_of(const Problem& problem, const Gpu& gpu) {
  const DType type = problem.product->operand_type;
  if (real_part_of(type) == DType::kF64) return Unit::kDouble;
  if (type == DType::kF32 && problem.precision == Precision::kHighest) return Unit::kScalar;
  return is_fp8(type) && gpu.capability < 89 ? Unit::kWidening : Unit::kTensor;
}

bool promotes(const Problem& problem, Unit unit) {
  return unit == Unit::kWidening || (unit == Unit::kTensor && promotes_sums(problem));
}

/// The depth that one instruction multiplies, or that a thread reads at once.
int slice_of(const Problem& problem, const Context& context) {
  const Unit unit = unit_of(problem, context.gpu);
  if (unit == Unit::kDouble && context.gpu.capability >= 90)
    return context.options.slice.value_or(problem.is_complex() ? 4 : 8) == 8 ? 8 : 4;
  return unit == Unit::kDouble || unit == Unit::kScalar ? 4 : 32 / size_of(problem.product->operand_type);
}

int sum_registers(const Arrangement& arrangement, const Tiling& tiling) {
  return tiling.slabs * tiling.width * arrangement.accumulators() * size_of(arrangement.product().sum_type) / 8;
}

Resources resources_of(const Arrangement& arrangement, const Tiling& tiling, const Context& context) {
  const Problem& problem = arrangement.problem;
  const Unit unit = unit_of(problem, context.gpu);
  const int blocks = tiling.blocks_per_multiprocessor;
  const int registers = std::min(kMultiprocessorRegisters / (blocks * kWarpgroupThreads * tiling.warpgroups()) / 8 * 8,
                                 kMostThreadRegisters);
  const int sums = sum_registers(arrangement, tiling);

  // A slice is in use while the next arrives. Slow instructions leave time to load it into registers that fall free.
  // After sm_90 that margin is too small, and the assembler spills.
  const bool is_decoded = decodes(arrangement.product());
  const int planes_of_a = is_decoded ? arrangement.accumulators() : 1;
  const int lines =
      16 * tiling.slabs * planes_of_a + tiling.width * plane_count_of(arrangement.product()) / planes_of_a;
  int slice = lines * tiling.slice * size_of(arrangement.product().operand_type) / 128;
  if (unit == Unit::kScalar) slice = 8 * tiling.slabs + tiling.width * arrangement.accumulators();
  int loop = unit == Unit::kDouble && context.gpu.capability <= 90 ? slice * 3 / 2 : 2 * slice;
  // Converted copies take registers too. From sm_90 on the assembler itself widens FP8, a whole slice at once.
  const DType type = arrangement.product().operand_type;
  if (unit == Unit::kWidening || (type == DType::kF32 && unit == Unit::kTensor)) loop += slice;
  if (is_fp8(type) && context.gpu.capability >= 90) loop += 2 * slice;
  const int further_modes = problem.rank() - static_cast<int>(arrangement.modes.batch.size()) - 3;
  if (promotes(problem, unit)) loop += sums;
  if (is_decoded) loop += kDecodingRegisters * tiling.slabs * planes_of_a;
  if (problem.is_coded()) loop += kScaleRegisters + kScaleStateRegisters + (is_decoded ? 0 : tiling.width / 4);
  const auto lookups = static_cast<int>(
      std::ranges::count(kSides, true, [&](Side side) { return arrangement.product().lookups[side].has_value(); }));
  const int routing = kLookupRegisters * lookups + (arrangement.has_groups() ? kGroupRegisters : 0);
  return {.main_loop = {.unit = unit, .summation = promotes(problem, unit) ? Summation::kPromoted : Summation::kDirect},
          .shared_bytes = (context.gpu.shared_bytes_per_block + kReservedSharedBytes) / blocks - kReservedSharedBytes,
          .most_stages = kMostStages,
          .spare_registers = registers - sums - routing - kStateRegisters - kModeRegisters * std::min(further_modes, 5),
          .loop_registers = loop,
          .scale_registers = kScaleRegisters};
}

/// A short menu, so that a server that sees every size compiles few kernels.
std::vector<int> widths_of(const Arrangement& arrangement, const Context& context) {
  std::vector<int> widths;
  for (int width = 256 / arrangement.accumulators() / 8 * 8; width >= 8; width -= 8) {
    const bool on_menu = width >= 16 && (width & (width - 1)) == 0;
    const bool is_part = arrangement.rows && arrangement.rows->request.width == width;
    // FP64 arithmetic is so slow that an empty column costs its full share.
    const bool is_all = size_of(arrangement.product().sum_type) == 8 &&
                        round_up(length_of(arrangement.modes.n, arrangement.problem), 8) == width;
    if (on_menu || is_part || is_all || fits_small_extents(arrangement, width) || context.options.tile)
      widths.push_back(width);
  }
  return widths;
}

std::vector<int> depths_of(const Arrangement& arrangement, const Context& context) {
  const Problem& problem = arrangement.problem;
  const int line = 128 / size_of(arrangement.product().operand_type);
  const std::int64_t length = length_of(arrangement.modes.k, problem);
  std::vector<int> depths{line, line / 2};
  if (length <= line / 4) depths = {line / 4};
  if (line == 8) depths = {8, 16};
  if (line == 16) {
    depths.push_back(32);
    if (std::ranges::any_of(arrangement.modes.k, [&](int mode) { return problem.extents[mode] % 16 == 8; }))
      depths.push_back(24);
  }
  // The depth sets how often sums are promoted.
  if (promotes(problem, unit_of(problem, context.gpu))) depths = {line};
  if (context.options.depth) depths = {line / 4, line / 2, line, 3 * line / 2, 2 * line};
  // Codes are narrow, and short lines waste sectors.
  if (decodes(arrangement.product())) depths = {2 * line, line};
  if (problem.is_coded() && !decodes(arrangement.product())) depths = {line};
  // A transposed panel must hold a whole period of the swizzle.
  for (int& depth : depths) depth = std::max(depth, 8);
  return depths;
}

class Ampere final : public Family {
 public:
  [[nodiscard]] FamilyName name() const override { return FamilyName::kSm80; }

  [[nodiscard]] bool multiplies(const Problem& problem, const Gpu& /*gpu*/) const override {
    const DType type = problem.product->operand_type;
    if (problem.product->in_limbs || problem.has_addends()) return false;
    if (problem.product->sum_type == DType::kF64) return real_part_of(type) == DType::kF64;
    return type == DType::kF32 || (size_of(type) <= 2 && type != DType::kBool);
  }

  [[nodiscard]] Unit unit(const Problem& problem, const Gpu& gpu) const override { return unit_of(problem, gpu); }
  [[nodiscard]] bool has_clusters() const override { return false; }

  [[nodiscard]] std::vector<Loaders> loaders(const Arrangement& arrangement, const Context& context) const override {
    const int bytes = size_of(arrangement.product().operand_type);
    std::vector<Loaders> loaders = gather_loaders(arrangement, bytes > 1);
    // Where a fragment's elements are loaded one by one, four lines of 32 bytes are read at once, or two of 64.
    const Unit unit = unit_of(arrangement.problem, context.gpu);
    for (Loaders& both : loaders) {
      for (Loader& loader : both) {
        if (unit == Unit::kDouble || (unit == Unit::kTensor && bytes == 4 && loader.mn_major)) loader.piece = 32;
        if (bytes == kVectorBytes && !loader.mn_major) loader.piece = 64;
      }
    }
    return loaders;
  }

  [[nodiscard]] std::vector<Tiling> tilings(const Arrangement& arrangement, const Loaders& /*loaders*/, Breadth breadth,
                                            const Context& context) const override {
    std::vector<Tiling> tilings = varied({{.group_rows = 2}, {.group_columns = 2}, {}}, &Tiling::slabs, {4, 2, 1});
    if (arrangement.problem.is_coded() || decodes(arrangement.product()))
      std::erase_if(tilings, [](const Tiling& tiling) { return tiling.group_columns > 1; });
    tilings = varied(tilings, &Tiling::width, widths_of(arrangement, context));
    std::erase_if(tilings,
                  [&](const Tiling& tiling) { return sum_registers(arrangement, tiling) > kMostSumRegisters; });
    tilings = varied(tilings, &Tiling::slice, {slice_of(arrangement.problem, context)});
    tilings = varied(tilings, &Tiling::blocks_per_multiprocessor, {1, 2, 3});
    std::erase_if(tilings, [&](const Tiling& tiling) {
      const Resources resources = resources_of(arrangement, tiling, context);
      // One warp cannot keep its scheduler's multiplier busy.
      // A complex product has gaps at each barrier, which only another block fills.
      const bool is_alone =
          (arrangement.problem.is_complex() ? 1 : tiling.warpgroups()) * tiling.blocks_per_multiprocessor == 1;
      return resources.loop_registers > resources.spare_registers || (is_alone && breadth == Breadth::kMenu) ||
             !allows(context.options.blocks, tiling.blocks_per_multiprocessor);
    });
    return varied(tilings, &Tiling::depth, depths_of(arrangement, context));
  }

  [[nodiscard]] std::optional<KernelSpec> spec(const Arrangement& arrangement, const Loaders& loaders,
                                               const Tiling& tiling, const Context& context) const override {
    auto spec = lay_out(arrangement, loaders, tiling, resources_of(arrangement, tiling, context), context);
    for (const Side side : kSides) {
      if (!spec || !plan_gather(*spec, side)) return std::nullopt;
    }
    return spec;
  }

  KernelBuilder::Launch print_main_loop(const Choice& choice, Printing& printing) const override {
    const Tiling& tiling = choice.spec.tiling;
    const Gpu& gpu = printing.gpu;
    const Unit unit = choice.spec.main_loop.unit;
    for (const Side side : kSides) declare_gather(choice, side, printing);
    Code type = Code("TensorUnit<Self, ", unit == Unit::kWidening, ">");
    if (unit == Unit::kScalar) type = "ScalarUnit<Self>";
    if (unit == Unit::kDouble) {
      const auto conjugates = [&](Side side) {
        return choice.arrangement.product().conjugates_a && choice.arrangement.route.swap == (side == kB);
      };
      type = Code("DoubleUnit<Self, ", gpu.capability >= 90 ? 16 : 8, ", ", tiling.slice, ", ", conjugates(kA), ", ",
                  conjugates(kB), ">");
    }
    printing.config.text(Code("  template <class Self>\n  using Unit = sm80::", type, ";\n"));
    printing.config.flag("kPromotes", choice.spec.main_loop.summation == Summation::kPromoted);
    printing.config.integer("kStages", choice.spec.main_loop.stages)
        .integer("kStageBytes", choice.spec.main_loop.stage_bytes);
    return {.header = "sm80/product.hpp",
            .entry = "sm80::Product<Config>::run",
            .description =
                concat("gathers ", describe_gather(choice.spec.operands[kA]), " and ",
                       describe_gather(choice.spec.operands[kB]), unit == Unit::kScalar ? ", no tensor cores" : "",
                       unit == Unit::kWidening ? ", widened to f16" : "")};
  }
};

}  // namespace

const Family& family() {
  static const Ampere ampere;
  return ampere;
}

}  // namespace einfuse::cuda::sm80
