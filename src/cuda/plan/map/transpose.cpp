#include "cuda/plan/map/transpose.hpp"

#include <algorithm>
#include <utility>

#include "core/integers.hpp"
#include "cuda/codegen/epilogue_printer.hpp"
#include "cuda/plan/map/layout.hpp"
#include "problem/rewrite.hpp"

namespace einfuse::cuda::map {
namespace {

constexpr int kTileElements = 4096;
constexpr int kSquareSide = 64;
constexpr int kShortSide = 16;
constexpr int kLongestVector = 8;

struct Side {
  std::vector<int> modes;
  std::int64_t length = 1;
  int vector = 1;
  int tile = kSquareSide;

  [[nodiscard]] std::int64_t tiles() const { return ceil_div(length, tile); }
};

struct Tiling {
  Side columns;
  Side rows;
  std::vector<int> staged;  ///< Slots of inputs.
};

bool crosses(const Tensor& tensor, int mode) { return stride_of(tensor, mode) != 0 && fastest_mode(tensor) != mode; }

/// The largest input that a walk along `lead` would read across its fastest mode.
const Tensor* largest_crossed(const Problem& problem, int lead) {
  const Tensor* largest = nullptr;
  for (const Tensor& input : problem.inputs) {
    if (!crosses(input, lead)) continue;
    if (largest == nullptr || bytes_of(problem, input) > bytes_of(problem, *largest)) largest = &input;
  }
  return largest;
}

const Tensor& largest_input(const Problem& problem) {
  return *std::ranges::max_element(problem.inputs, {}, [&](const Tensor& input) { return bytes_of(problem, input); });
}

/// Whether tiles pay with nothing to transpose: a sweep would work out a place for every few bytes, or store many cut
/// vectors, or read short runs whose neighbours in the input lie far away in the output.
bool has_poor_runs(const Problem& problem, const Buffers& buffers, const Tensor& input) {
  constexpr int kLongRunBytes = 256;
  const Tensor& output = problem.outputs.front();
  const std::vector<int> order = in_order_of(output.strides, all_modes(problem));
  const std::int64_t run = problem.extents[order[0]];
  const int width = aligned_width(buffers, output, order[0], kVectorBytes);
  if (width * size_of(output.type) <= 4) return true;
  if (run * size_of(input.type) >= kLongRunBytes) return false;
  return run % width != 0 || (input.strides[order[0]] != 0 && input.strides[order[1]] != 0 &&
                              in_order_of(input.strides, all_modes(problem))[1] != order[1]);
}

/// The shorter side takes the next free mode in its own tensor's order, which keeps both runs long and the tiles full.
void deal_modes(const Problem& problem, const Tensor& output, const Tensor& input, Tiling& tiling) {
  for (ModeSet free = all_modes(problem); free != 0;) {
    const bool to_columns = tiling.columns.length <= tiling.rows.length;
    Side& side = to_columns ? tiling.columns : tiling.rows;
    const int mode = in_order_of((to_columns ? output : input).strides, free).front();
    side.modes.push_back(mode);
    side.length *= problem.extents[mode];
    free &= ~mode_bit(mode);
  }
}

void choose_vectors(const Problem& problem, const Buffers& buffers, Tiling& tiling) {
  const auto narrow = [&](Side& side, const Tensor& tensor) {
    const int mode = side.modes.front();
    side.vector = aligned_width(buffers, tensor, mode, side.vector);
    while (problem.extents[mode] % side.vector != 0) side.vector /= 2;
  };
  tiling.columns.vector = kLongestVector;
  for (const Tensor& output : problem.outputs) {
    if (fastest_mode(output) == tiling.columns.modes.front()) narrow(tiling.columns, output);
  }
  tiling.rows.vector = tiling.staged.empty() ? 1 : kLongestVector;
  for (const int slot : tiling.staged) narrow(tiling.rows, problem.inputs[slot]);
}

void choose_tile(Tiling& tiling) {
  const auto stretch = [](Side& longer, Side& shorter) {
    shorter.tile = kShortSide;
    longer.tile = kTileElements / kShortSide;
  };
  const auto is_short = [](const Side& side) { return side.length <= std::int64_t{2} * kShortSide; };
  if (is_short(tiling.columns)) {
    if (!is_short(tiling.rows)) stretch(tiling.rows, tiling.columns);
  } else if (is_short(tiling.rows) || (tiling.staged.empty() && tiling.columns.length >= kTileElements / 4)) {
    stretch(tiling.columns, tiling.rows);
  }
}

std::optional<Tiling> choose_tiling(const Problem& problem, const Buffers& buffers) {
  if (problem.rank() < 2 || problem.inputs.empty()) return std::nullopt;
  const Tensor& output = problem.outputs.front();
  const int lead = fastest_mode(output);
  const Tensor* crossed = largest_crossed(problem, lead);
  const Tensor& guide = crossed != nullptr ? *crossed : largest_input(problem);
  if (crossed == nullptr && !has_poor_runs(problem, buffers, guide)) return std::nullopt;

  Tiling tiling;
  deal_modes(problem, output, guide, tiling);
  const std::int64_t shorter = std::min(tiling.columns.length, tiling.rows.length);
  if (shorter <= (crossed != nullptr ? kShortSide / 4 : kShortSide / 2)) return std::nullopt;
  for (int slot = 0; slot < std::ssize(problem.inputs); ++slot) {
    const Tensor& input = problem.inputs[slot];
    if (crosses(input, lead) && fastest_mode(input) == tiling.rows.modes.front()) tiling.staged.push_back(slot);
  }
  choose_vectors(problem, buffers, tiling);
  choose_tile(tiling);
  return tiling;
}

/// Whether registers hold a thread's share of every input, and the compiler can afford the code for it.
bool can_unroll(const Problem& problem, int threads) {
  constexpr int kRegisters = 96;
  const int elements = kTileElements / threads;
  int registers = 0;
  for (const Tensor& input : problem.inputs) registers += elements * static_cast<int>(ceil_div(size_of(input.type), 4));
  return registers <= kRegisters && elements <= affordable_copies(problem.graph);
}

/// Declares how each tensor moves, and returns the bytes of shared memory.
int declare_accesses(Members& config, const Problem& problem, const Tiling& tiling, const Buffers& buffers) {
  const Side& columns = tiling.columns;
  const auto entries = static_cast<int>(problem.inputs.size() + problem.outputs.size() + problem.indices.size());
  int shared_bytes = entries * (columns.tile + tiling.rows.tile) * 8;
  std::vector<Code> loads;
  std::vector<Code> stages;
  std::vector<int> direct;
  for (int slot = 0; slot < std::ssize(problem.inputs); ++slot) {
    const Tensor& input = problem.inputs[slot];
    const bool is_staged = std::ranges::count(tiling.staged, slot) != 0;
    loads.push_back(pieces_of(aligned_width(buffers, input, columns.modes.front(), is_staged ? 1 : columns.vector)));
    if (is_staged) {
      const int pitch = tiling.rows.tile * size_of(input.type) + std::max(4, size_of(input.type));
      stages.push_back(Code("map::Stage<", slot, ", ", shared_bytes, ", ", pitch, ">"));
      shared_bytes += columns.tile * pitch;
    } else {
      direct.push_back(slot);
    }
  }
  std::vector<Code> stores;
  stores.reserve(problem.outputs.size());
  for (const Tensor& output : problem.outputs) {
    stores.push_back(pieces_of(aligned_width(buffers, output, columns.modes.front(), columns.vector)));
  }
  config.type("Loads", list_of(loads)).type("Stores", list_of(stores));
  config.type("Stages", list_of(stages)).type("DirectInputs", ints_of(direct));
  return shared_bytes;
}

KernelBuilder::Launch declare_transpose(KernelBuilder& kernel, const Problem& problem, const Tiling& tiling,
                                        std::string_view purpose, const Buffers& buffers) {
  const Side& columns = tiling.columns;
  const Side& rows = tiling.rows;
  // The longest vectors leave 256 threads only two loads each.
  const int threads = std::min(columns.vector, rows.vector) == kLongestVector && problem.inputs.size() == 1 ? 128 : 256;

  Members config;
  const int shared_bytes = declare_accesses(config, problem, tiling, buffers);
  config.integer("kThreads", threads).integer("kTileColumns", columns.tile).integer("kTileRows", rows.tile);
  config.integer("kVector", columns.vector).integer("kStagedVector", rows.vector);
  config.integer("kLead", 0).flag("kRagged", false).flag("kUnrolled", can_unroll(problem, threads));
  config.type("Columns", declare_axis(kernel, problem, columns.modes, 0, 1));
  config.type("Rows", declare_axis(kernel, problem, rows.modes, static_cast<int>(columns.modes.size()), 1));
  // Blocks that run together cover the shorter side whole, so that both tensors are touched in long runs.
  const bool rows_are_fast = rows.tiles() < columns.tiles() && !tiling.staged.empty();
  config.type("RowsAreFast", kernel.word(rows_are_fast ? 1 : 0));
  config.type("FastTiles", kernel.divisor((rows_are_fast ? rows : columns).tiles()));

  std::vector<int> modes = columns.modes;
  modes.insert(modes.end(), rows.modes.begin(), rows.modes.end());
  const Code epilogue = declare_map_epilogue(kernel, problem, buffers, modes);
  return {.name = "einfuse_transpose",
          .header = "map/transpose.hpp",
          .entry = Code("map::Transpose<", kernel.declare("Config", config), ", ", epilogue, ">::run"),
          .description = concat(purpose, tiling.staged.empty() ? ": pointwise over " : ": transpose ",
                                shape_of(problem, rows.modes), " by ", shape_of(problem, columns.modes), ", tiles of ",
                                rows.tile, "x", columns.tile, ", vectors of ", rows.vector, " and ", columns.vector),
          .blocks = columns.tiles() * rows.tiles(),
          .threads = threads,
          .shared_bytes = shared_bytes};
}

}  // namespace

std::optional<Step> transpose_step(const Problem& problem, std::string_view purpose, const Context& context) {
  const Buffers& buffers = context.plan.buffers;
  const std::optional<Tiling> tiling = choose_tiling(problem, buffers);
  if (!tiling) return std::nullopt;
  Step step = KernelBuilder::build(context.gpu, [&](KernelBuilder& kernel) {
    return declare_transpose(kernel, problem, *tiling, purpose, buffers);
  });
  if (step.shared_bytes > context.gpu.shared_bytes_per_block) return std::nullopt;
  return step;
}

}  // namespace einfuse::cuda::map
