#include "cuda/plan/kernel/spec.hpp"

#include <algorithm>
#include <numeric>

#include "core/integers.hpp"

namespace einfuse::cuda {
namespace {

constexpr int kWidestSpan = 128;
constexpr int kNarrowestSpan = 16;
constexpr int kBarrierPairBytes = 16;

/// `widest` is the tiling at its capacity.
std::optional<OperandPlan> plan_operand(const Arrangement& arrangement, Side side, const Loader& loader,
                                        const Tiling& widest) {
  const Product& product = arrangement.product();
  const int element_bytes = size_of(product.operand_type);
  const Box& box = widest.box_on(side);
  const Box& along = loader.mn_major ? box : widest.depths;
  int span = std::gcd(along[0].size * element_bytes, kWidestSpan);
  // Each instruction must start at a panel.
  if (loader.mn_major) span = std::gcd(span, (side == kA ? kSlabRows : widest.width) * element_bytes);
  if (along[0].mode != loader.line_mode || span < kNarrowestSpan) return std::nullopt;

  OperandPlan operand{.planes = planes_of(product, side),
                      .type = multiplied_type(product, operand_of(product, side)),
                      .bits = 8 * element_bytes,
                      .loader = loader};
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
    stage.plane = lay_out_panels(widest.depths, box, element_bytes, span, stage.lines - length);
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
  if (b.loader.mn_major)
    return static_cast<int>(ceil_div(tiling.width, b.stage.plane.axes[0].extent)) * b.stage.lines * span;
  return b.stage.bytes - (b.stage.lines - static_cast<int>(round_up(tiling.width, 8 * b.sharers))) * span;
}

/// Room for the sums that the other blocks of a cluster send. See device/sm90/cluster_sum.hpp.
void add_inbox(const Tiling& tiling, int accumulators, Finish& finish) {
  const Staging& staging = finish.staging;
  const int columns = std::min(staging.chunk_columns, tiling.width);
  const int chunks =
      tiling.slabs / staging.chunk_slabs * (std::max(tiling.width, tiling.capacity) / staging.chunk_columns);
  const int slots = static_cast<int>(ceil_div(chunks * tiling.team_groups(), tiling.cluster.depth));
  finish.message_bytes = staging.chunk_slabs * kSlabRows * columns * accumulators * 4;
  finish.inbox_bytes = kBarrierPairBytes + slots * (tiling.cluster.depth - 1) * finish.message_bytes;
}

/// The shared memory of device/rows/exchange.hpp.
int exchange_bytes(const RowFusion& fusion, const Tiling& tiling) {
  constexpr int kQuads = 8;
  constexpr int kSetsPerInbox = 2 * 4;  // Two for each warp.
  const int parts = parts_of(fusion, tiling);
  if (parts == 1) return 0;
  int summary = 0;
  for (const int id : fusion.summary) summary += size_of(fusion.graph.nodes[id].type);
  const std::int64_t row = round_up(summary, size_of(fusion.graph.nodes[fusion.summary.front()].type));
  const auto message = static_cast<int>(round_up(2 * row * tiling.slabs, 16));
  return inboxes_of(tiling) * kSetsPerInbox * (parts * kQuads * message + 8);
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
  const int working = working_registers(problem, finish);
  const int inputs = finish.staging.input_registers();
  finish.loads_ahead =
      inputs > 0 && std::max(resources.loop_registers + inputs, working + 2 * inputs) <= resources.spare_registers;
  return std::max(resources.loop_registers, working + std::min(inputs, kMostInputRegisters)) <=
         resources.spare_registers;
}

bool fit_shared_memory(KernelSpec& spec, const Resources& resources, const Options& options) {
  const auto stages_with = [&](int buffers) {
    spec.finish.buffers = buffers;
    spec.main_loop.stages = 0;
    const int free_bytes = resources.shared_bytes - spec.shared_memory().end;
    return std::min(free_bytes / (spec.main_loop.stage_bytes + kBarrierPairBytes), resources.most_stages);
  };
  // Memory that no further stage could use goes to TMA stores.
  const int stages = stages_with(2);
  int buffers = resources.tma ? 4 : 2;
  while (stages_with(buffers) < stages) --buffers;
  const int most = stages_with(std::max(2, options.buffers.value_or(buffers)));
  spec.main_loop.stages = options.stages.value_or(most);
  return spec.main_loop.stages >= 2 && spec.main_loop.stages <= most;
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

bool promotes_sums(const Problem& problem) {
  const Product& product = *problem.product;
  const bool fp8 = size_of(product.operand_type) == 1 && product.sum_type == DType::kF32;
  return product.in_limbs || (fp8 && problem.precision != Precision::kFast);
}

double epilogue_instructions(const Problem& problem) {
  ModeSet reduced = 0;
  for (const Node& node : problem.graph.nodes) reduced |= node.reduced;
  double count = 0;
  for (const Node& node : problem.graph.nodes) {
    double cost = node.op >= Op::kGelu ? 10 : node.op == Op::kDivide ? 4 : 1;
    if (node.op == Op::kHardswish || node.op == Op::kExp) cost = 4;
    if (node.op == Op::kAccumulator || node.modes == 0 || (reduced & ~node.modes) != 0) cost = 0;
    if (is_reduction(node.op)) cost = node.op == Op::kReduceSquaredDeviation ? 2.5 : 1.5;
    count += cost * (size_of(node.type) == 8 ? 2 : 1);
  }
  return count;
}

std::vector<Tensor> planes_of(const Product& product, Side side) {
  std::vector<Tensor> planes(side == kA ? 1 : product.accumulators.size(), operand_of(product, side));
  for (std::size_t i = 0; i < planes.size(); ++i) {
    planes[i].offset += side == kA ? product.accumulators[i].a_offset : product.accumulators[i].b_offset;
  }
  return planes;
}

std::optional<KernelSpec> lay_out(const Arrangement& arrangement, const Loaders& loaders, const Tiling& tiling,
                                  const Resources& resources, const Context& context) {
  const Tiling widest = tiling.at_capacity();
  KernelSpec spec{
      .tiling = tiling, .main_loop = resources.main_loop, .schedule = schedule_of(arrangement, tiling, context.gpu)};
  for (const Side side : kSides) {
    std::optional<OperandPlan> operand = plan_operand(arrangement, side, loaders[side], widest);
    if (!operand) return std::nullopt;
    spec.operands[side] = std::move(*operand);
    spec.operands[side].sharers = tiling.sharers_of(side);
  }
  const auto rows = leading_part(tiling.rows, tiling.slabs * kSlabRows);
  const auto columns = leading_part(widest.columns, widest.width);
  if (!rows || !columns) return std::nullopt;
  StagingRequest request{.rows = *rows,
                         .columns = *columns,
                         .slabs = tiling.slabs,
                         .width = widest.width,
                         .tma = resources.tma && allows(context.options.drain, Drain::kTma),
                         .matrices = resources.stores_matrices};
  auto staging = plan_staging(arrangement, request);
  if (!staging) return std::nullopt;

  Finish& finish = spec.finish;
  finish = {.staging = std::move(*staging), .instructions = epilogue_instructions(arrangement.problem)};
  if (tiling.cluster.depth > 1) add_inbox(tiling, arrangement.accumulators(), finish);
  int& b_offset = spec.operands[kB].stage.offset;
  b_offset = static_cast<int>(round_up(spec.operands[kA].stage.bytes, kSwizzlePeriod));
  spec.main_loop.stage_bytes = static_cast<int>(round_up(b_offset + reach_of_b(spec), kSwizzlePeriod));
  if (arrangement.rows) finish.exchange_bytes = exchange_bytes(*arrangement.rows, tiling);
  if (finish.exchange_bytes > 0 && !context.options.stages) {
    // Smaller buffers may win back a stage that the mailboxes take from a long product.
    constexpr int kEnoughStages = 4;
    KernelSpec lean = spec;
    request.buffer_bytes /= 2;
    lean.finish.staging = plan_staging(arrangement, request).value();
    fit_shared_memory(spec, resources, context.options);
    fit_shared_memory(lean, resources, context.options);
    const int stages = spec.main_loop.stages;
    if (spec.schedule.steps > kEnoughStages && stages < kEnoughStages && lean.main_loop.stages > stages)
      spec = std::move(lean);
  }
  if (!fit_registers(spec.finish, arrangement.problem, resources) ||
      !fit_shared_memory(spec, resources, context.options)) {
    return std::nullopt;
  }
  return spec;
}

}  // namespace einfuse::cuda
