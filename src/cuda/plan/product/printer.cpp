#include "cuda/plan/product/printer.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/integers.hpp"
#include "cuda/codegen/epilogue_printer.hpp"
#include "cuda/plan/rows/printer.hpp"

namespace einfuse::cuda {
namespace {

constexpr std::array<std::string_view, 4> kWriteNames{"kMatrices", "kTransposedMatrices", "kPairs", "kSingles"};
constexpr std::array<std::string_view, 3> kReadNames{"kSingles", "kPairs", "kPieces"};

class ProductPrinter {
 public:
  ProductPrinter(const Choice& choice, const Context& context)
      : choice_(choice),
        arrangement_(choice.arrangement),
        problem_(arrangement_.problem),
        product_(arrangement_.product()),
        design_(choice.design),
        config_(design_.config),
        widest_(config_.at_capacity()),
        context_(context),
        grid_(grid_of(arrangement_, config_, context.gpu)) {
    for (const int mode : arrangement_.modes.batch) batch_.push_back({.mode = mode});
    for (const BoxMode& part : config_.rows + config_.columns + batch_) output_modes_.push_back(part.mode);
    printing_.modes = output_modes_;
    for (const BoxMode& part : config_.depths) printing_.modes.push_back(part.mode);
  }

  Step print() {
    Members& members = printing_.config;
    add_tiling(members);
    add_schedule(members);
    add_stage(true);
    add_stage(false);
    KernelBuilder::Launch launch = choice_.family->print_main_loop(choice_, printing_);
    members.type("A", kernel_.declare("OperandA", printing_.a)).type("B", kernel_.declare("OperandB", printing_.b));
    members.type("StagingOffset", printing_.size(design_.staging_offset()));
    add_finisher(members);
    kernel_.declare("Config", members);

    // A process that may not compile reads these option values back from the names of the cached kernels.
    launch.name =
        concat("einfuse_product_", config_.tile_rows(), "x", widest_.tile_columns(), "_", config_.schedule(), "_",
               config_.elastic()           ? "1x1"
               : config_.cluster_depth > 1 ? "1x1x2"
                                           : config_.cluster_name(),
               "_", config_.depth, "_", config_.blocks_per_multiprocessor);
    launch.description = description(launch.description);
    launch.blocks = grid_.clusters * config_.cluster();
    launch.blocks_per_multiprocessor = config_.blocks_per_multiprocessor;
    launch.cluster = config_.cluster();
    launch.shared_bytes = design_.shared_bytes();
    return kernel_.finish(launch, context_.gpu);
  }

 private:
  [[nodiscard]] int accumulators() const { return static_cast<int>(product_.accumulators.size()); }

  void add_tiling(Members& members) {
    std::vector<std::string> modes;
    const auto add_side = [&](std::string_view side, const Box& box, int length) {
      int weight = 1;
      for (const auto& [mode, size] : box) {
        modes.push_back(concat("Mode<Side::", side, ", ", size, ", ", weight, ", ", weight * size == length, ", ",
                               kernel_.word(problem_.extents[mode]), ">"));
        weight *= size;
      }
    };
    add_side("kRow", config_.rows, config_.tile_rows());
    add_side("kColumn", widest_.columns, widest_.tile_columns());
    add_side("kBatch", batch_, 1);
    members.type("Modes", list_of(modes));
    members.integer("kSlabs", config_.slabs).integer("kColumns", widest_.width).integer("kDepth", config_.depth);
    members.integer("kAccumulators", accumulators()).type("Sum", name_of(product_.sum_type));
    members.integer("kGroupRows", config_.group_rows).integer("kGroupColumns", config_.group_columns);
    members.flag("kElastic", config_.elastic()).type("Width", printing_.size(config_.width));
    const auto side = [&](int blocks) {
      return config_.elastic() ? kernel_.divisor(blocks) : concat("Fixed<", blocks, ">");
    };
    members.type("ClusterRows", side(config_.cluster_rows));
    members.type("ClusterColumns", side(config_.cluster_columns));
  }

  std::string digits(const Box& box) {
    std::vector<std::string> digits;
    for (const auto& [mode, size] : box) {
      const std::string count =
          mode == box.back().mode ? "void" : kernel_.divisor(ceil_div(problem_.extents[mode], size));
      const std::string step = &box == &config_.columns ? printing_.size(size) : concat("Fixed<", size, ">");
      digits.push_back(concat("Digit<", printing_.number_of(mode), ", ", step, ", ", count, ">"));
    }
    return list_of(digits);
  }

