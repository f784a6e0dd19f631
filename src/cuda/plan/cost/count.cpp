#include "cuda/plan/cost/count.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "core/integers.hpp"
#include "cuda/plan/kernel/gather.hpp"

namespace einfuse::cuda {
namespace {

constexpr int kCacheLineBytes = 128;
// Memory serves longer runs no faster.
constexpr std::int64_t kLongRunBytes = 512;
// So many consecutive blocks run near enough to each other that some of their reads from L2 merge.
constexpr double kNearBlocks = 8;

double real(std::int64_t count) { return static_cast<double>(count); }

class Counter {
 public:
  Counter(const Arrangement& arrangement, const KernelSpec& spec, const Gpu& gpu)
      : arrangement_(arrangement),
        problem_(arrangement.problem),
        spec_(spec),
        tiling_(spec.tiling),
        schedule_(spec.schedule),
        gpu_(gpu) {}

  ProductWork count() {
    count_schedule();
    count_main_loop();
    for (const Side side : kSides) count_operand(side);
    count_epilogue();
    return work_;
  }

 private:
  /// The search arranges a detour once, with no splits, for all its tilings.
  [[nodiscard]] double arranged_splits() const { return arrangement_.route.splits; }

  void count_schedule() {
    const int cluster_blocks = tiling_.cluster.blocks();
    const Share share = share_of(tiling_, schedule_, gpu_);
    work_.blocks = real(schedule_.clusters * cluster_blocks);
    work_.cluster_blocks = cluster_blocks;
    work_.tiles = real(share.tiles);
    work_.tile_steps = real(share.steps) / work_.tiles;
    work_.busy_share = real(schedule_.visits() * cluster_blocks * schedule_.steps_per_split) /
                       real(share.steps * gpu_.multiprocessors);
    if (schedule_.streamed == 0) {
      work_.last_wave = real((schedule_.visits() - 1) % schedule_.clusters + 1) / real(schedule_.clusters);
    } else {
      work_.segments = std::max(2.0, std::ceil(real(schedule_.stream_pitch) / real(schedule_.stream_share)));
      work_.segment_bytes = 4.0 * tiling_.tile_rows() * tiling_.tile_columns() * arrangement_.accumulators();
      work_.segment_share =
          std::min(1.0, real(schedule_.streamed * cluster_blocks) * work_.segments / (2 * gpu_.multiprocessors));
      work_.streams_a_wave = tiling_.stream == Streaming::kWave;
    }
    work_.teams = std::min<double>(work_.tiles, tiling_.teams * tiling_.blocks_per_multiprocessor);
    work_.warpgroups = tiling_.team_groups();
    work_.starts_early = tiling_.starts_early;
    work_.crowds_next = !tiling_.leaves_room && 2 * schedule_.clusters > resident_clusters(tiling_, gpu_);
    work_.cluster_depth = tiling_.cluster.depth;
    work_.inbox_bytes = spec_.finish.inbox_bytes;
  }

  void count_main_loop() {
    const DType type = arrangement_.product().operand_type;
    work_.step = step_of(arrangement_, tiling_, spec_.main_loop.unit, gpu_);
    work_.waits_each_step = spec_.main_loop.summation != Summation::kDirect;
    // Each of a warpgroup's four warps reads all of its columns.
    work_.fragment_bytes =
        work_.warpgroups * (tiling_.slabs * kSlabRows + 4 * work_.step.columns) * tiling_.depth * size_of(type);
    work_.stages = spec_.main_loop.stages;
    work_.operations = operations_of(problem_) / arranged_splits();
  }

