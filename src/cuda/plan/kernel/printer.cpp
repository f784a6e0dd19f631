#include "cuda/plan/kernel/printer.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/integers.hpp"
#include "cuda/codegen/epilogue_printer.hpp"
#include "cuda/plan/kernel/coding.hpp"

namespace einfuse::cuda {
namespace {

constexpr std::array<std::string_view, 4> kWriteNames{"kMatrices", "kTransposedMatrices", "kPairs", "kSingles"};
constexpr std::array<std::string_view, 3> kReadNames{"kSingles", "kPairs", "kPieces"};

class ProductPrinter {
 public:
  ProductPrinter(KernelBuilder& kernel, const Choice& choice, DeclareRows declare_rows, std::optional<Address> segments,
                 std::optional<Address> table, const Context& context)
      : kernel_(kernel),
        choice_(choice),
        declare_rows_(declare_rows),
        arrangement_(choice.arrangement),
        problem_(arrangement_.problem),
        product_(arrangement_.product()),
        spec_(choice.spec),
        tiling_(spec_.tiling),
        widest_(tiling_.at_capacity()),
        context_(context),
        schedule_(spec_.schedule),
        table_(table) {
    for (const int mode : arrangement_.modes.batch) batch_.push_back({.mode = mode});
    for (const BoxMode& part : tiling_.rows + tiling_.columns + batch_) output_modes_.push_back(part.mode);
    printing_.segments = segments;
    printing_.modes = output_modes_;
    for (const BoxMode& part : tiling_.depths) printing_.modes.push_back(part.mode);
    if (arrangement_.sums_rows()) printing_.modes.push_back(arrangement_.ragged_mode);
  }

  KernelBuilder::Launch print() {
    Members& members = printing_.config;
    add_tiling(members);
    add_schedule(members);
    for (const Side side : kSides) add_stage(side);
    KernelBuilder::Launch launch = choice_.family->print_main_loop(choice_, printing_);
    members.type("A", kernel_.declare("OperandA", printing_.operands[kA]))
        .type("B", kernel_.declare("OperandB", printing_.operands[kB]));
    members.type("StagingOffset", printing_.size(spec_.shared_memory().staging));
    add_finisher(members);
    kernel_.declare("Config", members);

    launch.name = concat("einfuse_product_", tiling_.tile_rows(), "x", widest_.tile_columns(), "x", tiling_.depth, "_",
                         spelled(tiling_.teamwork()));
    launch.description = description(launch.description);
    launch.may_start_early = tiling_.starts_early;
    launch.threads = spec_.threads();
    launch.blocks = schedule_.clusters * tiling_.cluster.blocks();
    launch.blocks_per_multiprocessor = tiling_.blocks_per_multiprocessor;
    launch.cluster = tiling_.cluster.blocks();
    launch.shared_bytes = spec_.shared_memory().end;
    return launch;
  }

 private:
  void add_tiling(Members& members) {
    std::vector<Code> modes;
    const auto add_side = [&](const Code& side, const Box& box, int length) {
      int weight = 1;
      for (const auto& [mode, size] : box) {
        modes.push_back(Code("Mode<Side::", side, ", ", size, ", ", weight, ", ", weight * size == length, ", ",
                             kernel_.word(problem_.extents[mode]), ">"));
        weight *= size;
      }
    };
    add_side("kRow", tiling_.rows, tiling_.tile_rows());
    add_side("kColumn", widest_.columns, widest_.tile_columns());
    add_side("kBatch", batch_, 1);
    members.type("Modes", list_of(modes));
    members.integer("kSlabs", tiling_.slabs).integer("kColumns", widest_.width).integer("kDepth", tiling_.depth);
    members.integer("kAccumulators", arrangement_.accumulators()).type("Sum", name_of(product_.sum_type));
    members.integer("kGroupRows", tiling_.group_rows).integer("kGroupColumns", tiling_.group_columns);
    members.flag("kElastic", tiling_.elastic());
    members.type("Width", tiling_.elastic() && !fills_rows(arrangement_, tiling_) ? kernel_.divisor(tiling_.width)
                                                                                  : Code("Fixed<", tiling_.width, ">"));
    const auto side = [&](int blocks) {
      return tiling_.elastic() ? kernel_.divisor(blocks) : Code("Fixed<", blocks, ">");
    };
    members.type("ClusterRows", side(tiling_.cluster.rows));
    members.type("ClusterColumns", side(tiling_.cluster.columns));
  }