  void add_schedule(Members& members) {
    const std::int64_t wanted =
        context_.forced_number("band").value_or(band_of(arrangement_, config_, grid_, context_.gpu));
    const std::int64_t band = ceil_div(grid_.rows, ceil_div(grid_.rows, wanted));
    members.type("Visits", kernel_.word(grid_.visits()));
    members.type("Clusters", kernel_.word(grid_.clusters));
    members.type("VisitsPerBatch", kernel_.divisor(grid_.rows * grid_.columns));
    members.type("VisitsPerBand", kernel_.divisor(band * grid_.columns));
    members.type("BandRows", kernel_.divisor(band));
    members.type("WholeBands", kernel_.word(grid_.rows / band));
    members.type("LastBandRows", kernel_.divisor(std::max<std::int64_t>(grid_.rows % band, 1)));
    members.type("LastColumn", kernel_.word(grid_.columns - 1));
    members.type("RowDigits", digits(config_.rows));
    members.type("ColumnDigits", digits(config_.columns));
    members.type("BatchDigits", digits(batch_));
    members.type("DepthDigits", digits(config_.depths));
    members.type("Steps", kernel_.word(grid_.steps));
    members.flag("kSharesDepth", config_.can_share_depth());
    members.type("DepthParts", config_.can_share_depth() ? kernel_.divisor(config_.cluster_depth) : "Fixed<1>");
    members.type("StepsPerSplit", kernel_.word(grid_.steps_per_split));
    members.integer("kSplitMode", arrangement_.split_mode < 0 ? -1 : printing_.number_of(arrangement_.split_mode));
  }

  void add_stage(bool is_a) {
    const OperandStage& stage = is_a ? design_.a : design_.b;
    Members& members = is_a ? printing_.a : printing_.b;
    members.type("Element", name_of(multiplied_type(product_, is_a ? product_.a : product_.b)));
    members.flag("kTransposed", (is_a ? design_.readings.a : design_.readings.b).transposed);
    members.integer("kSpan", stage.layout.line_bytes()).integer("kLines", stage.lines);
    members.integer("kPiece", (is_a ? design_.readings.a : design_.readings.b).piece);
    members.integer("kOffset", stage.offset).integer("kBytes", stage.bytes);
  }

  std::string declare_output(std::size_t slot) {
    const OutputStaging& output = design_.staging.outputs[slot];
    Members members;
    members.type("Axes", print_axes(printing_, output.layout)).integer("kSwizzle", output.layout.swizzle);
    members.integer("kBytes", output.layout.bytes())
        .integer("kOffset", output.offset)
        .integer("kVector", output.vector)
        .flag("kShifts", output.shifts);
    members.text(concat(
        "  static constexpr auto kWrite = Write::", kWriteNames.at(static_cast<std::size_t>(output.write)), ";\n"));
    if (output.tma) {
      add_stores(*output.tma, members);
    } else {
      members.type("Copies", list_of({}));
    }
    members.type("Tail", output.tma && config_.elastic() ? declare_tail(slot) : "void");
    return kernel_.declare(concat("Output", slot), members);
  }

  void add_stores(const TmaPlan& plan, Members& members) {
    const int map = kernel_.tensor_map(plan.map);
    std::vector<std::string> copies;
    for (const TmaCopy& copy : plan.copies) copies.push_back(print_copy(copy, map, 0, 0));
    members.type("Dimensions", print_dimensions(kernel_, plan, output_modes_)).type("Copies", list_of(copies));
  }

  /// See StagedOutput in device/finish/staged_output.hpp.
  std::string declare_tail(std::size_t slot) {
    const int mode = config_.columns[0].mode;
    const int columns = design_.staging.chunk_columns;
    const TmaTail tail = tail_of(*design_.staging.outputs[slot].tma, mode, (config_.width - 1) % columns + 1);
    Members members;
    members.integer("kColumns", columns)
        .integer("kUnit", tail.unit)
        .type("Extent", kernel_.word(problem_.extents[mode]));
    add_stores(tail.plan, members);
    return kernel_.declare(concat("Tail", slot), members);
  }

  [[nodiscard]] std::int64_t outputs_by_tma() const {
    return std::ranges::count_if(design_.staging.outputs, [](const auto& output) { return output.tma.has_value(); });
  }

