#include "cuda/plan/sm90/elastic_cost.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/integers.hpp"
#include "cuda/plan/sm90/hopper.hpp"

namespace einfuse::cuda::sm90 {
namespace {

constexpr int kLineBytes = 128;
// So many consecutive blocks run near enough to each other that some of their reads merge.
constexpr double kNearBlocks = 8;

// The constants are fitted together to timings of an H100. These add to every call:
constexpr double kStartClocks = 1700;
constexpr double kCrowdedStartClocks = 708;
constexpr double kClusterStartClocks = 124;
constexpr double kLateStartClocks = 2500;  // Without a dependent launch.
constexpr double kFirstMissClocks = 744;   // For operands of far more than kUncachedBytes.
constexpr double kUncachedBytes = 2.5e+06;
constexpr double kSplitClocks = 19;      // For each part of K that a second kernel adds.
constexpr double kSumRoundClocks = 553;  // For each further round of its loads, unless more threads share them:
constexpr double kSharedSumBytesPerClock = 106;
constexpr double kStragglerShare = 0.129;  // Blocks that share K wait for the slowest of them.
constexpr double kDepthSumClocks = 150;
constexpr double kDepthSumBytesPerClock = 28.9;

// The tensor cores:
constexpr double kInstructionClocks = 3.83;  // What a wgmma takes beyond its arithmetic.
constexpr double kOperandClocks = 11.8;      // What it takes to read A from shared memory.
constexpr double kThrottling = 0.331;  // The power limit's toll on a product of far more than kThrottledOperations.
constexpr double kPingPongThrottling = 0.285;
constexpr double kThrottledOperations = 1.96e+10;
// The same for operands that each wave reads from memory again, by the tile's side.
constexpr double kRereadClocks = 0.183;
constexpr double kIdleGain = 0.0213;
constexpr double kClocksPerL2Kilobyte = 0.111;

// The loads of a step:
constexpr double kStepClocks = 145;
constexpr double kCopyClocks = 5.3;
constexpr double kMulticastClocks = 21.2;
constexpr double kRequestClocks = 0.397;
constexpr double kReceivedLineClocks = 0.811;
constexpr double kCutLineClocks = 0.137;  // For a line that the end of K cuts short.
constexpr double kStraddleRequests = 1.62;
constexpr double kSplitSectorRequests = 0.989;
constexpr double kPortBytesPerClock = 104;
constexpr double kL2BytesPerClock = 70.3;  // With every multiprocessor loader.
constexpr double kStraddleL2Weight = 0.354;
constexpr double kTransposedL2Weight = 0.0393;
constexpr double kMergedShare = 0.118;     // Of a near block's requests.
constexpr double kQuadMergedShare = 0.49;  // The same in clusters of more than two.
constexpr double kMergedMisses = 0.608;    // The same for its misses, without clusters.
constexpr double kMostLateReaders = 6.45;  // Readers that ask for a line while it is still on its way from memory.
constexpr double kLateReaderL2Weight = 0.913;
constexpr double kLateReaderMemoryWeight = 0.116;
constexpr double kLateOperandBytes = 27500;  // An operand of far less has arrived before they ask.
constexpr double kHotRequestClocks = 0.912;  // Readers of the same few lines queue at the slices of L2 that hold them.
constexpr double kSlices = 87;
constexpr double kSliceBytes = 160;
constexpr double kLatencyClocks = 742;
constexpr double kBusyLatencyClocks = 554;
constexpr double kMissClocks = 501;
constexpr double kAwayLoad = 0.289;  // In steps, the time for which a stage is filled, and that for which it is read.
constexpr double kAwayTensor = 1.22;
constexpr double kThinWaveGain = 0.102;  // What a last wave saves, of the share of it that is empty.

// What nothing hides of a block's first step:
constexpr double kFirstLoadShare = 0.0303;
constexpr double kFirstHotShare = 1.04;
constexpr double kFirstCutShare = 0.184;
constexpr double kFirstStepShare = 0.334;

// The epilogue:
constexpr double kExposedEpilogueWeight = 1.1;  // Where all blocks store at once.
constexpr double kTileClocks = 416;
constexpr double kElementClocks = 3.77;
constexpr double kLoneIssueClocks = 2.38;
constexpr double kSharedIssueClocks = 3.07;
constexpr double kLoopedElementClocks = 12;
constexpr double kChunkClocks = 588;
constexpr double kThreadChunkClocks = 377;
constexpr double kInputRegisterClocks = 29.2;
constexpr double kTmaStoreClocks = 34.2;
constexpr double kDrainClocks = 64.8;
constexpr double kHiddenEpilogueShare = 0.0778;
constexpr double kStoreBytesPerClock = 33.1;
constexpr double kStoreRequestClocks = 0.541;
constexpr double kShortLineWeight = 0.358;  // Of the bytes that a stored line lacks.
constexpr double kStraddleStoreWeight = 0.265;
constexpr double kSplitSectorStoreWeight = 0.11;

// What the last tile's epilogue adds:
constexpr double kLastLoneShare = 0.372;
constexpr double kLastSharedShare = 0.721;
constexpr double kLastStoreBytesPerClock = 490;

// Memory:
constexpr double kMemoryEfficiency = 0.945;
constexpr double kIdleMemoryWeight = 0.0479;
constexpr double kCachedOperandBytes = 14000;
constexpr double kWriteWeight = 0.715;
constexpr double kSplitSectorWriteWeight = 0.408;

/// A little more than the largest: limits that lie close together all count.
double slowest(std::initializer_list<double> clocks) {
  double sum = 0;
  for (const double limit : clocks) sum += limit * limit * limit * limit * limit * limit;
  return std::cbrt(std::sqrt(sum));
}

double ratio(std::int64_t numerator, std::int64_t denominator) {
  return static_cast<double>(numerator) / static_cast<double>(denominator);
}

/// Rises from 0 to 1 as the amount passes `half`.
double past(double amount, double half) { return amount / (amount + half); }

std::int64_t line_alignment(const Tensor& tensor, int line_mode) {
  std::int64_t alignment = kLineBytes;
  for (int mode = 0; mode < std::ssize(tensor.strides); ++mode) {
    if (mode != line_mode) alignment = std::gcd(alignment, tensor.strides[mode] * size_of(tensor.type));
  }
  return alignment;
}

}  // namespace

/// The blocks that run at once.
struct ElasticCost::Wave {
  Schedule schedule;
  double count = 0;  ///< Of such waves.
  double blocks = 0;
  double busy_share = 0;
  double near_rows = 0;  ///< The patch that near clusters cover.
  double near_columns = 0;
};

/// One block's, in one step.
struct ElasticCost::Loads {
  double issue_clocks = kStepClocks;
  double engine_clocks = 0;
  double hot_clocks = 0;
  double bytes = 0;
  double l2_bytes = 0;
  double last_step_clocks = 0;  ///< What that one takes more.
  double memory_bytes = 0;      ///< Of the whole call.
};

ElasticCost::ElasticCost(const Arrangement& arrangement, const Loaders& loaders, const Gpu& gpu)
    : arrangement_(arrangement),
      gpu_(gpu),
      element_bytes_(size_of(arrangement.product().operand_type)),
      waits_(summation_of(arrangement, loaders) != Summation::kDirect),
      is_light_(has_light_epilogue(arrangement)),
      instructions_(epilogue_instructions(arrangement.problem)),
      depth_(arrangement.problem.extents[arrangement.modes.k[0]]) {
  const Problem& problem = arrangement.problem;
  const int row_mode = arrangement.modes.m[0];
  const int column_mode = arrangement.modes.n[0];
  const auto describe = [&](const Tensor& operand, const Loader& loader, int mode) {
    return Operand{.mn_major = loader.mn_major,
                   .extent = problem.extents[mode],
                   .alignment = line_alignment(operand, loader.line_mode),
                   .bytes = bytes_of(problem, operand)};
  };
  a_ = describe(arrangement.product().a, loaders[kA], row_mode);
  b_ = describe(arrangement.product().b, loaders[kB], column_mode);
  operations_ = a_.bytes * static_cast<double>(b_.extent);

  constexpr int kTypicalWidth = 128;
  const StagingRequest request{
      .rows = {{row_mode, kSlabRows}}, .columns = {{column_mode, kTypicalWidth}}, .width = kTypicalWidth};
  staging_ = plan_staging(arrangement, request).value_or(Staging{});
  epilogue_ = epilogue_work(problem, staging_, row_mode, column_mode, true);
  const Tensor& output = arrangement.first_output();
  output_alignment_ = line_alignment(output, output.strides[row_mode] == 1 ? row_mode : column_mode);
  for (const Tensor& input : problem.inputs) input_bytes_ += bytes_of(problem, input);
  for (const Tensor& each : problem.outputs) output_bytes_ += bytes_of(problem, each);
}

void ElasticCost::add_loads(const Tiling& tiling, const Wave& wave, bool is_a, Loads& loads) const {
  const Operand& operand = is_a ? a_ : b_;
  const int side = is_a ? tiling.tile_rows() : tiling.width;
  const int sharers = is_a ? tiling.cluster.columns : tiling.cluster.rows;
  std::int64_t length = std::min<std::int64_t>(side, operand.extent);
  std::int64_t alignment = operand.alignment;
  std::int64_t copies = 1;
  if (operand.mn_major) {
    copies = ceil_div(length * element_bytes_, kLineBytes);
    if (operand.extent > side) {
      length = copies * kLineBytes / element_bytes_;
      alignment = std::gcd(alignment, side * element_bytes_);
    }
  }
  const auto lines = static_cast<double>(operand.mn_major ? copies * tiling.depth : length);
  const double line_bytes =
      element_bytes_ *
      (operand.mn_major ? ratio(length, copies) : ratio(std::min<std::int64_t>(tiling.depth, depth_), 1));
  const auto bytes = static_cast<double>(length * tiling.depth * element_bytes_);
  const double straddles = std::max(0.0, line_bytes - static_cast<double>(alignment)) / kLineBytes;
  const double requests =
      lines * (1 + kStraddleRequests * straddles + (alignment < kSectorBytes ? kSplitSectorRequests : 0));
  loads.issue_clocks += kCopyClocks * static_cast<double>(copies);
  loads.engine_clocks += requests * kRequestClocks / sharers + lines * kReceivedLineClocks;
  loads.bytes += bytes;
  if (const std::int64_t missing = round_up(depth_, tiling.depth) - depth_; missing > 0) {
    loads.last_step_clocks +=
        kCutLineClocks * (operand.mn_major ? static_cast<double>(copies * missing) : lines) / sharers;
  }

  // The clusters that read the same box at the same time.
  const double tiles = wave.blocks / (tiling.cluster.depth * tiling.splits);
  const double patch = std::max(tiles / static_cast<double>(ceil_div(operand.extent, side)), std::sqrt(tiles));
  const double readers =
      std::clamp(patch / sharers, 1.0, static_cast<double>(is_a ? wave.schedule.columns : wave.schedule.rows));
  const double others_near = (is_a ? wave.near_columns : wave.near_rows) - 1;
  const double missing_readers = readers / (tiling.cluster.blocks() == 1 ? 1 + kMergedMisses * others_near : 1);
  const double late = std::clamp(missing_readers - 1, 0.0, kMostLateReaders) * past(operand.bytes, kLateOperandBytes);
  loads.l2_bytes +=
      bytes * (1 + kStraddleL2Weight * straddles + (operand.mn_major ? kTransposedL2Weight : 0)) *
      (1 + kLateReaderL2Weight * late / readers) /
      (sharers > 1 ? sharers : 1 + (tiling.cluster.blocks() > 2 ? kQuadMergedShare : kMergedShare) * others_near);
  const double slices = std::min(kSlices * sharers * readers / wave.blocks, lines * line_bytes / kSliceBytes);
  loads.hot_clocks += requests * readers * kHotRequestClocks / slices;
  loads.memory_bytes += operand.bytes * (1 + kLateReaderMemoryWeight * late) * past(operand.bytes, kCachedOperandBytes);
}

/// Those of one warpgroup.
double ElasticCost::chunks_of(const Tiling& tiling) const {
  return static_cast<double>(tiling.slabs *
                             ceil_div(std::min<std::int64_t>(tiling.width, b_.extent), staging_.chunk_columns));
}

double ElasticCost::inbox_bytes_of(const Tiling& tiling) const {
  const double slots = std::ceil(chunks_of(tiling) * tiling.group_rows / tiling.cluster.depth);
  return slots * (tiling.cluster.depth - 1) * kSlabRows * std::min(tiling.width, staging_.chunk_columns) * 4;
}

double ElasticCost::stages_of(const Tiling& tiling) const {
  const std::int64_t columns =
      round_up(tiling.width, b_.mn_major ? kLineBytes / element_bytes_ : 8 * tiling.cluster.rows);
  const auto stage_bytes = static_cast<double>((tiling.tile_rows() + columns) * tiling.depth * element_bytes_);
  const double room =
      shared_bytes_of(tiling, gpu_) - 2 * tiling.warpgroups() * staging_.buffer_bytes - inbox_bytes_of(tiling);
  return std::min<double>(std::floor(room / (stage_bytes + 16)), kMostStages);
}

/// What a tile's results and inputs weigh.
double ElasticCost::store_bytes_of(const Tiling& tiling) const {
  const std::int64_t rows = std::min<std::int64_t>(tiling.tile_rows(), a_.extent);
  const std::int64_t columns = std::min<std::int64_t>(tiling.width, b_.extent);
  double bytes = static_cast<double>(rows * columns) * epilogue_.input_bytes;
  for (const Tensor& output : arrangement_.problem.outputs) {
    const auto runs_along = [&](const Box& side) { return std::abs(output.strides[side[0].mode]) == 1; };
    const bool along_rows = runs_along(tiling.rows);
    if (!along_rows && !runs_along(tiling.columns)) {
      // Such as a result whose fastest mode is a batch: each element is a line of its own.
      bytes += static_cast<double>(rows * columns * kLineBytes);
      continue;
    }
    const std::int64_t line = (along_rows ? rows : columns) * size_of(output.type);
    const std::int64_t alignment =
        along_rows || columns == b_.extent ? output_alignment_ : std::gcd(output_alignment_, line);
    bytes += (static_cast<double>(line) + kShortLineWeight * static_cast<double>(round_up(line, kLineBytes) - line)) *
             static_cast<double>(along_rows ? columns : rows) *
             (1 + kStraddleStoreWeight * (1 - ratio(alignment, kLineBytes)) +
              (alignment < kSectorBytes ? kSplitSectorStoreWeight : 0));
  }
  return bytes;
}

double ElasticCost::epilogue_clocks_of(const Tiling& tiling, double store_bytes) const {
  const double elements = tiling.slabs * ratio(std::min<std::int64_t>(tiling.width, b_.extent), 2);
  double issue =
      kElementClocks + (epilogue_.instructions - 1) * (tiling.teams > 1 ? kLoneIssueClocks : kSharedIssueClocks);
  if (is_too_long_unrolled(tiling, instructions_)) issue += kLoopedElementClocks;
  const double chunk = (drains_by_threads(tiling, is_light_) ? kThreadChunkClocks : kChunkClocks) +
                       epilogue_.input_clocks + kInputRegisterClocks * staging_.input_registers();
  return slowest({elements * issue + chunks_of(tiling) * chunk, store_bytes / kStoreBytesPerClock});
}

/// What a call takes to start, and to add up the parts of K.
double ElasticCost::fixed_clocks_of(const Tiling& tiling, const Schedule& schedule) const {
  double clocks = kStartClocks + kFirstMissClocks * past(a_.bytes + b_.bytes, kUncachedBytes);
  if (is_crowded(tiling, schedule, gpu_) && !tiling.leaves_room) clocks += kCrowdedStartClocks;
  if (!drains_by_threads(tiling, is_light_)) clocks += kTmaStoreClocks;
  if (tiling.cluster.blocks() > 1) clocks += kClusterStartClocks;
  if (needs_blocks_in_order(arrangement_, tiling, schedule, gpu_)) clocks += kLateStartClocks;
  if (tiling.cluster.depth > 1) clocks += kDepthSumClocks + inbox_bytes_of(tiling) / kDepthSumBytesPerClock;
  constexpr int kRoundParts = 8;
  const int further_rounds = (tiling.splits - 1) / kRoundParts;
  return clocks + kSplitClocks * (tiling.splits - 1) +
         std::min(kSumRoundClocks * further_rounds, output_bytes_ / kSharedSumBytesPerClock);
}

double ElasticCost::seconds(const Tiling& tiling, double to_beat) const {
  Wave wave{.schedule = schedule_of(arrangement_, tiling, gpu_)};
  const Schedule& schedule = wave.schedule;
  wave.count = static_cast<double>(ceil_div(schedule.visits(), schedule.clusters));
  wave.blocks = static_cast<double>(schedule.clusters * tiling.cluster.blocks());
  wave.busy_share = ratio(schedule.visits() * tiling.cluster.blocks(), gpu_.multiprocessors) / wave.count;
  const double empty_share = wave.count - ratio(schedule.visits(), schedule.clusters);  // Of the last wave.
  const auto steps = static_cast<double>(schedule.steps_per_split);
  const bool ping_pong = tiling.teams > 1;

  const int instructions = tiling.tile_rows() / kSlabRows * tiling.depth * element_bytes_ / 32;
  double tensor = instructions * std::max(tiling.width / 2.0 + kInstructionClocks, kOperandClocks + tiling.width / 4.0);
  if (waits_) tensor *= waiting_factor(tiling);
  const double throttling = ping_pong ? kPingPongThrottling : kThrottling;
  tensor *=
      1 + throttling * past(operations_, kThrottledOperations) * wave.busy_share - kIdleGain * (1 - wave.busy_share);
  const double least = clock_seconds(kStartClocks + (wave.count - kThinWaveGain * empty_share) * steps * tensor, gpu_);
  if (least >= to_beat) return least;
  const double stages = stages_of(tiling);
  if (stages < 2) return std::numeric_limits<double>::infinity();

  const double near = std::max(1.0, kNearBlocks / tiling.cluster.blocks());
  const double down = std::min(static_cast<double>(band_of(arrangement_, tiling, schedule, gpu_)), near);
  wave.near_columns = std::min(static_cast<double>(schedule.columns), near / down);
  wave.near_rows = std::min(static_cast<double>(schedule.rows), near / wave.near_columns);
  Loads loads;
  add_loads(tiling, wave, true, loads);
  add_loads(tiling, wave, false, loads);
  if (tiling.cluster.rows * tiling.cluster.columns > 1) loads.issue_clocks += kMulticastClocks;
  const double l2_bytes = loads.l2_bytes * wave.busy_share;
  tensor += kClocksPerL2Kilobyte * l2_bytes / 1024;
  if (wave.count > 1 && !stays_in_l2(arrangement_, tiling, schedule, kA, gpu_) &&
      !stays_in_l2(arrangement_, tiling, schedule, kB, gpu_)) {
    tensor += kRereadClocks * std::sqrt(tiling.tile_rows() * tiling.width) * past(operations_, kThrottledOperations);
  }
  const double load =
      slowest({loads.engine_clocks, loads.bytes / kPortBytesPerClock, l2_bytes / kL2BytesPerClock, loads.hot_clocks});
  const double missed_share =
      std::min(1.0, (a_.bytes + b_.bytes) / (wave.count * steps * gpu_.multiprocessors * l2_bytes));
  // A stage is away from the ring while it is fetched, filled and multiplied.
  const double away = kLatencyClocks + kBusyLatencyClocks * wave.busy_share + kMissClocks * missed_share +
                      kAwayLoad * load + kAwayTensor * tensor;
  const double product =
      steps * slowest({tensor, load, loads.issue_clocks, away / stages}) + loads.last_step_clocks + kTileClocks;

  const double store_bytes = store_bytes_of(tiling);
  const double epilogue = epilogue_clocks_of(tiling, store_bytes);
  const double consumers = ping_pong ? std::max(product, (product + epilogue) / 2) + kHiddenEpilogueShare * epilogue
                                     : product + kExposedEpilogueWeight * epilogue + kDrainClocks;
  const double engine = steps * load + loads.last_step_clocks + store_bytes / kLineBytes * kStoreRequestClocks;
  const double first = kFirstLoadShare * load + kFirstHotShare * loads.hot_clocks +
                       kFirstCutShare * loads.last_step_clocks + kFirstStepShare * tensor;
  const double running =
      first + product +
      (wave.count - 1 - kThinWaveGain * empty_share) * slowest({consumers, engine, store_bytes / kStoreBytesPerClock});

  const double last =
      (ping_pong ? kLastLoneShare : kLastSharedShare) * epilogue + store_bytes / kLastStoreBytesPerClock;
  const double alone = fixed_clocks_of(tiling, schedule) +
                       last / std::min<double>(tiling.cluster.depth, chunks_of(tiling)) +
                       (tiling.cluster.depth > 1 ? kStragglerShare * product : 0);
  const double write_weight = kWriteWeight + (output_alignment_ < kSectorBytes ? kSplitSectorWriteWeight : 0);
  const double memory_bytes = (loads.memory_bytes + input_bytes_ + write_weight * output_bytes_ * tiling.splits) *
                              (1 + kIdleMemoryWeight * (1 - wave.busy_share));
  return clock_seconds(alone, gpu_) +
         overlapped(clock_seconds(running, gpu_), memory_seconds(memory_bytes / kMemoryEfficiency, gpu_));
}

}  // namespace einfuse::cuda::sm90
