#include "cuda/plan/sm90/elastic.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

#include "core/integers.hpp"
#include "cuda/plan/sm90/hopper.hpp"

namespace einfuse::cuda::sm90 {
namespace {

// A store's tensor map needs a dimension for each of the result's modes, and one for the tail.
constexpr int kMostResultModes = 4;
// Each width adds about a tenth to the time that a kernel takes to compile.
constexpr int kWidthStep = 16;
constexpr double kSmallResults = 128 * 128 * 128;
constexpr std::int64_t kShortDepth = 128;

/// The kinds of product that have a menu of their own. Each is a bit.
enum Use : std::uint8_t {
  kPlain = 1,
  kAlongRows = 2,    ///< The result is contiguous along the tile's rows, and the operands could trade places.
  kSplit = 4,        ///< The kernel stores the sums of a range of K, for a pass to add.
  kPromoted = 8,     ///< Promoted sums leave no registers for the wide kernels.
  kRows = 16,        ///< The epilogue reduces.
  kGated = 32,       ///< There are several accumulators.
  kShort = 64,       ///< K is so short that a long epilogue takes most of the time, as in attention.
  kShortRows = 128,  ///< K is as short, and the epilogue reduces.
};

struct Kernel {
  int teams;
  int slabs;
  int narrowest;  ///< In columns, for all accumulators together.
  int capacity;
  int menus;
  bool stands_in = false;  ///< It is on its menus only where the kernel before it lacks registers.
  int step = kWidthStep;   ///< Between widths, where the product allows it.
  bool streams = false;    ///< It shares K by stream-K, although its sums would fit a cluster's inboxes.
};

/// A server calls one product with every count of rows, so each menu is short. Tuning tries all that fit.
// clang-format off
constexpr auto kKernels = std::to_array<Kernel>({
    // Teams, slabs, narrowest, capacity, menus, stands in, step.
    {1, 1, 144, 256, kPlain | kAlongRows | kRows | kGated, false, 8},
    {2, 2, 144, 192, kPlain | kAlongRows | kRows | kGated},
    {2, 2, 144, 160, kPlain | kAlongRows, true},
    {2, 2,  64, 128, kPlain | kAlongRows | kPromoted | kRows | kGated},
    {2, 1,  16, 128, kPlain | kAlongRows | kSplit | kPromoted | kRows | kGated | kShort | kShortRows},
    {1, 1,  16, 128, kPlain | kPromoted | kRows | kGated},
    {2, 1, 144, 192, kPromoted | kRows},
    {2, 1, 144, 256, kRows | kShortRows},
    {1, 1, 144, 192, kPromoted},
    {1, 2,  64, 128, kPromoted},
    {1, 2, 144, 192, 0},
});

/// For a decoded A, whose planes lie apart: here the columns are those of one accumulator. Both warpgroups decode at
/// once, and each code serves as many columns as there are.
constexpr auto kDecodingKernels = std::to_array<Kernel>({
    {1, 1, 144, 256, kPlain},
    {1, 1,  80, 128, kPlain},
    {1, 1,  48,  64, kPlain},
    {1, 1,  48,  64, kPlain, false, kWidthStep, true},
    {1, 1,  16,  32, kPlain},
    {1, 1,  16,  32, kPlain, false, kWidthStep, true},
    {2, 1, 144, 256, 0},
});
// clang-format on

/// The side's fastest mode in the result.
int lead_of(const Arrangement& arrangement, Side side) {
  const Strides& strides = arrangement.first_output().strides;
  return std::ranges::min(modes_on(arrangement.modes, side), {}, [&](int mode) { return std::abs(strides[mode]); });
}

/// Whether widths of 8 columns suit the instruction and the results, whose tiles must start at multiples of 16 bytes.
bool takes_fine_widths(const Arrangement& arrangement) {
  return arrangement.accumulators() == 1 && !arrangement.rows && size_of(arrangement.product().operand_type) == 2 &&
         std::ranges::all_of(arrangement.problem.outputs,
                             [](const Tensor& output) { return size_of(output.type) > 1; });
}

Use use_of(const Arrangement& arrangement, const Loaders& loaders) {
  if (decodes(arrangement.product())) return kPlain;
  // Scaled sums are promoted an accumulator at a time.
  if (arrangement.problem.is_coded() && arrangement.accumulators() > 1) return kGated;
  if (promotes_sums(arrangement.problem)) return kPromoted;
  const bool is_short = arrangement.problem.extents[arrangement.modes.k[0]] <= kShortDepth;
  if (arrangement.rows) return is_short ? kShortRows : kRows;
  if (is_short && !has_light_epilogue(arrangement.problem)) return kShort;
  if (arrangement.route.detour && !arrangement.route.needs_detour) return kSplit;
  if (arrangement.accumulators() > 1) return kGated;
  const Strides& strides = arrangement.first_output().strides;
  const std::int64_t row_stride = std::abs(strides[lead_of(arrangement, kA)]);
  const std::int64_t column_stride = std::abs(strides[lead_of(arrangement, kB)]);
  const bool can_swap = size_of(arrangement.product().operand_type) == 2 || !loaders[kA].mn_major;
  return can_swap && is_matrix_product(arrangement) && row_stride != 0 &&
                 (column_stride == 0 || row_stride < column_stride)
             ? kAlongRows
             : kPlain;
}

}  // namespace

bool is_matrix_product(const Arrangement& arrangement) {
  const ModeLists& modes = arrangement.modes;
  return modes.m.size() == 1 && modes.n.size() == 1 && modes.k.size() == 1 &&
         arrangement.problem.rank() - 1 <= kMostResultModes;
}

bool suits_elastic_kernels(const Arrangement& arrangement, const Gpu& gpu) {
  const Problem& problem = arrangement.problem;
  if (is_matrix_product(arrangement)) return true;
  if (arrangement.route.pack != Pack::kNone || arrangement.modes.k.size() > 1 || problem.rank() - 1 > kMostResultModes)
    return false;
  std::int64_t longest_lead = 0;
  for (const Side side : kSides) {
    const Strides& strides = operand_of(arrangement.product(), side).strides;
    const std::vector<int> modes = fastest_first(modes_on(arrangement.modes, side), strides);
    const auto breaks = [&](int inner, int outer) { return strides[outer] != strides[inner] * problem.extents[inner]; };
    if (std::ranges::adjacent_find(modes, breaks) != modes.end()) return false;
    if (modes[0] != lead_of(arrangement, side)) return false;
    longest_lead = std::max(longest_lead, problem.extents[modes[0]]);
  }
  // A tile's columns lie along one mode. Where that is short, a large product needs wider tiles.
  constexpr std::int64_t kWideTile = 128;
  const std::int64_t results = elements_in(problem, (mode_bit(problem.rank()) - 1) & ~arrangement.product().contracted);
  return longest_lead >= kWideTile || results <= kWideTile * kWideTile * gpu.multiprocessors;
}

std::vector<Tiling> elastic_kernels(const Arrangement& arrangement, const Loaders& loaders, Breadth breadth,
                                    const Options& options) {
  const int accumulators = arrangement.accumulators();
  const Use use = use_of(arrangement, loaders);
  std::vector<Tiling> tilings;
  const bool is_decoded = decodes(arrangement.product());
  // The accumulators that share a kernel's columns.
  const int sharing = is_decoded ? 1 : accumulators;
  for (const Kernel& kernel : is_decoded ? std::span<const Kernel>(kDecodingKernels) : kKernels) {
    if (breadth == Breadth::kMenu && (kernel.menus & use) == 0 && !options.tile) continue;
    // Narrower chunks than 32 columns would store parts of sectors.
    const int capacity = kernel.capacity / sharing / 32 * 32;
    // The planes lie side by side, so where they are MN-major each takes whole panels.
    int step = sharing > 1 && loaders[kB].mn_major ? std::gcd(capacity, 64) : kWidthStep;
    if (takes_fine_widths(arrangement)) step = kernel.step;
    const auto narrowest = static_cast<int>(round_up(ceil_div(kernel.narrowest, sharing), step));
    if (narrowest > capacity) continue;
    tilings.push_back({.teams = kernel.teams,
                       .group_rows = 2 / kernel.teams,
                       .slabs = kernel.slabs,
                       .width = capacity,
                       .widths = {.narrowest = narrowest, .step = step, .capacity = capacity},
                       .sharing = !kernel.streams && kernel.slabs * kernel.capacity * accumulators / sharing <= 128
                                      ? DepthSharing::kCluster
                                      : DepthSharing::kStream});
    tilings.back().stands_in = kernel.stands_in && breadth == Breadth::kMenu && !options.tile;
    if (arrangement.rows || arrangement.has_groups()) tilings.back().sharing = DepthSharing::kNone;
  }
  // The sooner the search meets a good kernel, the fewer others it must estimate.
  const double results = real(length_of(arrangement.modes.m, arrangement.problem)) *
                         real(length_of(arrangement.modes.n, arrangement.problem));
  if (results < kSmallResults) {
    std::ranges::stable_partition(tilings,
                                  [](const Tiling& tiling) { return tiling.sharing == DepthSharing::kCluster; });
  }
  return tilings;
}

Slices slices_of(const Problem& problem, const KernelSpec& spec, Side side) {
  constexpr int kPeriodLines = 8;
  const Tiling& tiling = spec.tiling;
  const OperandPlan& operand = spec.operands[side];
  const bool mn_major = operand.loader.mn_major;
  const auto [mode, length] = tiling.box_on(side)[0];
  const int lines = mn_major ? tiling.depth : length;

  // Each slice is whole periods of the swizzle.
  Slices slices{.count = operand.sharers};
  while (lines % (kPeriodLines * slices.count) != 0) --slices.count;
  slices.lines = lines / slices.count;
  slices.piece = mn_major ? operand.stage.plane.axes[0].extent : slices.lines;
  slices.plane_bytes = mn_major ? operand.bytes_of(length * tiling.depth) : length * operand.stage.plane.line_bytes();
  const auto load_of = [&](int reach) {
    return Slices::Load{.pieces = static_cast<int>(ceil_div(reach, slices.piece)),
                        .last_piece = (reach - 1) % slices.piece + 1,
                        .bytes = operand.bytes_of(operand.plane_count() * reach * tiling.depth)};
  };
  slices.whole = load_of(length);
  slices.edge_start = (problem.extents[mode] - 1) / length * length;
  const auto rest = static_cast<int>(
      round_up(problem.extents[mode] - slices.edge_start, mn_major ? 8 * kVectorBytes / operand.bits : 1));
  // A group's tiles start at any row, so none is known to lie at the edge.
  const bool is_ragged = problem.product->groups && contains(problem.product->groups->rows, mode);
  slices.edge = is_ragged ? slices.whole : load_of(rest);
  return slices;
}

}  // namespace einfuse::cuda::sm90