  Code digits(const Box& box) {
    std::vector<Code> digits;
    for (const auto& [mode, size] : box) {
      const Code count = mode == box.back().mode ? "void" : kernel_.divisor(ceil_div(problem_.extents[mode], size));
      const Code step = &box == &tiling_.columns ? printing_.size(size) : Code("Fixed<", size, ">");
      digits.push_back(Code("Digit<", printing_.number_of(mode), ", ", step, ", ", count, ">"));
    }
    return list_of(digits);
  }

  Code declare_groups() {
    if (!table_) return "NoGroups";
    const Code address = kernel_.address(table_);
    return Code("device::Groups<", arrangement_.sums_rows(), ", ", printing_.number_of(arrangement_.ragged_mode), ", ",
                printing_.number_of(arrangement_.group_mode), ", ", address, ", ",
                kernel_.word(schedule_.across() * schedule_.batches), ">");
  }

  void add_schedule(Members& members) {
    const std::int64_t band = schedule_.band;
    const std::int64_t rows = arrangement_.picks_rows() ? schedule_.listed_rows() : schedule_.rows;
    Box batch = batch_;
    if (arrangement_.picks_rows())
      std::erase_if(batch, [&](const BoxMode& part) { return part.mode == arrangement_.group_mode; });
    members.type("Groups", declare_groups());
    members.type("Visits", kernel_.word(schedule_.visits()));
    members.type("Clusters", kernel_.word(schedule_.clusters));
    members.type("VisitsPerBatch", kernel_.divisor(rows * schedule_.across()));
    members.type("VisitsPerBand", kernel_.divisor(band * schedule_.across()));
    members.type("BandRows", kernel_.divisor(band));
    members.type("WholeBands", kernel_.word(rows / band));
    members.type("LastBandRows", kernel_.divisor(std::max<std::int64_t>(rows % band, 1)));
    members.type("LastColumn", kernel_.word(schedule_.across() - 1));
    members.type("RowDigits", digits(tiling_.rows));
    members.type("ColumnDigits", digits(tiling_.columns));
    members.type("BatchDigits", digits(batch));
    members.type("DepthDigits", digits(tiling_.depths));
    members.type("Steps", kernel_.word(schedule_.steps));
    const bool splits_in_cluster = tiling_.sharing == DepthSharing::kCluster;
    members.flag("kSplitsInCluster", splits_in_cluster);
    members.type("ClusterDepth", splits_in_cluster ? kernel_.divisor(tiling_.cluster.depth) : "Fixed<1>");
    const bool streams = tiling_.sharing == DepthSharing::kStream;
    members.flag("kStreams", streams).type("StreamedVisits", streams ? kernel_.word(schedule_.streamed) : "Fixed<0>");
    members.type("StreamSteps", streams ? kernel_.word(schedule_.streamed * schedule_.stream_pitch) : "Fixed<0>");
    members.type("StreamPitch", streams ? kernel_.divisor(schedule_.stream_pitch) : "Fixed<1>");
    members.type("StreamShare", streams ? kernel_.divisor(schedule_.stream_share) : "Fixed<1>");
    members.type("StepsPerSplit", kernel_.word(schedule_.steps_per_split));
    members.integer("kSplitMode", arrangement_.split_mode < 0 ? -1 : printing_.number_of(arrangement_.split_mode));
  }

  void add_stage(Side side) {
    const OperandPlan& operand = spec_.operands[side];
    const StageLayout& stage = operand.stage;
    Members& members = printing_.operands[side];
    members.type("Element", name_of(operand.type)).flag("kMnMajor", operand.loader.mn_major);
    members.integer("kSpan", stage.plane.line_bytes()).integer("kLines", stage.lines);
    members.integer("kPiece", operand.loader.piece);
    members.integer("kOffset", stage.offset).integer("kBytes", stage.bytes);
    declare_coding(choice_, side, printing_);
  }

