#include "cuda/plan/cost/count.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "core/integers.hpp"
#include "cuda/plan/kernel/gather.hpp"
#include "problem/routing.hpp"

namespace einfuse::cuda {
namespace {

constexpr int kCacheLineBytes = 128;
// Memory serves longer runs no faster.
constexpr std::int64_t kLongRunBytes = 512;
// So many consecutive blocks run near enough to each other that some of their reads from L2 merge.
constexpr double kNearBlocks = 8;

void add(Transfer& total, const Transfer& box, double count) {
  for (const auto field : {&Transfer::bytes, &Transfer::lines, &Transfer::straddles, &Transfer::split_lines,
                           &Transfer::filled_lines, &Transfer::copies}) {
    total.*field += count * box.*field;
  }
}

}  // namespace

double terms_per_clock(Unit unit, DType operand_type, const Gpu& gpu) {
  const bool for_data_centres = gpu.capability % 10 == 0 && gpu.capability < 110;
  if (unit == Unit::kScalar) return gpu.capability == 80 ? 56 : 100;
  if (unit == Unit::kDouble) return gpu.capability == 90 ? 128 : for_data_centres ? 64 : 2;
  // On Hopper, only wgmma reaches the data sheet's rate.
  const double halves = unit == Unit::kWgmma ? 2048 : gpu.capability == 90 ? 1400 : for_data_centres ? 1024 : 512;
  return unit == Unit::kWidening ? 0.6 * halves : 2 * halves / size_of(operand_type);
}

Counter::Counter(const Arrangement& arrangement, const KernelSpec& spec, const Gpu& gpu)
    : arrangement_(arrangement),
      problem_(arrangement.problem),
      spec_(spec),
      tiling_(spec.tiling),
      schedule_(spec.schedule),
      gpu_(gpu) {
  // The search arranges a detour once, with no splits, for all its tilings.
  const double arranged_splits = arrangement.route.splits;
  work_.operations = operations_of(problem_) / arranged_splits;
  work_.warpgroups = tiling_.team_groups();
  const Summation summation = spec.main_loop.summation;
  work_.waits_each_step =
      summation != Summation::kDirect && summation != Summation::kDecoded && summation != Summation::kScaledAhead;
  for (const Side side : kSides) {
    work_.operands[side].bytes = spec.operands[side].plane_count() * bytes_read_of(problem_, side);
  }
  count_box(kA);

  const Staging& staging = spec.finish.staging;
  EpilogueWork& epilogue = work_.epilogue;
  epilogue.instructions = spec.finish.instructions;
  epilogue.loads_ahead = spec.finish.loads_ahead;
  epilogue.stores_by_tma = !staging.outputs.empty() && staging.drains_by_tma();
  for (std::size_t slot = 0; slot < staging.inputs.size(); ++slot) {
    const Tensor& input = problem_.inputs[slot];
    const InputAccess& access = staging.inputs[slot];
    work_.input_bytes += bytes_of(problem_, input);
    epilogue.input_loads += access.registers / (access.read == Read::kPieces ? 4.0 : 1.0);
    if (input.strides[tiling_.rows[0].mode] == 0 || input.strides[tiling_.columns[0].mode] == 0) continue;
    epilogue.input_bytes += access.row_step > 0 ? size_of(input.type) : kSectorBytes;
  }
  for (std::size_t slot = 0; slot < staging.outputs.size(); ++slot) {
    const OutputStaging& staged = staging.outputs[slot];
    output_bytes_ += bytes_of(problem_, problem_.outputs[slot]) / arranged_splits;
    if (!staged.tma) epilogue.thread_stores += 1.0 / (staged.shifts ? 3 : staged.vector);
  }
}

const ProductWork& Counter::count() {
  if (std::exchange(width_, tiling_.width) != tiling_.width) count_tile();
  count_schedule();
  for (const Side side : kSides) count_readers(side);
  return work_;
}

/// The average box of a tensor, in lines of `line.extent` elements. An elastic kernel cuts its sides to fit.
Transfer Counter::transfer_of(const Tensor& tensor, const Axis& line, const Box& first, const Box& second) const {
  const int element_bytes = size_of(tensor.type);
  std::int64_t starts = kCacheLineBytes;  // Its lowest bit is the alignment of all lines.
  for (int mode = 0; mode < problem_.rank(); ++mode) {
    if (mode != line.mode) starts |= tensor.strides[mode] * element_bytes;
  }
  double box_lines = 1;
  double lines = 1;
  double line_bytes = 0;
  double panels = 1;
  for (const Box* box : {&first, &second}) {
    for (const auto& [mode, size] : *box) {
      const std::int64_t extent = problem_.extents[mode];
      const bool is_cut = box != &tiling_.depths && tiling_.slices(box == &tiling_.rows ? kA : kB);
      const std::int64_t length = is_cut ? std::min<std::int64_t>(size, extent) : size;
      const double boxes = is_cut || size == 1 ? 1 : real(ceil_div(extent, size));
      const std::int64_t reach = is_cut || size == 1 ? length : extent;
      if (mode != line.mode) {
        box_lines *= real(length);
        lines *= real(reach) / boxes;
        continue;
      }
      const double lines_along = real(ceil_div(reach, line.extent));
      panels = real(ceil_div(length, line.extent));
      box_lines *= panels;
      lines *= lines_along / boxes;
      line_bytes = real(reach * element_bytes) / lines_along;
      if (extent > size) starts |= std::int64_t{size} * element_bytes;
      if (lines_along > 1) starts |= std::int64_t{line.extent} * element_bytes;
    }
  }
  const double alignment = real(starts & -starts);
  return {.bytes = lines * line_bytes,
          .lines = lines,
          .straddles = lines * std::max(0.0, line_bytes - alignment) / kCacheLineBytes,
          .split_lines = alignment < kSectorBytes ? lines : 0,
          .filled_lines = box_lines - lines,
          .copies = panels};
}

void Counter::count_box(Side side) {
  const OperandPlan& operand = spec_.operands[side];
  OperandWork& work = work_.operands[side];
  if (operand.resident) return;
  if (operand.loader.gathers()) {
    const GatherCost cost = gather_cost(problem_, spec_, side);
    work.step.bytes = cost.l2_bytes;
    work.gather_clocks = cost.port_clocks;
    work.gathers_lines = problem_.product->lookups[side] && operand.loader.vector * operand.bits == 8 * kVectorBytes;
    // The fit's calls have no such gather, so this is set by hand: a line takes about five clocks.
    constexpr double kIndexedSlowdown = 1.6;
    if (work.gathers_lines) work.gather_clocks *= kIndexedSlowdown;
    // Likewise: single f64 pass through L1, of which the stages leave little.
    constexpr double kSingleDoubleSlowdown = 3;
    if (operand.type == DType::kF64 && operand.loader.vector == 1) work.gather_clocks *= kSingleDoubleSlowdown;
    work.runs = work.bytes * cost.runs_per_byte;
    work.waits_for_loads = cost.through_registers;
    return;
  }
  work.step = {};
  add(work.step, transfer_of(operand.tensor(), operand.stage.plane.axes[0], tiling_.box_on(side), tiling_.depths),
      real(operand.plane_count()) / operand.packing());
}

void Counter::count_tile() {
  count_box(kB);
  work_.step = step_of(arrangement_, tiling_, spec_.main_loop.unit, gpu_);
  // The fit's calls have no scales, so these are set by hand.
  if (spec_.main_loop.summation >= Summation::kScaled) {
    work_.step.clocks *= (work_.waits_each_step ? 1.12 : 1.06) * (tiling_.elastic() ? 1.06 : 1);
  }
  // Each of a warpgroup's four warps reads all of its columns.
  work_.fragment_bytes = work_.warpgroups *
                         (tiling_.slabs * kSlabRows + 4 * work_.step.columns / (problem_.is_complex() ? 2 : 1)) *
                         tiling_.depth * size_of(arrangement_.product().operand_type);

  const Staging& staging = spec_.finish.staging;
  EpilogueWork& epilogue = work_.epilogue;
  const std::int64_t extent = problem_.extents[tiling_.columns[0].mode];
  const std::int64_t width = tiling_.elastic() ? std::min<std::int64_t>(tiling_.width, extent) : tiling_.width;
  // A chunk is computed whole, unless it is a small kernel's only one.
  const bool is_short = tiling_.sharing == DepthSharing::kCluster && width < staging.chunk_columns;
  epilogue.elements = tiling_.slabs * real(round_up(width, is_short ? 16 : staging.chunk_columns)) / 2;
  epilogue.chunks = real(tiling_.slabs / staging.chunk_slabs * ceil_div(width, staging.chunk_columns));
  epilogue.skips_chunks = tiling_.elastic() && !fills_rows(arrangement_, tiling_);

  epilogue.stores = {};
  runs_per_byte_ = 0;
  for (std::size_t slot = 0; slot < staging.outputs.size(); ++slot) {
    const Tensor& output = problem_.outputs[slot];
    const OutputStaging& staged = staging.outputs[slot];
    const std::int64_t run = std::min(run_bytes(output, tiling_.rows, tiling_.columns, problem_), kLongRunBytes);
    runs_per_byte_ += 1 / real(run * std::ssize(staging.outputs));
    Axis line = staged.layout.axes[0];
    if (std::abs(output.strides[line.mode]) != 1) line.extent = 1;
    Transfer stores = transfer_of(output, line, tiling_.rows, tiling_.columns);
    // Threads store short lines that adjoin as one.
    const double joined = real(std::min<std::int64_t>(staged.run_bytes, kCacheLineBytes)) / staged.layout.line_bytes();
    if (!staged.tma && joined > 1) {
      stores.lines /= joined;
      stores.split_lines /= joined;
    }
    add(epilogue.stores, stores, 1);
  }
}

void Counter::count_schedule() {
  const int cluster_blocks = tiling_.cluster.blocks();
  const Share share = share_of(tiling_, schedule_, gpu_);
  work_.blocks = real(schedule_.clusters * cluster_blocks);
  work_.cluster_blocks = cluster_blocks;
  work_.tiles = real(share.tiles);
  const std::int64_t crowded_tiles =
      ceil_div(schedule_.visits(), schedule_.clusters) * ceil_div(schedule_.clusters, gpu_.multiprocessors);
  work_.uneven_tiles = tiling_.blocks_per_multiprocessor > 1 ? real(crowded_tiles - share.tiles) : 0;
  work_.tile_steps = real(share.steps) / work_.tiles;
  work_.busy_share =
      real(schedule_.visits() * cluster_blocks * schedule_.steps_per_split) / real(share.steps * gpu_.multiprocessors);
  work_.teams = std::min<double>(work_.tiles, tiling_.teams * tiling_.blocks_per_multiprocessor);
  work_.starts_early = tiling_.starts_early;
  work_.crowds_next = !tiling_.leaves_room && 2 * schedule_.clusters > resident_clusters(tiling_, gpu_);
  work_.stages = spec_.main_loop.stages;
  work_.epilogue.exchanged_parts = spec_.finish.exchange_bytes > 0 ? parts_of(*arrangement_.rows, tiling_) : 0;
  work_.output_bytes = output_bytes_ * tiling_.splits;
  work_.output_runs = work_.output_bytes * runs_per_byte_;

  work_.cluster_depth = tiling_.cluster.depth;
  work_.inbox_bytes = spec_.finish.inbox_bytes;
  work_.segments = 1;
  if (schedule_.streamed == 0) return;
  work_.segments = real(std::max<std::int64_t>(2, ceil_div(schedule_.stream_pitch, schedule_.stream_share)));
  work_.segment_bytes = 4 * work_.step.columns * tiling_.tile_rows();
  work_.segment_share =
      std::min(1.0, real(schedule_.streamed * cluster_blocks) * work_.segments / (2 * gpu_.multiprocessors));
  work_.streamed_bytes = 0;
  for (const Side side : kSides) {
    work_.streamed_bytes +=
        work_.blocks * real(schedule_.stream_share) * work_.operands[side].step.bytes / spec_.operands[side].sharers;
  }
  work_.streams_a_wave = tiling_.stream == Streaming::kWave;
}

/// A wave covers a patch of tiles, about square unless the problem is narrower.
void Counter::count_readers(Side side) {
  const OperandPlan& operand = spec_.operands[side];
  OperandWork& work = work_.operands[side];
  work.sharers = operand.loader.gathers() ? 1 : operand.sharers;
  double across = real(schedule_.count_on(other(side)));
  if (side != arrangement_.ragged_side() && arrangement_.picks_rows())
    across = std::max(1.0, across / expected_groups(problem_));
  const double tiles =
      std::min(work_.blocks / (tiling_.cluster.depth * tiling_.splits * (work_.segments > 1 ? 2 : 1)),
               real(schedule_.rows * schedule_.columns) * tiling_.cluster.rows * tiling_.cluster.columns);
  const double along = real(schedule_.count_on(side) * tiling_.sharers_of(other(side)));
  work.readers = std::clamp(std::max(tiles / along, std::sqrt(tiles)) / operand.sharers, 1.0, across);
  const double near = std::max(1.0, kNearBlocks / work_.cluster_blocks);
  const double near_columns = std::min(real(schedule_.columns), near / std::min(real(schedule_.band), near));
  work.near_readers = side == kA ? near_columns : std::min(real(schedule_.rows), near / near_columns);
}

StepWork step_of(const Arrangement& arrangement, const Tiling& tiling, Unit unit, const Gpu& gpu) {
  constexpr int kWgmmaDepthBytes = 32;
  const DType type = arrangement.product().operand_type;
  const double slabs = tiling.team_groups() * tiling.slabs;
  const double columns = tiling.width * arrangement.accumulators();
  double clocks = slabs * kSlabRows * columns * tiling.depth / terms_per_clock(unit, type, gpu);
  if (is_complex(type)) clocks *= 2;
  if (decodes(arrangement.product())) {
    // The fit's calls decode nothing, so this is set by hand. Decoding and multiplying overlap, but not fully.
    const std::optional<Coding>& coding = arrangement.product().codings[kA];
    const double codes_per_clock = coding && coding->format->is_interleaved ? 36 : 26;
    clocks = std::hypot(clocks, slabs * kSlabRows * arrangement.accumulators() * tiling.depth / codes_per_clock);
  }
  return {.clocks = clocks,
          .wgmmas = unit == Unit::kWgmma ? slabs * tiling.depth * size_of(type) / kWgmmaDepthBytes : 0,
          .rows = slabs * kSlabRows,
          .columns = columns};
}

StepWork even_share_of(double operations, Unit unit, DType operand_type, const Gpu& gpu) {
  constexpr double kWidest = 256;
  const double clocks =
      operations / size_of(operand_type) / (terms_per_clock(unit, operand_type, gpu) * gpu.multiprocessors);
  return {.clocks = clocks,
          .wgmmas = unit == Unit::kWgmma ? clocks / (kWidest / 2) : 0,
          .rows = kWidest,
          .columns = kWidest};
}

double operations_of(const Problem& problem) {
  double operations = size_of(problem.product->operand_type) * real(std::ssize(problem.product->accumulators));
  for (const std::int64_t extent : problem.extents) operations *= real(extent);
  return operations * share_of_terms(problem);
}

}  // namespace einfuse::cuda