  /// The average box of a tensor, in lines of `line.extent` elements. An elastic kernel cuts its sides to fit.
  [[nodiscard]] Transfer transfer_of(const Tensor& tensor, const Axis& line, const Box& first,
                                     const Box& second) const {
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

  void count_operand(Side side) {
    const OperandPlan& operand = spec_.operands[side];
    const Box& box = tiling_.box_on(side);
    OperandWork& work = work_.operands[side];
    const double planes = operand.plane_count();
    work.bytes = planes * bytes_of(problem_, operand.tensor());
    if (operand.resident) return;
    if (operand.loader.gathers()) {
      const GatherCost cost = gather_cost(problem_, spec_, side);
      work.step.bytes = cost.l2_bytes;
      work.gather_clocks = cost.port_clocks;
    } else {
      work.step = transfer_of(operand.tensor(), operand.stage.plane.axes[0], box, tiling_.depths);
      for (double* count : {&work.step.bytes, &work.step.lines, &work.step.straddles, &work.step.split_lines,
                            &work.step.filled_lines, &work.step.copies}) {
        *count *= planes;
      }
      work.sharers = operand.sharers;
    }

    // A wave covers a patch of tiles, about square unless the problem is narrower.
    const double across = real(schedule_.count_on(other(side)));
    const double tiles =
        std::min(work_.blocks / (tiling_.cluster.depth * tiling_.splits * (work_.segments > 1 ? 2 : 1)),
                 real(schedule_.rows * schedule_.columns) * tiling_.cluster.rows * tiling_.cluster.columns);
    const double along = real(schedule_.count_on(side) * tiling_.sharers_of(other(side)));
    work.readers = std::clamp(std::max(tiles / along, std::sqrt(tiles)) / operand.sharers, 1.0, across);
    const double near = std::max(1.0, kNearBlocks / work_.cluster_blocks);
    const double near_columns = std::min(real(schedule_.columns), near / std::min(real(schedule_.band), near));
    work.near_readers = side == kA ? near_columns : std::min(real(schedule_.rows), near / near_columns);
  }

  void count_epilogue() {
    const Finish& finish = spec_.finish;
    const Staging& staging = finish.staging;
    EpilogueWork& work = work_.epilogue;
    const std::int64_t width = tiling_.elastic()
                                   ? std::min<std::int64_t>(tiling_.width, problem_.extents[tiling_.columns[0].mode])
                                   : tiling_.width;
    // A chunk is computed whole, unless it is a small kernel's only one.
    const bool is_short = tiling_.sharing == DepthSharing::kCluster && width < staging.chunk_columns;
    work.elements = tiling_.slabs * real(round_up(width, is_short ? 16 : staging.chunk_columns)) / 2;
    work.instructions = finish.instructions;
    work.chunks = real(tiling_.slabs / staging.chunk_slabs * ceil_div(width, staging.chunk_columns));
    work.loads_ahead = finish.loads_ahead;
    work.masks_rows = arrangement_.rows && !fills_rows(arrangement_, tiling_);
    work.skips_chunks = tiling_.elastic() && !fills_rows(arrangement_, tiling_);
    work.stores_by_tma = !staging.outputs.empty() && staging.drains_by_tma();
    if (finish.exchange_bytes > 0) work.exchanged_parts = parts_of(*arrangement_.rows, tiling_);

    for (std::size_t slot = 0; slot < staging.inputs.size(); ++slot) {
      const Tensor& input = problem_.inputs[slot];
      const InputAccess& access = staging.inputs[slot];
      work_.input_bytes += bytes_of(problem_, input);
      work.input_loads += access.registers / (access.read == Read::kPieces ? 4.0 : 1.0);
      if (input.strides[tiling_.rows[0].mode] == 0 || input.strides[tiling_.columns[0].mode] == 0) continue;
      work.input_bytes += access.row_step > 0 ? size_of(input.type) : kSectorBytes;
    }
    for (std::size_t slot = 0; slot < staging.outputs.size(); ++slot) {
      const Tensor& output = problem_.outputs[slot];
      const OutputStaging& staged = staging.outputs[slot];
      const double bytes = bytes_of(problem_, output) * tiling_.splits / arranged_splits();
      work_.output_bytes += bytes;
      work_.output_runs +=
          bytes / real(std::min(run_bytes(output, tiling_.rows, tiling_.columns, problem_), kLongRunBytes));
      if (!staged.tma) work.thread_stores += 1.0 / (staged.shifts ? 3 : staged.vector);
      // A store's line is as long as its elements lie side by side.
      Axis line = staged.layout.axes[0];
      const double joined = std::max(1.0, real(std::min<std::int64_t>(staged.run_bytes, kCacheLineBytes)) /
                                              (staged.tma ? kCacheLineBytes : staged.layout.line_bytes()));
      if (std::abs(output.strides[line.mode]) != 1) line.extent = 1;
      const Transfer stores = transfer_of(output, line, tiling_.rows, tiling_.columns);
      work.stores.bytes += stores.bytes;
      work.stores.lines += stores.lines / joined;
      work.stores.straddles += stores.straddles;
      work.stores.split_lines += stores.split_lines / joined;
    }
  }

  const Arrangement& arrangement_;
  const Problem& problem_;
  const KernelSpec& spec_;
  const Tiling& tiling_;
  const Schedule& schedule_;
  const Gpu& gpu_;
  ProductWork work_;
};

int fastest_mode(const Tensor& tensor) {
  const auto unit = std::ranges::find(tensor.strides, 1);
  return unit == tensor.strides.end() ? -1 : static_cast<int>(unit - tensor.strides.begin());
}

}  // namespace

ProductWork work_of(const Arrangement& arrangement, const KernelSpec& spec, const Gpu& gpu) {
  return Counter(arrangement, spec, gpu).count();
}

StepWork step_of(const Arrangement& arrangement, const Tiling& tiling, Unit unit, const Gpu& gpu) {
  constexpr int kWgmmaDepthBytes = 32;
  const DType type = arrangement.product().operand_type;
  const double slabs = tiling.team_groups() * tiling.slabs;
  const double columns = tiling.width * arrangement.accumulators();
  return {.clocks = slabs * kSlabRows * columns * tiling.depth / terms_per_clock(unit, type, gpu),
          .wgmmas = unit == Unit::kWgmma ? slabs * tiling.depth * size_of(type) / kWgmmaDepthBytes : 0,
          .columns = columns};
}

StepWork even_share_of(double operations, Unit unit, DType operand_type, const Gpu& gpu) {
  constexpr double kWidest = 256;
  const double clocks =
      operations / size_of(operand_type) / (terms_per_clock(unit, operand_type, gpu) * gpu.multiprocessors);
  return {.clocks = clocks, .wgmmas = unit == Unit::kWgmma ? clocks / (kWidest / 2) : 0, .columns = kWidest};
}

double operations_of(const Problem& problem) {
  double operations = size_of(problem.product->operand_type) * real(std::ssize(problem.product->accumulators));
  for (const std::int64_t extent : problem.extents) operations *= real(extent);
  return operations;
}

PassWork work_of(const Problem& problem) {
  constexpr double kTermInstructions = 10;
  PassWork work;
  double elements = problem.product ? real(elements_in(problem, mode_bit(problem.rank()) - 1)) : 0;
  const auto count = [&](const Tensor& tensor) {
    const double bytes = bytes_of(problem, tensor);
    elements = std::max(elements, bytes / size_of(tensor.type));
    work.bytes += bytes;
    return bytes;
  };
  const auto read = [&](const Tensor& input) {
    std::int64_t starts = fastest_mode(input) < 0 ? size_of(input.type) : kVectorBytes;
    for (const std::int64_t stride : input.strides) starts |= stride == 1 ? 0 : stride * size_of(input.type);
    work.loads += count(input) / real(starts & -starts);
  };
  for (const Side side : kSides) {
    if (problem.product) read(operand_of(*problem.product, side));
  }
  std::ranges::for_each(problem.inputs, read);
  const double read_bytes = work.bytes;
  std::ranges::for_each(problem.outputs, count);

  for (const Node& node : problem.graph.nodes) {
    if (!is_reduction(node.op)) continue;
    const Node& term = problem.graph.nodes[node.arguments[0]];
    const double length = real(elements_in(problem, node.reduced));
    const int line = term.op == Op::kInput ? fastest_mode(problem.inputs[term.slot]) : -1;
    if (line >= 0 && !contains(node.reduced, line)) {
      // A sum across rows, such as that of a split product, comes before the rest of the arithmetic.
      elements = std::min(elements, real(elements_in(problem, node.modes)));
    } else {
      ++work.sweeps;
      work.row_length = std::max(work.row_length, length);
    }
  }
  work.instructions = elements * (problem.product ? kTermInstructions : epilogue_instructions(problem));
  const int line = fastest_mode(problem.outputs.front());
  work.transposes = line >= 0 && std::ranges::any_of(problem.inputs, [&](const Tensor& input) {
                      return std::abs(input.strides[line]) > 1 && 2 * bytes_of(problem, input) > read_bytes;
                    });
  return work;
}

PassWork with_splits(PassWork whole, const Arrangement& arrangement, int splits) {
  for (const Tensor& sums : arrangement.problem.outputs) {
    const double bytes = bytes_of(arrangement.problem, sums) * (splits - 1);
    whole.bytes += bytes;
    whole.loads += bytes / kVectorBytes;
  }
  return whole;
}

double terms_per_clock(Unit unit, DType operand_type, const Gpu& gpu) {
  const bool for_data_centres = gpu.capability % 10 == 0 && gpu.capability < 110;
  if (unit == Unit::kScalar) return gpu.capability == 80 ? 56 : 100;
  if (unit == Unit::kDouble) return gpu.capability == 90 ? 128 : for_data_centres ? 64 : 2;
  // On Hopper, only wgmma reaches the data sheet's rate.
  const double halves = unit == Unit::kWgmma ? 2048 : gpu.capability == 90 ? 1400 : for_data_centres ? 1024 : 512;
  return unit == Unit::kWidening ? 0.6 * halves : 2 * halves / size_of(operand_type);
}

}  // namespace einfuse::cuda