  Code declare_output(std::size_t slot) {
    const OutputStaging& output = spec_.finish.staging.outputs[slot];
    Members members;
    members.type("Axes", print_axes(printing_, output.layout)).integer("kSwizzle", output.layout.swizzle);
    members.integer("kBytes", output.layout.bytes())
        .integer("kOffset", output.offset)
        .integer("kVector", output.vector)
        .flag("kShifts", output.shifts);
    members.text(Code(
        "  static constexpr auto kWrite = Write::", kWriteNames.at(static_cast<std::size_t>(output.write)), ";\n"));
    if (output.tma) {
      add_stores(*output.tma, members);
    } else {
      members.type("Copies", list_of({}));
    }
    members.type("Tail",
                 output.tma && tiling_.elastic() && !fills_rows(arrangement_, tiling_) ? declare_tail(slot) : "void");
    return kernel_.declare(Code("Output", slot), members);
  }

  void add_stores(const TmaPlan& plan, Members& members) {
    const int map = kernel_.tensor_map(plan.map);
    std::vector<Code> copies;
    for (const TmaCopy& copy : plan.copies) copies.push_back(print_copy(copy, map, 0, 0));
    members.type("Dimensions", print_dimensions(kernel_, plan, output_modes_)).type("Copies", list_of(copies));
  }

  /// See StagedOutput in device/finish/staged_output.hpp.
  Code declare_tail(std::size_t slot) {
    const int mode = tiling_.columns[0].mode;
    const int columns = spec_.finish.staging.chunk_columns;
    const TmaTail tail = tail_of(*spec_.finish.staging.outputs[slot].tma, mode, (tiling_.width - 1) % columns + 1);
    Members members;
    members.integer("kColumns", columns)
        .integer("kUnit", tail.unit)
        .type("Extent", kernel_.word(problem_.extents[mode]));
    add_stores(tail.plan, members);
    return kernel_.declare(Code("Tail", slot), members);
  }

  [[nodiscard]] std::int64_t outputs_by_tma() const {
    return std::ranges::count_if(spec_.finish.staging.outputs,
                                 [](const auto& output) { return output.tma.has_value(); });
  }

  void add_finisher(Members& members) {
    const Staging& staging = spec_.finish.staging;
    std::vector<Code> accesses;
    for (const InputAccess& input : staging.inputs) {
      accesses.push_back(Code("InputAccess<Read::", kReadNames.at(static_cast<std::size_t>(input.read)), ", ",
                              input.row_step, ", ", input.column_step, ">"));
    }
    std::vector<Code> layouts;
    std::vector<Code> result_types;
    for (std::size_t slot = 0; slot < staging.outputs.size(); ++slot) {
      layouts.push_back(declare_output(slot));
      result_types.emplace_back(name_of(problem_.graph.nodes[problem_.graph.results[slot]].type));
    }
    if (arrangement_.rows) {
      rows_description_ = declare_rows_(choice_, printing_, output_modes_);
    } else {
      members.type("Graph", declare_epilogue(kernel_, problem_, output_modes_)).type("Rows", "void");
    }
    // Only the kernels that reduce, which gain most, are compiled apart for rows of whole tiles.
    members.flag("kRagged", !fills_rows(arrangement_, tiling_));
    members.type("InputAccesses", list_of(accesses)).flag("kLoadsAhead", spec_.finish.loads_ahead);
    members.type("OutputLayouts", list_of(layouts)).type("ResultTypes", list_of(result_types));
    members.integer("kChunkSlabs", staging.chunk_slabs).integer("kChunkColumns", staging.chunk_columns);
    members.type("Buffers", printing_.size(spec_.finish.buffers)).integer("kBufferBytes", staging.buffer_bytes);
    members.flag("kLoopsOverChunks", spec_.finish.loops_over_chunks);
    members.flag("kStoresByTma", outputs_by_tma() > 0);
  }

