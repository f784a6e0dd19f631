#include "cuda/plan/sm80/ampere.hpp"

#include <algorithm>

#include "core/integers.hpp"
#include "core/types.hpp"
#include "cuda/plan/product/gather.hpp"

namespace einfuse::cuda::sm80 {
namespace {

constexpr int kMostStages = 6;
constexpr int kMostSumRegisters = 144;
constexpr int kMultiprocessorRegisters = 65536;
constexpr int kMostThreadRegisters = 255;
// Addresses and loop state, for a product of three modes, and for each further mode.
constexpr int kStateRegisters = 46;
constexpr int kModeRegisters = 2;
// The system takes as much of a multiprocessor's shared memory for each block.
constexpr int kReservedSharedBytes = 1024;

bool promotes(const Problem& problem, Unit unit) {
  return unit == Unit::kWidening || (unit == Unit::kTensor && promotes_sums(problem));
}

/// The depth that one instruction multiplies, or that a thread reads at once.
int slice_of(const Problem& problem, const Context& context) {
  const Unit unit = unit_of(problem, context.gpu);
  if (unit == Unit::kDouble && context.gpu.capability >= 90) return context.allows("slice", "8") ? 8 : 4;
  return unit == Unit::kDouble || unit == Unit::kScalar ? 4 : 32 / size_of(problem.product->operand_type);
}

int sum_registers(const Arrangement& arrangement, const Config& config) {
  return config.slabs * config.width * accumulators_of(arrangement) * size_of(arrangement.product().sum_type) / 8;
}

Resources resources_of(const Arrangement& arrangement, const Config& config, const Context& context) {
  const Problem& problem = arrangement.problem;
  const Unit unit = unit_of(problem, context.gpu);
  const int blocks = config.blocks_per_multiprocessor;
  const int registers =
      std::min(kMultiprocessorRegisters / (blocks * threads_of(config)) / 8 * 8, kMostThreadRegisters);
  const int sums = sum_registers(arrangement, config);

  // A slice is in use while the next arrives. Slow instructions leave time to load it into registers that fall free.
  const int lines = 16 * config.slabs + config.width * accumulators_of(arrangement);
  int slice = lines * config.slice * size_of(arrangement.product().operand_type) / 128;
  if (unit == Unit::kScalar) slice = 8 * config.slabs + config.width * accumulators_of(arrangement);
  int loop = unit == Unit::kDouble ? slice * 3 / 2 : 2 * slice;
  // Converted copies take registers too. From sm_90 on the assembler itself widens FP8, a whole slice at once.
  const DType type = arrangement.product().operand_type;
  if (unit == Unit::kWidening || (type == DType::kF32 && unit == Unit::kTensor)) loop += slice;
  if (is_fp8(type) && context.gpu.capability >= 90) loop += 2 * slice;
  const int further_modes = problem.rank() - static_cast<int>(arrangement.modes.batch.size()) - 3;
  if (promotes(problem, unit)) loop += sums;
  return {.shared_bytes = (context.gpu.shared_bytes_per_block + kReservedSharedBytes) / blocks - kReservedSharedBytes,
          .most_stages = kMostStages,
          .spare_registers = registers - sums - kStateRegisters - kModeRegisters * std::min(further_modes, 5),
          .loop_registers = loop};
}

/// A short menu, so that a server that sees every size compiles few kernels.
std::vector<int> widths_of(const Arrangement& arrangement, const Context& context) {
  std::vector<int> widths;
  for (int width = 256 / accumulators_of(arrangement) / 8 * 8; width >= 8; width -= 8) {
    const bool on_menu = width >= 16 && (width & (width - 1)) == 0;
    const bool is_part = arrangement.rows && arrangement.rows->request.width == width;
    if (on_menu || is_part || fits_small_extents(arrangement, width) || context.forced("tile")) widths.push_back(width);
  }
  return widths;
}

std::vector<int> depths_of(const Arrangement& arrangement, const Context& context) {
  const Problem& problem = arrangement.problem;
  const int line = 128 / size_of(arrangement.product().operand_type);
  const std::int64_t length = length_of(arrangement.modes.k, problem);
  std::vector<int> depths{line, line / 2};
  if (length <= line / 4) depths = {line / 4};
  if (line == 16) {
    depths.push_back(32);
    if (std::ranges::any_of(arrangement.modes.k, [&](int mode) { return problem.extents[mode] % 16 == 8; }))
      depths.push_back(24);
  }
  // The depth sets how often sums are promoted.
  if (promotes(problem, unit_of(problem, context.gpu))) depths = {line};
  if (context.forced("depth")) depths = {line / 4, line / 2, line, 3 * line / 2, 2 * line};
  // A transposed panel must hold a whole period of the swizzle.
  std::ranges::replace(depths, 4, 8);
  return depths;
}

class Ampere final : public Family {
 public:
  [[nodiscard]] std::string_view name() const override { return "sm80"; }

