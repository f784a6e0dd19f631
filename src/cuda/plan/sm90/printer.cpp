// Declares the loaders and the multiplier of the Hopper product kernel.
#include <array>

#include "core/integers.hpp"
#include "cuda/plan/kernel/gather.hpp"
#include "cuda/plan/kernel/printer.hpp"
#include "cuda/plan/sm90/elastic.hpp"
#include "cuda/plan/sm90/hopper.hpp"

namespace einfuse::cuda::sm90 {
namespace {

constexpr std::array<std::string_view, 6> kSummationNames{"kDirect",  "kPromoted", "kFromRegisters",
                                                          "kDecoded", "kScaled",   "kScaledAhead"};

/// The macros that device/ptx/wgmma.hpp asks for.
void define_instructions(KernelBuilder& kernel, const Product& product, const std::vector<int>& widths) {
  const auto ptx_name = [](DType type) -> std::string_view {
    return type == DType::kF32 ? "tf32" : type == DType::kI8 ? "s8" : name_of(type);
  };
  const Code types(32 / size_of(product.b.type), product.sum_type == DType::kI32 ? ".s32." : ".f32.",
                   ptx_name(decodes(product) ? product.b.type : product.a.type), ".", ptx_name(product.b.type));
  Code forms;
  for (const int width : widths) {
    // The width says all that these lists do, so the fingerprint needs neither.
    std::vector<Code> numbers;
    std::vector<Code> operands;
    for (int i = 0; Spelling::is_on() && i < width / 2; ++i) {
      numbers.emplace_back("%", i);
      operands.emplace_back("as(sums[", i, "])");
    }
    kernel.define(Code("EF_WGMMA_BIND_", width, "(as, sums)"), joined_code(operands, ","));
    forms.add("\\\n  form(", width, ", \"m64n", width, "k", types, "\", \"", joined_code(numbers, ","),
              "\", EF_WGMMA_BIND_", width);
    for (int i = 0; i < 6; ++i) forms.add(", \"%", width / 2 + i, "\"");
    forms.add(")");
  }
  kernel.define("EF_WGMMA_SHAPES(form)", forms);
}

void declare_instructions(const Choice& choice, Printing& printing) {
  const Tiling& tiling = choice.spec.tiling;
  const bool varies = tiling.elastic() && !fills_rows(choice.arrangement, tiling);
  std::vector<int> widths;
  for (int width = varies ? tiling.widths.narrowest : tiling.width; width < tiling.capacity();
       width += tiling.widths.step) {
    widths.push_back(joined_accumulators(choice.arrangement) * width);
  }
  widths.push_back(joined_accumulators(choice.arrangement) * tiling.capacity());
  define_instructions(printing.kernel, choice.arrangement.product(), widths);
  std::vector<Code> items;
  items.reserve(widths.size());
  for (const int width : widths) items.push_back(Code("Int<", width, ">"));
  printing.config.type("InstructionWidths", list_of(items));
}

void declare_resources(const Choice& choice, Printing& printing) {
  const KernelSpec& spec = choice.spec;
  const Tiling& tiling = spec.tiling;
  Members& members = printing.config;
  members.type("Stages", printing.divisor(spec.main_loop.stages))
      .type("StageBytes", printing.size(spec.main_loop.stage_bytes));
  members.type("InboxOffset", printing.size(spec.shared_memory().inbox));
  members.type("MessageBytes", printing.size(spec.finish.message_bytes));
  members.type("BarrierOffset", printing.size(spec.shared_memory().barriers));
  int row_ranks = 0;
  for (int column = 0; column < tiling.cluster.columns; ++column) row_ranks |= 1 << (column * tiling.cluster.rows);
  members.type("RowRanks", printing.size(row_ranks));
  const int of_producer = producer_registers(choice.arrangement, spec.loaders(), tiling);
  members.integer("kProducerRegisters", of_producer);
  members.integer("kConsumerRegisters",
                  spec.main_loop.compact ? compact_consumer_registers(of_producer) : consumer_registers(of_producer));
}

void declare_slices(const Slices& slices, Side side, Printing& printing) {
  KernelBuilder& kernel = printing.kernel;
  Members& members = printing.operands[side];
  members.type("Slices", kernel.word(slices.count)).type("PlaneBytes", kernel.word(slices.plane_bytes));
  members.type("SliceLines", kernel.word(slices.lines)).type("EdgeStart", kernel.word(slices.edge_start));
  members.type("Pieces", kernel.word(slices.whole.pieces)).type("Bytes", kernel.word(slices.whole.bytes));
  members.type("LastMap", kernel.word(slices.whole.last_piece < slices.piece ? 2 : 0));
  members.type("EdgeLastMap", kernel.word(slices.edge.last_piece < slices.piece ? 1 : 0));
  members.type("EdgePieces", kernel.word(slices.edge.pieces)).type("EdgeBytes", kernel.word(slices.edge.bytes));
}

/// Adds the tensor maps of one plane, and returns the first one's number.
int add_maps(const TensorMapSpec& map, std::span<const Slices::Load> cut_loads, bool mn_major, KernelBuilder& kernel) {
  const int first = kernel.tensor_map(map);
  for (const Slices::Load& load : cut_loads) {
    TensorMapSpec last = map;
    last.box[mn_major ? 0 : 1] = load.last_piece;
    kernel.tensor_map(std::move(last));
  }
  return first;
}

void declare_copies(const Choice& choice, Side side, Printing& printing) {
  const KernelSpec& spec = choice.spec;
  const OperandPlan& operand = spec.operands[side];
  Members& members = printing.operands[side];
  std::vector<Slices::Load> cut_loads;
  if (spec.tiling.slices(side)) {
    const Slices slices = slices_of(choice.arrangement.problem, spec, side);
    declare_slices(slices, side, printing);
    // Only B's width varies, and slices of lines always divide it.
    cut_loads = {slices.edge};
    if (side == kB && operand.loader.mn_major) cut_loads.push_back(slices.whole);
  }
  std::vector<int> maps;
  std::vector<Code> copies;
  for_each_summand(choice.arrangement, [&](const Problem& summand) {
    for (const Tensor& plane : planes_of(*summand.product, side)) {
      TmaPlan plan = plan_copies(summand, spec, side, plane).value();
      std::vector<int> modes = printing.modes;
      if (choice.arrangement.sums_rows()) {
        plan = from_any_start(std::move(plan), choice.arrangement.ragged_mode, spec.tiling.depth);
        modes.back() = summand.rank();
      }
      const int map = add_maps(plan.map, cut_loads, operand.loader.mn_major, printing.kernel);
      // Later summands take the first one's copies, with their own maps.
      if (std::ssize(maps) == operand.plane_count()) continue;
      if (maps.empty()) members.type("Dimensions", print_dimensions(printing.kernel, plan, modes));
      const int offset = static_cast<int>(maps.size()) * operand.stage.plane_pitch;
      for (const TmaCopy& copy : plan.copies)
        copies.push_back(print_copy(copy, map, offset, static_cast<int>(copies.size()) % issuers_of(spec, side)));
      maps.push_back(map);
    }
  });
  members.integer("kPlaneMaps", 1 + std::ssize(cut_loads)).type("Maps", ints_of(maps)).type("Copies", list_of(copies));
}

void declare_loader(const Choice& choice, Side side, Printing& printing) {
  const OperandPlan& operand = choice.spec.operands[side];
  Members& members = printing.operands[side];
  members.flag("kGathered", operand.loader.gathers()).flag("kSliced", choice.spec.tiling.slices(side));
  members.flag("kResident", operand.resident);
  if (!operand.loader.gathers()) return declare_copies(choice, side, printing);
  declare_gather(choice, side, printing);
  members.integer("kPlaneMaps", 0).type("Maps", ints_of({}));
  members.type("Dimensions", list_of({})).type("Copies", list_of({}));
}

void declare_addends(const Arrangement& arrangement, Printing& printing) {
  std::vector<Code> starts;
  std::int64_t start = 0;
  for (std::size_t before = 0; before < arrangement.product().addends(); ++before) {
    start += round_up(arrangement.summand_depths[before], arrangement.summand_unit());
    starts.push_back(printing.kernel.word(start));
  }
  printing.config.type("AddendStarts", list_of(starts));
}

std::string describe_loads(const KernelSpec& spec) {
  const auto& [a, b] = spec.operands;
  const auto order = [](const OperandPlan& operand) { return operand.loader.mn_major ? "MN-major" : "K-major"; };
  const auto load = [&](const OperandPlan& operand) {
    return operand.loader.gathers() ? concat("gathers ", describe_gather(operand))
                                    : concat("TMA loads ", order(operand));
  };
  return concat(load(a), " and ", gathers(spec.loaders()) ? load(b) : order(b),
                a.resident || b.resident ? ", one operand resident" : "");
}

}  // namespace

KernelBuilder::Launch print_main_loop(const Choice& choice, Printing& printing) {
  const KernelSpec& spec = choice.spec;
  declare_instructions(choice, printing);
  declare_resources(choice, printing);
  for (const Side side : kSides) declare_loader(choice, side, printing);
  declare_addends(choice.arrangement, printing);
  printing.config.text(Code("  static constexpr auto kSummation = sm90::Summation::",
                            kSummationNames.at(static_cast<std::size_t>(spec.main_loop.summation)), ";\n"));
  printing.config.flag("kInLimbs", choice.arrangement.product().in_limbs);

  const bool streams = spec.tiling.sharing == DepthSharing::kStream;
  printing.config.type("Segments", streams ? printing.kernel.address(printing.segments) : "Fixed<0>");
  printing.config.integer("kSegmentBytes", segment_bytes_of(choice));
  return {.header = "sm90/product.hpp",
          .entry = "sm90::Product<Config>::run",
          .description = describe_loads(spec),
          .thread_bound = spec.main_loop.compact ? kCompactThreadBound : 0};
}

}  // namespace einfuse::cuda::sm90