  void add_finisher(Members& members) {
    const Staging& staging = design_.staging;
    std::vector<std::string> accesses;
    for (const InputAccess& input : staging.inputs) {
      accesses.push_back(concat("InputAccess<Read::", kReadNames.at(static_cast<std::size_t>(input.read)), ", ",
                                input.row_step, ", ", input.column_step, ">"));
    }
    std::vector<std::string> layouts;
    std::vector<std::string> result_types;
    for (std::size_t slot = 0; slot < staging.outputs.size(); ++slot) {
      layouts.push_back(declare_output(slot));
      result_types.emplace_back(name_of(problem_.graph.nodes[problem_.graph.results[slot]].type));
    }
    if (arrangement_.rows) {
      rows::declare_rows(choice_, printing_, output_modes_);
    } else {
      members.type("Graph", declare_epilogue(kernel_, problem_, output_modes_)).type("Rows", "void");
    }
    // Only the kernels that reduce, which gain most, are compiled apart for rows of whole tiles.
    members.flag("kRagged",
                 !arrangement_.rows || problem_.extents[arrangement_.rows->along] % config_.tile_columns() != 0);
    members.type("InputAccesses", list_of(accesses)).flag("kLoadsAhead", design_.loads_ahead);
    members.type("OutputLayouts", list_of(layouts)).type("ResultTypes", list_of(result_types));
    members.integer("kChunkSlabs", staging.chunk_slabs).integer("kChunkColumns", staging.chunk_columns);
    members.type("Buffers", printing_.size(design_.buffers)).integer("kBufferBytes", staging.buffer_bytes);
    members.flag("kLoopsOverChunks", design_.loops_over_chunks);
    members.flag("kStoresByTma", outputs_by_tma() > 0);
  }

  [[nodiscard]] std::string description(std::string_view main_loop) const {
    std::string text =
        concat("product: ", choice_.family->name(), " ", config_.schedule(), ", tile ", config_.tile_rows(), "x",
               config_.tile_columns(), "x", config_.depth, " (", describe(config_.rows, problem_), " | ",
               describe(config_.columns, problem_), " | ", describe(config_.depths, problem_), "), ", design_.stages,
               " stages, cluster ", config_.cluster_name());
    if (config_.elastic()) text += concat(", elastic up to ", config_.capacity, " columns");
    if (config_.leaves_room) text += ", leaves room for the next kernel";
    if (arrangement_.route.swap) text += ", operands swapped";
    text += concat(", ", main_loop);
    if (accumulators() > 1) text += concat(", ", accumulators(), " accumulators");
    if (promotes_sums(problem_)) text += ", promoted sums";
    if (arrangement_.rows) text += concat(", ", rows::describe_rows(choice_));
    if (config_.cluster_depth > 1) text += ", K split across the cluster";
    if (design_.loops_over_chunks) text += ", epilogue in a loop";
    if (config_.splits > 1) text += concat(", K split ", config_.splits, " ways");
    const bool by_tma = outputs_by_tma() == std::ssize(problem_.outputs) && !problem_.outputs.empty();
    return concat(text, by_tma ? ", TMA stores, " : ", predicated stores, ", grid_.clusters * config_.cluster(),
                  " blocks, estimated ", std::round(choice_.seconds * 1e7) / 10, " us in all");
  }

  const Choice& choice_;
  const Arrangement& arrangement_;
  const Problem& problem_;
  const Product& product_;
  const Design& design_;
  const Config& config_;
  Config widest_;
  const Context& context_;
  Grid grid_;
  Box batch_;
  std::vector<int> output_modes_;  ///< The kernel's modes: rows, columns, batch.
  Printing printing_{context_.gpu, config_.elastic() || config_.cluster_depth > 1};
  KernelBuilder& kernel_ = printing_.kernel;
};

}  // namespace

int Printing::number_of(int mode) const { return static_cast<int>(std::ranges::find(modes, mode) - modes.begin()); }

std::string Printing::size(std::int64_t value) { return varies ? kernel.word(value) : concat("Fixed<", value, ">"); }
std::string Printing::divisor(std::int64_t value) { return varies ? kernel.divisor(value) : size(value); }

std::string print_axes(const Printing& printing, const SharedLayout& layout) {
  std::vector<std::string> axes;
  axes.reserve(layout.axes.size());
  for (const auto& [mode, unit, extent, pitch] : layout.axes) {
    axes.push_back(concat("Axis<", printing.number_of(mode), ", ", unit, ", ", extent, ", ", pitch, ">"));
  }
  return list_of(axes);
}

std::string print_dimensions(KernelBuilder& kernel, const TmaPlan& plan, std::span<const int> modes) {
  std::vector<std::string> dimensions;
  dimensions.reserve(plan.dimensions.size());
  for (const Strides& dimension : plan.dimensions) dimensions.push_back(kernel.strides(dimension, modes));
  return list_of(dimensions);
}

std::string print_copy(const TmaCopy& copy, int map, int offset, int issuer) {
  return concat("Copy<", map, ", ", offset + copy.offset, ", ", issuer, ", ", ints_of(copy.shifts), ">");
}

Step print_product(const Choice& choice, const Context& context) { return ProductPrinter(choice, context).print(); }

}  // namespace einfuse::cuda
