// Declares the loaders and the multiplier of the Hopper product kernel.
#include <array>

#include "cuda/plan/product/gather.hpp"
#include "cuda/plan/product/printer.hpp"
#include "cuda/plan/sm90/elastic.hpp"
#include "cuda/plan/sm90/hopper.hpp"

namespace einfuse::cuda::sm90 {
namespace {

constexpr int kWarpgroupThreads = 128;
constexpr std::array<std::string_view, 3> kMethodNames{"kDirect", "kPromoted", "kFromRegisters"};

/// The macros that device/ptx/wgmma.hpp asks for.
void define_instructions(KernelBuilder& kernel, const Product& product, const std::vector<int>& widths) {
  const auto ptx_name = [](DType type) -> std::string_view {
    return type == DType::kF32 ? "tf32" : type == DType::kI8 ? "s8" : name_of(type);
  };
  std::string forms;
  for (const int width : widths) {
    std::vector<std::string> numbers;
    std::vector<std::string> operands;
    for (int i = 0; i < width / 2; ++i) {
      numbers.push_back(concat("%", i));
      operands.push_back(concat("as(sums[", i, "])"));
    }
    kernel.define(concat("EF_WGMMA_BIND_", width, "(as, sums)"), join(operands, ","));
    forms += concat("\\\n  form(", width, ", \"m64n", width, "k", 32 / size_of(product.a.type),
                    product.sum_type == DType::kI32 ? ".s32." : ".f32.", ptx_name(product.a.type), ".",
                    ptx_name(product.b.type), "\", \"", join(numbers, ","), "\", EF_WGMMA_BIND_", width);
    for (int i = 0; i < 6; ++i) forms += concat(", \"%", width / 2 + i, "\"");
    forms += ')';
  }
  kernel.define("EF_WGMMA_SHAPES(form)", forms);
}

void declare_instructions(const Choice& choice, Printing& printing) {
  const Config& config = choice.design.config;
  const std::vector<int> widths =
      config.elastic() ? elastic_widths(config) : std::vector{accumulators_of(choice.arrangement) * config.width};
  define_instructions(printing.kernel, choice.arrangement.product(), widths);
  std::vector<std::string> items;
  items.reserve(widths.size());
  for (const int width : widths) items.push_back(concat("Int<", width, ">"));
  printing.config.type("InstructionWidths", list_of(items));
}

void declare_resources(const Design& design, Printing& printing) {
  const Config& config = design.config;
  Members& members = printing.config;
  members.type("Stages", printing.divisor(design.stages)).type("StageBytes", printing.size(design.stage_bytes));
  members.type("InboxOffset", printing.size(design.inbox_offset()));
  members.type("MessageBytes", printing.size(design.message_bytes));
  members.type("BarrierOffset", printing.size(design.barrier_offset()));
  int row_ranks = 0;
  for (int column = 0; column < config.cluster_columns; ++column) row_ranks |= 1 << (column * config.cluster_rows);
  members.type("RowRanks", printing.size(row_ranks));
  members.integer("kProducerRegisters", producer_registers(design.readings));
  members.integer("kConsumerRegisters",
                  design.compact ? kCompactConsumerRegisters : consumer_registers(design.readings));
}

/// The tensor map for the last piece follows the operand's own.
void declare_slices(const Choice& choice, bool is_a, TensorMapSpec map, Printing& printing) {
  const Design& design = choice.design;
  const Slices slices = slices_of(choice.arrangement.problem, design, is_a).value();
  KernelBuilder& kernel = printing.kernel;
  Members& members = is_a ? printing.a : printing.b;
  members.type("SliceLines", kernel.word(slices.lines)).type("EdgeStart", kernel.word(slices.edge_start));
  members.type("Pieces", kernel.word(slices.whole.pieces)).type("Bytes", kernel.word(slices.whole.bytes));
  members.type("ShortPiece", kernel.word(slices.last_piece < slices.piece ? slices.edge.pieces - 1 : -1));
  members.type("EdgePieces", kernel.word(slices.edge.pieces)).type("EdgeBytes", kernel.word(slices.edge.bytes));
  map.box[(is_a ? design.readings.a : design.readings.b).transposed ? 0 : 1] = slices.last_piece;
  kernel.tensor_map(std::move(map));
}

void declare_copies(const Choice& choice, bool is_a, Printing& printing) {
  const Design& design = choice.design;
  const int sharers = is_a ? design.config.cluster_columns : design.config.cluster_rows;
  const int shares = is_a ? 1 : static_cast<int>(choice.arrangement.product().accumulators.size());
  Members& members = is_a ? printing.a : printing.b;
  const bool gathered = (is_a ? design.readings.a : design.readings.b).gather > 0;
  members.flag("kGathered", gathered);
  if (gathered) declare_gather(choice, is_a, kProducerThreads, printing);
  if (gathered) members.type("Dimensions", list_of({}));
  std::vector<int> maps;
  std::vector<std::string> copies;
  for (int share = 0; !gathered && share < shares; ++share) {
    const TmaPlan plan = plan_operand(choice.arrangement, design, is_a, share).value();
    if (share == 0) members.type("Dimensions", print_dimensions(printing.kernel, plan, printing.modes));
    maps.push_back(printing.kernel.tensor_map(plan.map));
    if (design.config.elastic()) declare_slices(choice, is_a, plan.map, printing);
    for (const TmaCopy& copy : plan.copies) {
      const int issuer = design.config.elastic() ? 0 : static_cast<int>(copies.size()) % sharers;
      copies.push_back(print_copy(copy, maps.back(), share * design.b.share_offset, issuer));
    }
  }
  members.type("Maps", ints_of(maps)).type("Copies", list_of(copies));
  members.flag("kResident", (is_a ? design.a : design.b).resident);
}

}  // namespace

KernelBuilder::Launch print_main_loop(const Choice& choice, Printing& printing) {
  const Product& product = choice.arrangement.product();
  const Readings& readings = choice.design.readings;
  const Method method = method_of(choice.arrangement, readings);
  declare_instructions(choice, printing);
  declare_resources(choice.design, printing);
  declare_copies(choice, true, printing);
  declare_copies(choice, false, printing);
  printing.config.text(concat(
      "  static constexpr auto kMethod = sm90::Method::", kMethodNames.at(static_cast<std::size_t>(method)), ";\n"));

  printing.config.flag("kInParts", product.in_parts);

  const Config& config = choice.design.config;
  const bool in_order = needs_blocks_in_order(choice.arrangement, config,
                                              grid_of(choice.arrangement, config, printing.gpu), printing.gpu);
  const auto order = [](const Reading& reading) { return reading.transposed ? "MN-major" : "K-major"; };
  const auto load = [&](const Reading& reading) {
    return reading.gather > 0 ? concat("gathers ", describe_gather(choice.arrangement, reading))
                              : concat("TMA loads ", order(reading));
  };
  return {.header = "sm90/product.hpp",
          .entry = "sm90::Product<Config>::run",
          .description = concat(load(readings.a), " and ", gathers(readings) ? load(readings.b) : order(readings.b),
                                choice.design.a.resident || choice.design.b.resident ? ", one operand resident" : "",
                                in_order ? ", no dependent launch" : ""),
          .threads = kProducerThreads + kWarpgroupThreads * config.warpgroups(),
          .thread_bound = choice.design.compact ? kCompactThreadBound : 0,
          .may_start_early = !in_order};
}

}  // namespace einfuse::cuda::sm90
