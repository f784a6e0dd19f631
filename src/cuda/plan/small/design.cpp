#include "cuda/plan/small/design.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "core/integers.hpp"
#include "cuda/codegen/epilogue_printer.hpp"
#include "epilogue/expression.hpp"
#include "problem/rewrite.hpp"

namespace einfuse::cuda::small {
namespace {

constexpr int kBankBytes = 4;
constexpr int kBanks = 32;
constexpr int kNarrowestCopy = 4;

int lowest_bit(std::int64_t bits) { return static_cast<int>(bits & -bits); }

bool has(const std::vector<int>& modes, int mode) { return std::ranges::count(modes, mode) != 0; }

/// The mode with stride 1 in shared memory, or -1.
int line_of(const Task& task, const Design& design, Role role) {
  const auto line = std::ranges::find_if(task.orders[role], [&](int mode) { return design.sizes[mode] > 1; });
  return line == task.orders[role].end() ? -1 : *line;
}

/// `pads` are added before each mode. Threads beyond an operand's tile read what lies there, but each sum has a place.
void set_strides(const Task& task, Design& design, Role role, const std::vector<int>& pads) {
  Staged& staged = design.staged[role];
  staged.strides.assign(design.sizes.size(), 0);
  int stride = 1;
  staged.elements = 1;
  for (const int mode : task.orders[role]) {
    if (design.sizes[mode] == 1) continue;
    const int reach = std::max(design.sizes[mode], design.shares[mode].reach());
    staged.strides[mode] = stride + pads[mode];
    stride = staged.strides[mode] * (role == kSums ? reach : design.sizes[mode]);
    staged.elements += staged.strides[mode] * (reach - 1);
  }
}

/// The most neighbours along the array's line that are aligned in shared memory wherever they start.
int aligned_in_shared(const Task& task, const Design& design, Role role, const std::vector<int>& along) {
  std::int64_t bits = kVectorBytes / task.element_bytes(role);
  for (const int mode : task.orders[role]) bits |= has(along, mode) ? 0 : design.staged[role].strides[mode];
  return lowest_bit(bits);
}

/// The operand that a thread reads more of takes vectors along a summed mode, as far as registers hold the slice.
void choose_depth(const Task& task, Design& design) {
  constexpr int kSliceBytes = 192;
  const int batches = design.own_in(task.modes.batch);
  const std::array bytes{batches * design.own_in(task.modes.m) * task.element_bytes(kLeft),
                         batches * design.own_in(task.modes.n) * task.element_bytes(kRight)};
  for (const int mode : task.modes.k) design.shares[mode] = {};
  for (const Role role : bytes[kLeft] >= bytes[kRight] ? kOperands : std::array{kRight, kLeft}) {
    const int line = line_of(task, design, role);
    if (!has(task.modes.k, line)) continue;
    int depth = lowest_bit(aligned_in_shared(task, design, role, {line}) | design.sizes[line]);
    while (depth > 1 && depth * (bytes[kLeft] + bytes[kRight]) > kSliceBytes) depth /= 2;
    design.shares[line].neighbours = depth;
    if (depth > 1) return;
  }
}

int result_vector(const Task& task, const Design& design) {
  constexpr int kLongestVector = 8;
  const std::vector<Run> runs = runs_of(task, design, kSums);
  int vector = kLongestVector;
  for (const Tensor& output : task.finish.outputs)
    vector = width_along(task, runs, output, std::min(vector, kVectorBytes / size_of(output.type)));
  while (vector > affordable_copies(task.finish.graph)) vector /= 2;
  return vector;
}

/// Shared memory serves 128 bytes a clock, one word from each bank. A wide access is made by parts of the warp in turn,
/// and twice as many lanes fit a part if pairs of them read the same address.
int passes_of(const Task& task, const Design& design, Role role) {
  const Staged& staged = design.staged[role];
  const int element_bytes = task.element_bytes(role);
  const int bytes = std::max(kBankBytes, staged.width * element_bytes);
  std::array<int, kWarpThreads> units{};
  for (int lane = 0; lane < kWarpThreads; ++lane) {
    int number = lane % design.workers();
    for (const auto& [mode, size, unit] : design.lanes) {
      if (number == 0) break;
      units[lane] += number % size * unit * staged.strides[mode];
      number /= size;
    }
    units[lane] = units[lane] * element_bytes / bytes;
  }
  const auto pairs_agree = [&](int distance) {
    return std::ranges::all_of(std::views::iota(0, kWarpThreads),
                               [&](int lane) { return units[lane] == units[lane ^ distance]; });
  };
  const int places = kBanks * kBankBytes / bytes;
  const int part = std::min(kWarpThreads, places * (pairs_agree(1) || pairs_agree(2) ? 2 : 1));
  int passes = 0;
  for (auto* first = units.begin(); first != units.end(); first += part) {
    std::array<int, kBanks> counts{};
    for (auto* unit = first; unit != first + part; ++unit)
      counts[*unit % places] += std::find(first, unit, *unit) == unit ? 1 : 0;
    passes += std::ranges::max(counts);
  }
  return passes;
}

/// Pads before each mode that a warp's lanes differ in, by whole vectors.
void pad(const Task& task, Design& design, Role role) {
  constexpr int kMostPads = 8;
  Staged& staged = design.staged[role];
  std::vector<int> pads(design.sizes.size());
  set_strides(task, design, role, pads);
  int fewest = passes_of(task, design, role);
  const int ideal = std::max(1, staged.width * task.element_bytes(role) / (2 * kBankBytes));
  const int unit = std::max(staged.vector, staged.width);
  ModeSet in_warp = 0;
  for (int lanes = 1; const Digit& digit : design.lanes)
    in_warp |= std::exchange(lanes, lanes * digit.size) < kWarpThreads ? mode_bit(digit.mode) : 0;
  for (const int mode : task.orders[role]) {
    const int stride = staged.strides[mode];
    if (fewest <= ideal || !contains(in_warp, mode) || stride % unit != 0) continue;
    int best = 0;
    for (pads[mode] = unit; pads[mode] <= std::min(stride / 2, kMostPads * unit); pads[mode] += unit) {
      set_strides(task, design, role, pads);
      const int passes = passes_of(task, design, role);
      if (passes < fewest) best = pads[mode];
      fewest = std::min(fewest, passes);
    }
    pads[mode] = best;
    set_strides(task, design, role, pads);
  }
  staged.passes = fewest;
}

/// The threads follow an array's modes. If `in_pairs`, the first two bits of a lane count rows and columns.
std::vector<Digit> lanes_along(const Task& task, const Design& design, Role role, bool in_pairs) {
  std::vector<Digit> lanes;
  for (const int mode : in_order_of(task.tensors[role].strides, modes_of(task.finish.extents))) {
    const Share& share = design.shares[mode];
    if (share.threads > 1) lanes.push_back({mode, share.threads, share.neighbours});
  }
  for (const std::vector<int>* side : {&task.modes.m, &task.modes.n}) {
    const auto halved =
        std::ranges::find_if(lanes, [&](const Digit& x) { return has(*side, x.mode) && x.size % 2 == 0; });
    if (!in_pairs || halved == lanes.end()) continue;
    const Digit pair{halved->mode, 2, halved->unit};
    *halved = {pair.mode, halved->size / 2, 2 * pair.unit};
    lanes.insert(lanes.begin(), pair);
  }
  std::erase_if(lanes, [](const Digit& digit) { return digit.size == 1; });
  return lanes;
}

}  // namespace

int Design::size_in(const std::vector<int>& modes) const {
  return std::accumulate(modes.begin(), modes.end(), 1, [&](int size, int mode) { return size * sizes[mode]; });
}

int Design::own_in(const std::vector<int>& modes) const {
  return std::accumulate(modes.begin(), modes.end(), 1, [&](int own, int mode) { return own * shares[mode].own(); });
}

int Design::workers() const {
  return std::accumulate(shares.begin(), shares.end(), 1, [](int count, const Share& x) { return count * x.threads; });
}

int Design::threads() const { return std::max(4 * kWarpThreads, static_cast<int>(round_up(workers(), kWarpThreads))); }

bool share_out(const Task& task, Role role, const std::vector<int>& modes, int own, Design& design) {
  // A thread takes neighbours along the operand's line, or else the result's, and otherwise the slowest modes.
  const int line = has(modes, line_of(task, design, role)) ? line_of(task, design, role) : line_of(task, design, kSums);
  std::vector<int> order = in_order_of(task.tensors[role].strides, epilogue::set_of(modes));
  std::ranges::reverse(order);
  std::ranges::stable_partition(order, [&](int mode) { return mode == line; });
  const bool is_one_mode = std::ranges::count_if(modes, [&](int mode) { return design.sizes[mode] > 1; }) == 1;
  for (const int mode : order) {
    const int size = design.sizes[mode];
    const int taken = is_one_mode && own <= size ? own : std::gcd(own, size);
    const int most = mode == line && role != kSums ? kVectorBytes / task.element_bytes(role) : 1;
    const int neighbours = lowest_bit(taken | most | size);
    design.shares[mode] = {neighbours, static_cast<int>(ceil_div(size, taken)), taken / neighbours};
    own /= taken;
  }
  return own == 1;
}

bool lay_out(const Task& task, Design& design) {
  const std::vector<int> no_pads(design.sizes.size());
  for (const Role role : kRoles) set_strides(task, design, role, no_pads);
  choose_depth(task, design);
  for (const Role role : kRoles) {
    Staged& staged = design.staged[role];
    const int line = line_of(task, design, role);
    staged.width =
        line < 0 ? 1 : lowest_bit(design.shares[line].neighbours | aligned_in_shared(task, design, role, {line}));
    const std::vector<Run> runs = runs_of(task, design, role);
    const int most = aligned_in_shared(task, design, role, runs.front().modes);
    if (role == kSums) {
      staged.vector = result_vector(task, design);
      if (most * task.element_bytes(role) < kVectorBytes) staged.vector = std::min(staged.vector, most);
    } else {
      staged.vector = width_along(task, runs, task.tensors[role], most);
      if (staged.vector * task.element_bytes(role) < kNarrowestCopy) return false;
    }
  }
  return true;
}

void avoid_conflicts(const Task& task, Design& design) {
  const int batches = design.own_in(task.modes.batch);
  const int rows = design.own_in(task.modes.m);
  const int columns = design.own_in(task.modes.n);
  const double depth = real(elements_in(task.finish, epilogue::set_of(task.modes.k)));
  const PerRole<double> values{depth * batches * rows, depth * batches * columns, real(batches) * rows * columns};
  Design trial = design;
  std::vector<std::vector<Digit>> tried;
  double least = 0;
  for (const bool in_pairs : {false, true}) {
    for (const Role guide : kRoles) {
      trial.lanes = lanes_along(task, trial, guide, in_pairs);
      if (std::ranges::count(tried, trial.lanes) != 0) continue;
      tried.push_back(trial.lanes);
      double passes = 0;
      for (const Role role : kRoles) {
        pad(task, trial, role);
        passes += values[role] / trial.staged[role].width * trial.staged[role].passes;
      }
      if (least != 0 && passes >= least) continue;
      least = passes;
      design = trial;
    }
  }
}

std::vector<Run> runs_of(const Task& task, const Design& design, Role role) {
  std::vector<const Strides*> lists{&task.tensors[role].strides};
  if (role == kSums) {
    for (const Tensor& input : task.finish.inputs | std::views::drop(1)) lists.push_back(&input.strides);
    for (const Tensor& output : task.finish.outputs) lists.push_back(&output.strides);
    for (const Strides& index : task.finish.indices) lists.push_back(&index);
  }
  const std::vector<int>& shared = design.staged[role].strides;
  std::vector<Run> runs;
  for (const int mode : task.orders[role]) {
    if (design.sizes[mode] == 1) continue;
    const int last = runs.empty() ? -1 : runs.back().modes.back();
    const auto continues = [&](const Strides* strides) {
      return (*strides)[mode] == (*strides)[last] * task.extent(last);
    };
    if (last < 0 || design.sizes[last] != task.extent(last) || shared[mode] != shared[last] * design.sizes[last] ||
        !std::ranges::all_of(lists, continues))
      runs.emplace_back();
    runs.back().modes.push_back(mode);
    runs.back().length *= design.sizes[mode];
  }
  if (runs.empty()) runs.push_back({{0}, 1});
  return runs;
}

int width_along(const Task& task, const std::vector<Run>& runs, const Tensor& tensor, int most) {
  const Run& run = runs.front();
  if (tensor.strides[run.modes.front()] != 1) return 1;
  std::int64_t bits = most | run.length | std::max(1, task.buffers->alignment_of(tensor) / size_of(tensor.type));
  for (int mode = 0; mode < task.finish.rank(); ++mode) bits |= has(run.modes, mode) ? 0 : tensor.strides[mode];
  return lowest_bit(bits);
}

int stage_bytes_of(const Task& task, const Design& design, Role role) {
  constexpr int kLineBytes = 128;
  return static_cast<int>(round_up(std::int64_t{design.staged[role].elements} * task.element_bytes(role), kLineBytes));
}

int shared_bytes_of(const Task& task, const Design& design) {
  return std::max(design.stages * (stage_bytes_of(task, design, kLeft) + stage_bytes_of(task, design, kRight)),
                  stage_bytes_of(task, design, kSums));
}

}  // namespace einfuse::cuda::small
