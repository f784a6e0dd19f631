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

/// The kinds of product that have a menu of their own. Each is a bit.
enum Use : std::uint8_t {
  kPlain = 1,
  kAlongRows = 2,  ///< The result is contiguous along the tile's rows, and the operands could trade places.
  kSplit = 4,      ///< The kernel stores the sums of a range of K, for a pass to add.
  kPromoted = 8,   ///< Promoted sums leave no registers for the wide kernels.
  kRows = 16,      ///< The epilogue reduces.
  kGated = 32,     ///< There are several accumulators.
};

struct Kernel {
  int teams;
  int slabs;
  int narrowest;  ///< In columns, for all accumulators together.
  int capacity;
  int menus;
};

/// A server calls one product with every count of rows, so each menu is short. Tuning tries all that fit.
constexpr auto kKernels = std::to_array<Kernel>({
    {.teams = 2,
     .slabs = 1,
     .narrowest = 16,
     .capacity = 128,
     .menus = kPlain | kAlongRows | kSplit | kPromoted | kRows | kGated},
    {.teams = 2, .slabs = 1, .narrowest = 144, .capacity = 192, .menus = kPlain | kPromoted},
    {.teams = 2, .slabs = 1, .narrowest = 144, .capacity = 256, .menus = kRows},
    {.teams = 1, .slabs = 1, .narrowest = 16, .capacity = 128, .menus = kPlain | kSplit | kPromoted | kRows | kGated},
    {.teams = 1, .slabs = 1, .narrowest = 144, .capacity = 192, .menus = kPromoted},
    {.teams = 1, .slabs = 1, .narrowest = 144, .capacity = 256, .menus = kPlain | kAlongRows | kRows | kGated},
    {.teams = 2, .slabs = 2, .narrowest = 144, .capacity = 192, .menus = kPlain | kAlongRows | kGated},
    {.teams = 2, .slabs = 2, .narrowest = 144, .capacity = 160, .menus = 0},
    {.teams = 2,
     .slabs = 2,
     .narrowest = 64,
     .capacity = 128,
     .menus = kPlain | kAlongRows | kPromoted | kRows | kGated},
    {.teams = 1, .slabs = 2, .narrowest = 64, .capacity = 128, .menus = kPromoted},
    {.teams = 1, .slabs = 2, .narrowest = 144, .capacity = 192, .menus = 0},
});

/// The side's fastest mode in the result.
int lead_of(const Arrangement& arrangement, Side side) {
  const Strides& strides = arrangement.first_output().strides;
  return std::ranges::min(modes_on(arrangement.modes, side), {}, [&](int mode) { return std::abs(strides[mode]); });
}

Use use_of(const Arrangement& arrangement, const Loaders& loaders) {
  if (promotes_sums(arrangement.problem)) return kPromoted;
  if (arrangement.rows) return kRows;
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
  if (arrangement.modes.k.size() > 1 || problem.rank() - 1 > kMostResultModes) return false;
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
  for (const Kernel& kernel : kKernels) {
    if (breadth == Breadth::kMenu && (kernel.menus & use) == 0 && !options.tile) continue;
    // Narrower chunks than 32 columns would store parts of sectors.
    const int capacity = kernel.capacity / accumulators / 32 * 32;
    // The planes lie side by side, so where they are MN-major each takes whole panels.
    const int step = accumulators > 1 && loaders[kB].mn_major ? std::gcd(capacity, 64) : kWidthStep;
    const auto narrowest = static_cast<int>(round_up(ceil_div(kernel.narrowest, accumulators), step));
    if (narrowest > capacity) continue;
    tilings.push_back(
        {.teams = kernel.teams,
         .group_rows = 2 / kernel.teams,
         .slabs = kernel.slabs,
         .width = capacity,
         .widths = {.narrowest = narrowest, .step = step, .capacity = capacity},
         .sharing = kernel.slabs * kernel.capacity <= 128 ? DepthSharing::kCluster : DepthSharing::kStream});
    if (arrangement.rows) tilings.back().sharing = DepthSharing::kNone;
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
                        .bytes = operand.bytes_of(operand.plane_count() * reach * tiling.depth)};
  };
  slices.whole = load_of(static_cast<int>(round_up(length, slices.piece)));
  slices.edge_start = (problem.extents[mode] - 1) / length * length;
  const auto rest = static_cast<int>(
      round_up(problem.extents[mode] - slices.edge_start, mn_major ? 8 * kVectorBytes / operand.bits : 1));
  slices.edge = load_of(rest);
  slices.last_piece = (rest - 1) % slices.piece + 1;
  return slices;
}

}  // namespace einfuse::cuda::sm90
