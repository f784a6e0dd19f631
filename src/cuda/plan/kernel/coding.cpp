#include "cuda/plan/kernel/coding.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/integers.hpp"
#include "core/types.hpp"

namespace einfuse::cuda {
namespace {

/// Of one 16-bit instruction, and of the steps in which FP8 sums are promoted.
constexpr int kInstructionDepth = 16;
constexpr int kPromotedDepth = 128;
/// Entries for fewer columns than so many are one for each.
constexpr int kNarrowestUnit = 16;

/// The positions along a mode that share a scale and a zero. It is 0, which every length divides, if all do.
std::int64_t run_along(const Coding& coding, int mode) {
  const auto varies = [&](const Tensor& table) { return table.strides[mode] != 0; };
  return std::ranges::any_of(coding.tables, varies) ? std::max<std::int64_t>(coding.blocks[mode], 1) : 0;
}

/// Whether 16-bit arithmetic holds the codes, the scales and each difference exactly.
bool scales_in_pairs(const Coding& coding, DType type) {
  const DType scales = coding.tables[0].type;
  const bool holds_scales = scales == type || is_fp8(scales) || (scales == DType::kU8 && type == DType::kBF16);
  const bool holds_differences =
      coding.tables.size() == 1 || (coding.tables[1].type == DType::kU8 && coding.format->is_unsigned);
  return holds_scales && holds_differences && (!is_fp8(coding.format->storage) || type == DType::kF16);
}

int unit_within(const Coding& coding, const Box& columns, int width, int capacity) {
  const std::int64_t shared = std::gcd(run_along(coding, columns[0].mode), std::gcd(columns[0].size, width));
  return shared == width ? capacity : shared % kNarrowestUnit == 0 ? kNarrowestUnit : 1;
}

/// The coding of each of the operand's planes.
std::vector<Coding> planes_of_coding(const Product& product, Side side) {
  std::vector<Coding> planes;
  for (const Accumulator& sums :
       std::span(product.accumulators).first(side == plane_side_of(product) ? product.accumulators.size() : 1))
    planes.push_back((side == kA ? sums.a : sums.b).of(product.codings[side].value()));
  return planes;
}

/// How many of a stage's groups are always one aligned load from each table.
int vector_of(const Arrangement& arrangement, Side side, int depth, int groups) {
  const int along = arrangement.modes.k[0];
  std::int64_t vector = groups;
  for (const Coding& plane : planes_of_coding(arrangement.product(), side)) {
    if (plane.blocks[along] * groups != depth) return 1;
    vector = std::gcd(vector, ceil_div(arrangement.problem.extents[along], plane.blocks[along]));
    for (const Tensor& table : plane.tables) {
      if (table.strides[along] != 1) return 1;
      vector = std::gcd(vector, arrangement.buffers.alignment_of(table) / size_of(table.type));
      for (int mode = 0; mode < std::ssize(table.strides); ++mode)
        vector = mode == along ? vector : std::gcd(vector, table.strides[mode]);
    }
  }
  return static_cast<int>(vector);
}

/// Whether an offset within the table has 32 bits.
bool is_within_reach(const Problem& problem, const Coding& coding, const Tensor& table) {
  double reach = 0;
  for (int mode = 0; mode < problem.rank(); ++mode)
    reach += real(coding.block_at(mode, problem.extents[mode] - 1)) * real(std::abs(table.strides[mode]));
  return reach < 0x1p31;
}

Code format_of(const Format& format, DType type) {
  const Code pairs("formats::",
                   type == DType::kBF16 && !format.pairs_in_bf16.empty() ? format.pairs_in_bf16 : format.pairs);
  return format.is_interleaved ? Code("formats::Interleaved<", pairs, ">") : pairs;
}

Code declare_scales(const Choice& choice, Side side, Printing& printing) {
  const Product& product = choice.arrangement.product();
  const OperandPlan& operand = choice.spec.operands[side];
  const ScalePlan& plan = operand.scales.value();
  KernelBuilder& kernel = printing.kernel;
  const std::vector<Coding> planes = planes_of_coding(product, side);

  std::vector<Code> tables;
  std::vector<Code> starts;
  for (std::size_t table = 0; table < planes[0].tables.size(); ++table) {
    const Tensor& first = planes[0].tables[table];
    tables.push_back(kernel.tensor(first, printing.modes));
    std::vector<Code> distances{"Fixed<0>"};
    for (const Coding& plane : std::span(planes).subspan(1))
      distances.push_back(kernel.distance(first, plane.tables[table]));
    starts.push_back(list_of(distances));
  }
  std::vector<Code> blocks;
  for (const int mode : printing.modes) {
    // A slab of the problem may be shorter than a block, and then the block could be too long for a divisor.
    const std::int64_t length = std::min(planes[0].blocks[mode], choice.arrangement.problem.extents[mode]);
    blocks.push_back(length == 0 ? "Fixed<1>" : kernel.divisor(length));
  }
  const int unit = side == kB ? scale_unit_of(choice.arrangement, choice.spec) : 1;
  Members members;
  members.type("Tables", list_of(tables)).type("Planes", list_of(starts)).type("Blocks", list_of(blocks));
  members.type("Depth", kernel.word(choice.arrangement.problem.extents[choice.arrangement.modes.k[0]]));
  members.integer("kUnit", unit).integer("kCount", ceil_div(choice.spec.tiling.at_capacity().length_on(side), unit));
  members.integer("kGroups", plan.groups).integer("kOffset", plan.offset).integer("kBatch", plan.batch);
  members.integer("kVector", plan.vector);
  members.flag("kInPairs", plan.in_pairs);
  return kernel.declare(side == kA ? "ScalesOfA" : "ScalesOfB", members);
}

}  // namespace

bool has_kernel_form(const Problem& problem) {
  const Product& product = *problem.product;
  const std::vector<int> depth = sort_modes(problem).k;
  if (depth.size() != 1 || (product.groups && product.groups->sums_rows)) return false;
  const bool are_fp8 = is_fp8(product.operand_type);
  if (!are_fp8 && (size_of(product.operand_type) != 2 || (product.codings[kA] && product.codings[kB]))) return false;
  return std::ranges::all_of(product.codings, [&](const std::optional<Coding>& coding) {
    if (!coding) return true;
    const auto reaches = [&](const Tensor& table) { return is_within_reach(problem, *coding, table); };
    if (!std::ranges::all_of(coding->tables, reaches)) return false;
    if (run_along(*coding, depth[0]) % (are_fp8 ? kPromotedDepth : kInstructionDepth) != 0) return false;
    return are_fp8 ? coding->tables.size() == 1 : coding->packed == 0 || coding->packed == mode_bit(depth[0]);
  });
}

std::optional<ScalePlan> plan_scales(const Arrangement& arrangement, Side side, const Tiling& widest, int batch) {
  const Product& product = arrangement.product();
  const std::optional<Coding>& coding = product.codings[side];
  if (!coding) return std::nullopt;
  const auto tables = static_cast<int>(coding->tables.size());
  ScalePlan plan{
      .groups = static_cast<int>(widest.depth / std::gcd(run_along(*coding, arrangement.modes.k[0]), widest.depth)),
      .in_pairs = decodes(product) && scales_in_pairs(*coding, product.operand_type)};
  plan.vector = vector_of(arrangement, side, widest.depth, plan.groups);
  int registers = 0;
  for (const Tensor& table : coding->tables)
    registers += static_cast<int>(ceil_div(plan.vector * size_of(table.type), 4));
  plan.batch = std::max(batch / registers, 1);
  int unit = 1;
  if (side == kB) {
    // Every width of an elastic kernel is a multiple of its step.
    const int width = widest.elastic() ? widest.widths.step : widest.width;
    unit = unit_within(*coding, widest.columns, width, width);
  }
  const int planes = side == plane_side_of(product) ? arrangement.accumulators() : 1;
  plan.bytes = static_cast<int>(
      round_up(planes * ceil_div(widest.length_on(side), unit) * plan.groups * tables * 4, kVectorBytes));
  return plan;
}

void load_several_steps(const Arrangement& arrangement, KernelSpec& spec, int threads) {
  constexpr int kSteps = 4;
  constexpr int kMostLoads = 4;
  std::int64_t loads = 0;
  for (const Side side : kSides) {
    const std::optional<Coding>& coding = arrangement.product().codings[side];
    if (!coding) continue;
    if (coding->tables[0].type != DType::kF32 ||
        vector_of(arrangement, side, kSteps * spec.tiling.depth, kSteps) < kSteps)
      return;
    const int unit = side == kB ? scale_unit_of(arrangement, spec) : 1;
    loads += spec.operands[side].plane_count() * ceil_div(spec.tiling.length_on(side), unit * threads);
  }
  for (OperandPlan& operand : spec.operands) {
    if (!operand.scales || loads > kMostLoads) continue;
    operand.scales->vector = kSteps;
    operand.scales->batch = kMostLoads;
  }
}

bool scales_each_column(const Arrangement& arrangement) {
  const std::optional<Coding>& coding = arrangement.product().codings[kB];
  if (!coding) return false;
  const int lead = arrangement.rows ? arrangement.rows->along
                                    : fastest_first(arrangement.modes.n, arrangement.first_output().strides)[0];
  return run_along(*coding, lead) % kNarrowestUnit != 0;
}

int scale_unit_of(const Arrangement& arrangement, const KernelSpec& spec) {
  const Tiling& tiling = spec.tiling;
  return unit_within(arrangement.product().codings[kB].value(), tiling.columns, tiling.width, tiling.capacity());
}

void declare_coding(const Choice& choice, Side side, Printing& printing) {
  const OperandPlan& operand = choice.spec.operands[side];
  const Code scales = operand.scales ? declare_scales(choice, side, printing) : "void";
  printing.operands[side]
      .type("Format",
            operand.format != nullptr ? format_of(*operand.format, choice.arrangement.product().operand_type) : "void")
      .integer("kPacking", operand.packing())
      .type("Scales", scales);
}

std::string describe_coding(const KernelSpec& spec) {
  const auto& [a, b] = spec.operands;
  if (a.format != nullptr) return concat(", ", a.format->name, " decoded in registers");
  const std::optional<ScalePlan>& scales = a.scales ? a.scales : b.scales;
  if (!scales) return "";
  return concat(", block scales", scales->vector > 1 ? concat(" for ", scales->vector, " steps") : "",
                spec.main_loop.summation == Summation::kScaledAhead ? ", a step ahead" : "");
}

}  // namespace einfuse::cuda