  [[nodiscard]] bool multiplies(const Problem& problem, const Gpu& /*gpu*/) const override {
    const DType type = problem.product->operand_type;
    if (problem.product->in_parts) return false;
    if (problem.product->sum_type == DType::kF64) return type == DType::kF64;
    return type == DType::kF32 || (size_of(type) <= 2 && type != DType::kBool);
  }

  [[nodiscard]] std::vector<Readings> readings(const Arrangement& arrangement, const Context& context) const override {
    const int bytes = size_of(arrangement.product().operand_type);
    std::vector<Readings> readings = gather_readings(arrangement, bytes > 1);
    // Where a fragment's elements are loaded one by one, four lines of 32 bytes are read at once.
    const Unit unit = unit_of(arrangement.problem, context.gpu);
    for (Readings& both : readings) {
      for (Reading* reading : {&both.a, &both.b}) {
        if (unit == Unit::kDouble || (unit == Unit::kTensor && bytes == 4 && reading->transposed)) reading->piece = 32;
      }
    }
    return readings;
  }

  [[nodiscard]] std::vector<Config> shapes(const Arrangement& arrangement, const Readings& /*readings*/,
                                           const Context& context) const override {
    std::vector<Config> configs = varied({{.group_rows = 2}, {.group_columns = 2}, {}}, &Config::slabs, {4, 2, 1});
    configs = varied(configs, &Config::width, widths_of(arrangement, context));
    std::erase_if(configs,
                  [&](const Config& config) { return sum_registers(arrangement, config) > kMostSumRegisters; });
    configs = varied(configs, &Config::slice, {slice_of(arrangement.problem, context)});
    configs = varied(configs, &Config::blocks_per_multiprocessor, {1, 2, 3});
    std::erase_if(configs, [&](const Config& config) {
      const Resources resources = resources_of(arrangement, config, context);
      return resources.loop_registers > resources.spare_registers ||
             !context.allows("blocks", concat(config.blocks_per_multiprocessor));
    });
    return varied(configs, &Config::depth, depths_of(arrangement, context));
  }

  [[nodiscard]] std::optional<Design> design(const Arrangement& arrangement, const Readings& readings,
                                             const Config& config, const Context& context) const override {
    auto design = lay_out_design(arrangement, readings, config, resources_of(arrangement, config, context), context);
    for (const bool is_a : {true, false}) {
      if (!design || !plan_gather(arrangement, *design, is_a, threads_of(config))) return std::nullopt;
    }
    return design;
  }

  [[nodiscard]] double least_seconds(const Arrangement& arrangement, const Config& config,
                                     const Gpu& gpu) const override {
    return sm80::least_seconds(arrangement, config, gpu);
  }
  [[nodiscard]] double seconds(const Arrangement& arrangement, const Design& design, const Gpu& gpu) const override {
    return sm80::seconds(arrangement, design, gpu);
  }

  KernelBuilder::Launch print_main_loop(const Choice& choice, Printing& printing) const override {
    const Problem& problem = choice.arrangement.problem;
    const Config& config = choice.design.config;
    const Gpu& gpu = printing.gpu;
    const Unit unit = unit_of(problem, gpu);
    declare_gather(choice, true, threads_of(config), printing);
    declare_gather(choice, false, threads_of(config), printing);
    std::string type = concat("TensorUnit<Self, ", unit == Unit::kWidening, ">");
    if (unit == Unit::kScalar) type = "ScalarUnit<Self>";
    if (unit == Unit::kDouble) {
      type = concat("DoubleUnit<Self, ", gpu.capability >= 90 ? 16 : 8, ", ", config.slice, ">");
    }
    printing.config.text(concat("  template <class Self>\n  using Unit = sm80::", type, ";\n"));
    printing.config.flag("kPromotes", promotes(problem, unit));
    printing.config.integer("kStages", choice.design.stages).integer("kStageBytes", choice.design.stage_bytes);
    return {.header = "sm80/product.hpp",
            .entry = "sm80::Product<Config>::run",
            .description = concat("gathers ", describe_gather(choice.arrangement, choice.design.readings.a), " and ",
                                  describe_gather(choice.arrangement, choice.design.readings.b),
                                  unit == Unit::kScalar ? ", no tensor cores" : "",
                                  unit == Unit::kWidening ? ", widened to f16" : ""),
            .threads = threads_of(config)};
  }
};

}  // namespace

const Family& family() {
  static const Ampere ampere;
  return ampere;
}

Unit unit_of(const Problem& problem, const Gpu& gpu) {
  const DType type = problem.product->operand_type;
  if (type == DType::kF64) return Unit::kDouble;
  if (type == DType::kF32 && problem.precision == Precision::kHighest) return Unit::kScalar;
  return is_fp8(type) && gpu.capability < 89 ? Unit::kWidening : Unit::kTensor;
}

}  // namespace einfuse::cuda::sm80