  [[nodiscard]] std::string description(std::string_view main_loop) const {
    std::string text = concat("product: ", spelled(choice_.family->name()), " ", spelled(tiling_.teamwork()), ", tile ",
                              tiling_.tile_rows(), "x", tiling_.tile_columns(), "x", tiling_.depth, " (",
                              describe(tiling_.rows, problem_), " | ", describe(tiling_.columns, problem_), " | ",
                              describe(tiling_.depths, problem_), "), ", spec_.main_loop.stages, " stages, cluster ",
                              spelled(tiling_.cluster));
    if (tiling_.elastic()) text += concat(", elastic up to ", tiling_.capacity(), " columns");
    if (tiling_.leaves_room) text += ", leaves room for the next kernel";
    if (arrangement_.route.swap) text += ", operands swapped";
    text += concat(", ", main_loop, describe_coding(spec_));
    if (!tiling_.starts_early) text += ", no dependent launch";
    if (arrangement_.accumulators() > 1) text += concat(", ", arrangement_.accumulators(), " accumulators");
    if (problem_.has_addends()) text += concat(", ", 1 + product_.addends(), " products in one sum");
    if (arrangement_.has_groups()) {
      text += concat(", ", problem_.extents[arrangement_.group_mode], " groups with ragged ",
                     arrangement_.sums_rows()           ? "K"
                     : arrangement_.ragged_side() == kA ? "M"
                                                        : "N");
    }
    if (promotes_sums(problem_)) text += ", promoted sums";
    if (arrangement_.rows) text += concat(", ", rows_description_);
    if (tiling_.cluster.depth > 1) text += ", K split across the cluster";
    if (schedule_.streamed > 0) {
      text += concat(", stream-K over ", schedule_.streamed * tiling_.cluster.blocks(), " tiles");
    }
    if (spec_.finish.loops_over_chunks) text += ", epilogue in a loop";
    if (tiling_.splits > 1) text += concat(", K split ", tiling_.splits, " ways");
    const bool by_tma = outputs_by_tma() == std::ssize(problem_.outputs) && !problem_.outputs.empty();
    return concat(text, by_tma ? ", TMA stores, " : ", predicated stores, ",
                  schedule_.clusters * tiling_.cluster.blocks(), " blocks, estimated ",
                  std::round(choice_.seconds * 1e7) / 10, " us in all");
  }

  KernelBuilder& kernel_;
  const Choice& choice_;
  DeclareRows declare_rows_;
  const Arrangement& arrangement_;
  const Problem& problem_;
  const Product& product_;
  const KernelSpec& spec_;
  const Tiling& tiling_;
  Tiling widest_;
  const Context& context_;
  const Schedule& schedule_;
  std::optional<Address> table_;
  Box batch_;
  std::string rows_description_;
  std::vector<int> output_modes_;  ///< The kernel's modes: rows, columns, batch.
  Printing printing_{context_.gpu, tiling_.elastic() || tiling_.cluster.depth > 1, kernel_};
};

}  // namespace

int Printing::number_of(int mode) const { return static_cast<int>(std::ranges::find(modes, mode) - modes.begin()); }

Code Printing::size(std::int64_t value) { return varies ? kernel.word(value) : Code("Fixed<", value, ">"); }
Code Printing::divisor(std::int64_t value) { return varies ? kernel.divisor(value) : size(value); }

Code print_axes(const Printing& printing, const SharedLayout& layout) {
  std::vector<Code> axes;
  axes.reserve(layout.axes.size());
  for (const auto& [mode, unit, extent, pitch] : layout.axes) {
    axes.push_back(Code("Axis<", printing.number_of(mode), ", ", unit, ", ", extent, ", ", pitch, ">"));
  }
  return list_of(axes);
}

Code print_dimensions(KernelBuilder& kernel, const TmaPlan& plan, std::span<const int> modes) {
  std::vector<Code> dimensions;
  dimensions.reserve(plan.dimensions.size());
  for (const Strides& dimension : plan.dimensions) dimensions.push_back(kernel.strides(dimension, modes));
  return list_of(dimensions);
}

Code print_copy(const TmaCopy& copy, int map, int offset, int issuer) {
  return Code("Copy<", map, ", ", offset + copy.offset, ", ", issuer, ", ", ints_of(copy.shifts), ">");
}

int segment_bytes_of(const Choice& choice) {
  constexpr int kCounterBytes = 128;
  const Tiling& tiling = choice.spec.tiling;
  return kCounterBytes + 4 * tiling.slabs * kSlabRows * tiling.capacity() * choice.arrangement.accumulators();
}

Step print_product(const Choice& choice, DeclareRows declare_rows, std::optional<Address> table, Context& context) {
  const KernelSpec& spec = choice.spec;
  std::optional<Address> segments;
  if (spec.schedule.streamed > 0) {
    const std::int64_t warpgroups = spec.schedule.clusters * spec.tiling.cluster.blocks() * spec.tiling.team_groups();
    segments = {.buffer = context.plan.buffers.add_temporary(2 * warpgroups * segment_bytes_of(choice))};
  }
  return KernelBuilder::build(context.gpu, [&](KernelBuilder& kernel) {
    return ProductPrinter(kernel, choice, declare_rows, segments, table, context).print();
  });
}

}  // namespace einfuse::cuda
