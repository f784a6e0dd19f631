#include "cuda/plan/kernel/spec.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/integers.hpp"
#include "cuda/plan/kernel/coding.hpp"

namespace einfuse::cuda {
namespace {

constexpr int kWidestSpan = 128;
constexpr int kNarrowestSpan = 16;
constexpr int kBarrierPairBytes = 16;
// For an element's random number, and for each rank of a selection. Integer units run at half the rate of the others,
// and a random number's wide products slower still.
constexpr double kDrawInstructions = 30;
constexpr double kRankInstructions = 9;

/// `widest` is the tiling at its capacity.
std::optional<OperandPlan> plan_operand(const Arrangement& arrangement, Side side, const Loader& loader,
                                        const Tiling& widest) {
  const Product& product = arrangement.product();
  const bool is_decoded = side == kA && decodes(product);
  OperandPlan operand{.planes = planes_of(product, side),
                      .type = is_decoded ? product.a.type : multiplied_type(product, operand_of(product, side)),
                      .loader = loader,
                      .looks_up = product.lookups[side].has_value()};
  if (is_decoded) operand.format = product.codings[kA] ? product.codings[kA]->format : find_format("", operand.type);
  const int element_bytes = size_of(operand.type);
  operand.bits = 8 * element_bytes / operand.packing();
  const Box& box = widest.box_on(side);
  const Box depths = operand.stored(widest.depths);
  const Box& along = loader.mn_major ? box : depths;
  int span = std::gcd(along[0].size * element_bytes, kWidestSpan);
  // Each instruction must start at a panel.
  if (loader.mn_major) span = std::gcd(span, (side == kA ? kSlabRows : widest.width) * element_bytes);
  if (along[0].mode != loader.line_mode || span < kNarrowestSpan || (is_decoded && loader.mn_major))
    return std::nullopt;

  const int length = widest.length_on(side);
  const int plane_bytes = operand.bytes_of(length * widest.depth);
  StageLayout& stage = operand.stage;
  stage.bytes = operand.plane_count() * plane_bytes;
  if (loader.mn_major) {
    stage.plane = lay_out_panels(box, widest.depths, element_bytes, span);
    stage.lines = widest.depth;
    stage.plane_pitch = plane_bytes;
  } else {
    stage.lines = operand.plane_count() * length;
    stage.plane = lay_out_panels(depths, box, element_bytes, span, stage.lines - length);
    stage.plane_pitch = length * span;
  }
  return operand;
}

/// The bytes of B's stage that a tile reaches: an elastic kernel's is laid out for more.
int reach_of_b(const KernelSpec& spec) {
  const Tiling& tiling = spec.tiling;
  const OperandPlan& b = spec.operands[kB];
  if (!tiling.elastic()) return b.stage.bytes;
  const int span = b.stage.plane.line_bytes();
  const int columns = b.plane_count() * tiling.width;
  if (!b.loader.mn_major) return b.stage.bytes - (b.stage.lines - columns) * span;
  return static_cast<int>(ceil_div(columns, b.stage.plane.axes[0].extent)) * b.stage.lines * span;
}

/// Room for the sums that the other blocks of a cluster send. See device/sm90/cluster_sum.hpp.
void add_inbox(const Tiling& tiling, int accumulators, Finish& finish) {
  finish.message_bytes = finish.inbox_bytes = 0;
  if (tiling.cluster.depth == 1) return;
  const Staging& staging = finish.staging;
  const int columns = std::min(staging.chunk_columns, tiling.width);
  const int chunks = tiling.slabs / staging.chunk_slabs * (tiling.capacity() / staging.chunk_columns);
  const int slots = static_cast<int>(ceil_div(chunks * tiling.team_groups(), tiling.cluster.depth));
  finish.message_bytes = staging.chunk_slabs * kSlabRows * columns * accumulators * 4;
  finish.inbox_bytes = kBarrierPairBytes + slots * (tiling.cluster.depth - 1) * finish.message_bytes;
}

/// The shared memory of device/rows/exchange.hpp.
int exchange_bytes(const RowFusion& fusion, const Tiling& tiling, int parts) {
  constexpr int kQuads = 8;
  constexpr int kSetsPerInbox = 2 * 4;  // Two for each warp.
  if (parts == 1) return 0;
  return inboxes_of(tiling) * kSetsPerInbox * (parts * kQuads * message_bytes_of(fusion, tiling) + 8);
}

/// Neighbours share a counter of `uniform`, and only those along a tile's columns are in one thread.
double instructions_of(const Arrangement& arrangement, const Tiling& tiling) {
  const std::vector<Node>& nodes = arrangement.problem.graph.nodes;
  const auto draws_alone = [&](const Node& node) {
    return node.op == Op::kUniform && !contains(nodes[node.arguments[2]].modes, tiling.columns[0].mode);
  };
  return epilogue_instructions(arrangement.problem) +
         kDrawInstructions * real(std::ranges::count_if(nodes, draws_alone));
}

/// The registers that the epilogue's arithmetic and stores keep in flight, as the assembler allocates them. More
/// arithmetic overlaps more elements, and stores by threads hold addresses too.
int working_registers(const Problem& problem, const Finish& finish) {
  constexpr double kFewInstructions = 3;
  constexpr double kOneActivationInstructions = 14;
  constexpr int kForCopying = 2;
  constexpr int kForFewInstructions = 8;
  constexpr int kForOneActivation = 18;
  constexpr int kForAnything = 28;
  constexpr int kForShiftingRows = 16;
  const bool only_reduces = problem.outputs.empty() && problem.inputs.empty();
  const bool drains_by_tma = finish.staging.drains_by_tma();
  if (only_reduces || (drains_by_tma && finish.instructions <= kFewInstructions)) {
    return finish.instructions == 0 ? kForCopying : kForFewInstructions;
  }
  if (drains_by_tma && problem.inputs.empty() && finish.instructions <= kOneActivationInstructions)
    return kForOneActivation;
  return kForAnything + (std::ranges::any_of(finish.staging.outputs, &OutputStaging::shifts) ? kForShiftingRows : 0);
}

/// Decides whether inputs are loaded a chunk ahead; false if the registers do not suffice either way.
bool fit_registers(Finish& finish, const Problem& problem, const Resources& resources) {
  // An epilogue with more inputs than this spills, but still runs.
  constexpr int kMostInputRegisters = 96;
  constexpr int kForKeysAndCounters = 20;
  const bool draws = std::ranges::count(problem.graph.nodes, Op::kUniform, &Node::op) > 0;
  const bool reduces = std::ranges::any_of(problem.graph.nodes, is_reduction, &Node::op);
  const int working = working_registers(problem, finish) + (draws ? kForKeysAndCounters * (reduces ? 2 : 1) : 0);
  const int inputs = finish.staging.input_registers();
  // So much arithmetic takes more registers if it can get them, and a load's wait is little beside it.
  constexpr double kLongInstructions = 32;
  constexpr int kForLongArithmetic = 24;
  const int ahead = inputs + (finish.instructions > kLongInstructions && !draws ? kForLongArithmetic : 0);
  finish.loads_ahead =
      inputs > 0 && std::max(resources.loop_registers + inputs, working + inputs + ahead) <= resources.spare_registers;
  return std::max(resources.loop_registers, working + std::min(inputs, kMostInputRegisters)) <=
         resources.spare_registers;
}

/// How many stages fit beside so many staging buffers.
int stages_beside(KernelSpec& spec, int buffers) {
  constexpr int kReservedBytes = 1024;  // The system takes them from each block.
  const int shared_bytes = spec.limits.shared_bytes;
  spec.finish.buffers = buffers;
  spec.main_loop.stages = 0;
  spec.main_loop.stage_bytes =
      static_cast<int>(round_up(spec.operands[kB].stage.offset + reach_of_b(spec), kSwizzlePeriod));
  const int free_bytes =
      (spec.tiling.leaves_room ? (shared_bytes - kReservedBytes) / 2 : shared_bytes) - spec.shared_memory().end;
  return std::min(free_bytes / (spec.main_loop.stage_bytes + kBarrierPairBytes), spec.limits.most_stages);
}

/// Where every tile takes the same few boxes of an operand, a ring of whole tiles finds each where it was left.
void keep_resident(const Arrangement& arrangement, KernelSpec& spec) {
  const Tiling& tiling = spec.tiling;
  const Schedule& schedule = spec.schedule;
  const auto stages = static_cast<int>(spec.main_loop.stages / schedule.steps * schedule.steps);
  if (schedule.visits() < 4 * schedule.clusters || tiling.splits > 1 || tiling.cluster.blocks() > 1) return;
  if (stages < 2 || 3 * stages < 2 * spec.main_loop.stages) return;
  for (const Side side : kSides) {
    OperandPlan& operand = spec.operands[side];
    const auto lacks = [&](int mode) { return operand.tensor().strides[mode] == 0; };
    operand.resident = count_boxes(tiling.box_on(side), arrangement.problem) == 1 &&
                       std::ranges::all_of(arrangement.modes.batch, lacks);
    if (operand.resident) spec.main_loop.stages = stages;
  }
}

/// Halves the staging buffers if that wins back a stage that the parts' exchange, or the scales of FP8 operands, take
/// from a long product.
void win_back_a_stage(KernelSpec& spec, const Arrangement& arrangement, StagingRequest request) {
  constexpr int kEnoughStages = 4;
  const Tiling& tiling = spec.tiling;
  int parts = 1;
  if (const std::optional<RowFusion>& fusion = arrangement.rows) {
    parts = tiling.elastic() && fusion->request.whole ? kLargestCluster : parts_of(*fusion, tiling);
    spec.finish.exchange_bytes = exchange_bytes(*fusion, tiling, parts);
  }
  if (parts == 1 && spec.main_loop.summation < Summation::kScaled) return;
  const int stages = stages_beside(spec, 2);
  if (stages >= kEnoughStages || count_boxes(tiling.depths, arrangement.problem) <= kEnoughStages) return;
  request.buffer_bytes /= 2;
  Staging full = std::exchange(spec.finish.staging, plan_staging(arrangement, request).value());
  if (stages_beside(spec, 2) == stages) spec.finish.staging = std::move(full);
}

/// Several results share a buffer, so their chunks are small, and each chunk costs a barrier and its stores. Takes
/// larger buffers if those leave enough stages, and registers to load the inputs ahead.
void enlarge_chunks(KernelSpec& spec, const Arrangement& arrangement, StagingRequest request,
                    const Resources& resources) {
  constexpr int kEnoughStages = 4;
  const Problem& problem = arrangement.problem;
  if (problem.outputs.size() < 2 || arrangement.rows || !spec.finish.staging.drains_by_tma()) return;
  request.buffer_bytes = request.buffer_bytes * (problem.outputs.size() == 3 ? 3 : 4) / 2;
  KernelSpec larger = spec;
  larger.finish.staging = plan_staging(arrangement, request).value();
  // A chunk's inputs leave their registers as the next ones arrive.
  const int inputs = larger.finish.staging.input_registers();
  const int registers = std::max(resources.loop_registers, working_registers(problem, larger.finish) + inputs / 4);
  const bool keeps_inputs = inputs == spec.finish.staging.input_registers() ||
                            (spec.finish.loads_ahead && registers + inputs <= resources.spare_registers);
  if (keeps_inputs && spec.tiling.sharing != DepthSharing::kCluster && stages_beside(larger, 2) >= kEnoughStages)
    spec.finish.staging = std::move(larger.finish.staging);
}

}  // namespace

SharedMemory KernelSpec::shared_memory() const {
  SharedMemory offsets{.staging = main_loop.stages * main_loop.stage_bytes};
  offsets.inbox = offsets.staging + tiling.warpgroups() * finish.buffers * finish.staging.buffer_bytes;
  offsets.exchange = offsets.inbox + finish.inbox_bytes;
  offsets.barriers = offsets.exchange + finish.exchange_bytes;
  // Each stage has a pair of barriers, and so have the teams' turns.
  offsets.end = offsets.barriers + kBarrierPairBytes * (main_loop.stages + 1);
  return offsets;
}

int message_bytes_of(const RowFusion& fusion, const Tiling& tiling) {
  int summary = 0;
  for (const int id : fusion.summary) summary += size_of(fusion.graph.nodes[id].type);
  if (summary == 0) return 0;
  const std::int64_t row = round_up(summary, size_of(fusion.graph.nodes[fusion.summary.front()].type));
  return static_cast<int>(round_up(2 * row * tiling.slabs, 16));
}

bool promotes_sums(const Problem& problem) {
  const Product& product = *problem.product;
  const bool fp8 = size_of(product.operand_type) == 1 && product.sum_type == DType::kF32;
  return product.in_limbs || (fp8 && (problem.precision != Precision::kFast || product.is_coded()));
}

double epilogue_instructions(const Problem& problem) {
  ModeSet reduced = 0;
  for (const Node& node : problem.graph.nodes) reduced |= node.reduced;
  double count = 0;
  for (const Node& node : problem.graph.nodes) {
    double cost = node.op >= Op::kGelu ? 10 : node.op == Op::kDivide ? 4 : 1;
    if (node.op == Op::kHardswish || node.op == Op::kExp) cost = 4;
    if (node.op == Op::kUniform) cost = kDrawInstructions;
    if (node.op == Op::kAccumulator || node.modes == 0 || (reduced & ~node.modes) != 0) cost = 0;
    if (is_reduction(node.op)) cost = node.op == Op::kReduceSquaredDeviation ? 2.5 : 1.5;
    if (node.op == Op::kReduceTop) cost = kRankInstructions * node.slot;
    count += cost * (size_of(node.type) == 8 ? 2 : 1);
  }
  return count;
}

std::vector<Tensor> planes_of(const Product& product, Side side) {
  std::vector<Tensor> planes(side == plane_side_of(product) ? plane_count_of(product) : 1, operand_of(product, side));
  for (std::size_t i = 0; i < planes.size(); ++i) {
    planes[i] = (side == kA ? product.accumulators[i].a : product.accumulators[i].b).of(std::move(planes[i]));
  }
  return planes;
}

std::optional<KernelSpec> lay_out(const Arrangement& arrangement, const Loaders& loaders, const Tiling& tiling,
                                  const Resources& resources, const Context& context) {
  KernelSpec spec{.tiling = tiling.at_capacity(),
                  .main_loop = resources.main_loop,
                  .limits = {resources.shared_bytes, resources.most_stages, resources.tma ? 4 : 2}};
  spec.tiling.leaves_room = false;
  const Tiling& widest = spec.tiling;
  for (const Side side : kSides) {
    std::optional<OperandPlan> operand = plan_operand(arrangement, side, loaders[side], widest);
    if (!operand) return std::nullopt;
    spec.operands[side] = std::move(*operand);
    spec.operands[side].sharers = tiling.sharers_of(side);
  }
  // The scales lie between the operands, since an elastic kernel cuts B short.
  int end = spec.operands[kA].stage.bytes;
  for (const Side side : kSides) {
    std::optional<ScalePlan>& scales = spec.operands[side].scales;
    scales = plan_scales(arrangement, side, widest, resources.scale_registers);
    if (scales) scales->offset = std::exchange(end, end + scales->bytes);
  }
  if (resources.scale_threads > 0) load_several_steps(arrangement, spec, resources.scale_threads);
  spec.operands[kB].stage.offset = static_cast<int>(round_up(end, kSwizzlePeriod));
  auto rows = leading_part(tiling.rows, tiling.slabs * kSlabRows);
  auto columns = leading_part(widest.columns, widest.width);
  if (!rows || !columns) return std::nullopt;
  const StagingRequest request{.rows = std::move(*rows),
                               .columns = std::move(*columns),
                               .slabs = tiling.slabs,
                               .width = widest.width,
                               .tma = resources.tma && allows(context.options.drain, Drain::kTma),
                               .matrices = resources.stores_matrices};
  auto staging = plan_staging(arrangement, request);
  if (!staging) return std::nullopt;
  spec.finish = {.staging = std::move(*staging), .instructions = instructions_of(arrangement, tiling)};
  if (!context.options.stages) win_back_a_stage(spec, arrangement, request);
  if (!fit_registers(spec.finish, arrangement.problem, resources)) return std::nullopt;
  if (!context.options.stages) enlarge_chunks(spec, arrangement, request, resources);
  return spec;
}

bool fit(KernelSpec& spec, const Arrangement& arrangement, const Tiling& tiling, const Schedule& schedule,
         const Context& context) {
  if (tiling.leaves_room && !spec.main_loop.compact) return false;
  spec.tiling = tiling;
  spec.schedule = schedule;
  spec.schedule.band = band_of(arrangement, tiling, schedule, context);
  for (const Side side : kSides) spec.operands[side].sharers = tiling.sharers_of(side);
  add_inbox(tiling, arrangement.accumulators(), spec.finish);
  if (arrangement.rows) {
    spec.finish.exchange_bytes = exchange_bytes(*arrangement.rows, tiling, parts_of(*arrangement.rows, tiling));
  }

  // Memory that no further stage could use goes to TMA stores.
  int most = stages_beside(spec, 2);
  int buffers = spec.limits.most_buffers;
  while (stages_beside(spec, buffers) < most) --buffers;
  if (context.options.buffers) most = stages_beside(spec, std::max(2, *context.options.buffers));
  spec.main_loop.stages = context.options.stages.value_or(most);
  if (spec.main_loop.stages < 2 || spec.main_loop.stages > most) return false;
  if (spec.main_loop.producer_threads > 0 && !tiling.elastic() && !arrangement.problem.is_routed())
    keep_resident(arrangement, spec);
  return true;
}

}  // namespace einfuse::cuda
