// The tile shapes that the planner tries for the Hopper product kernel.
#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/integers.hpp"
#include "cuda/plan/sm90/elastic.hpp"
#include "cuda/plan/sm90/hopper.hpp"
#include "problem/routing.hpp"

namespace einfuse::cuda::sm90 {
namespace {

constexpr int kWidestInstruction = 256;
constexpr int kMostSums = 208;

/// The elements of K in 128 bytes.
int line_of(const Arrangement& arrangement) { return 128 / size_of(arrangement.product().operand_type); }

/// Whether an instruction has this many columns.
bool is_instruction(const Arrangement& arrangement, int width) {
  return arrangement.product().sum_type != DType::kI32 || width <= 32 || width % 16 == 0;
}

/// Round widths, and for tensors of many modes those that fit their small extents.
std::vector<int> widths_of(const Arrangement& arrangement, const Context& context) {
  std::vector<int> widths;
  for (int width = kWidestInstruction / arrangement.accumulators() / 8 * 8; width >= 8; width -= 8) {
    const int total = width * arrangement.accumulators();
    const bool is_round = total % 64 == 0 || width == 16 || width == 32;
    if (is_instruction(arrangement, total) &&
        (is_round || fits_small_extents(arrangement, width) || context.options.tile)) {
      widths.push_back(width);
    }
  }
  return widths;
}

std::vector<int> depths_of(const Arrangement& arrangement, Summation summation, const Context& context) {
  const int line = line_of(arrangement);
  // The depth sets how often sums are promoted.
  if (summation == Summation::kPromoted || summation == Summation::kScaled) return {line};
  if (summation == Summation::kDecoded) return {line, 2 * line, 4 * line};
  if (context.options.depth) return {line / 4, line / 2, 3 * line / 4, line, 5 * line / 4, 2 * line};
  const std::int64_t length = length_of(arrangement.modes.k, arrangement.problem);
  if (arrangement.sums_rows())
    return {real(length) * share_of_terms(arrangement.problem) <= real(line / 8) ? line / 4 : line};
  if (length >= 4 * line) return {line};
  // Or all of a short K at once, to the next whole instruction.
  const auto whole = static_cast<int>(round_up(length, line / 4));
  if (whole <= line / 2) return {whole};
  return whole < 2 * line && whole != line ? std::vector{line, line / 2, whole} : std::vector{line, line / 2};
}

/// The kernels that are compiled for one tile and one cluster.
std::vector<Tiling> fixed_kernels(const Arrangement& arrangement, Summation summation, const Context& context) {
  std::vector<Tiling> tilings{{.group_rows = 2}, {.teams = 2}};
  const bool whole_rows = arrangement.rows && arrangement.rows->request.whole;
  if ((context.options.schedule || whole_rows) && arrangement.accumulators() == 1 && summation < Summation::kDecoded)
    tilings.push_back({.group_columns = 2});
  const bool tall =
      arrangement.modes.m.size() > 1 || whole_rows || context.options.tile || context.breadth() != Breadth::kMenu;
  tilings = varied(tilings, &Tiling::width, widths_of(arrangement, context));
  tilings = varied(tilings, &Tiling::slabs, tall ? std::vector{1, 2, 3, 4, 8} : std::vector{1, 2});
  std::erase_if(tilings, [&](const Tiling& tiling) {
    return tiling.slabs * tiling.width * arrangement.accumulators() / 2 > kMostSums ||
           !allows(context.options.tile, tiling.tile());
  });
  tilings = varied(tilings, &Tiling::depth, depths_of(arrangement, summation, context));
  // Clusters of four leave some multiprocessors idle.
  const int most = context.options.cluster ? 4 : 2;
  tilings = varied(tilings, &Tiling::cluster, {{1, 1}, {2, 1}, {4, 1}, {1, 2}, {2, 2}, {1, 4}});
  std::erase_if(tilings, [&](const Tiling& tiling) { return tiling.cluster.blocks() > most; });
  return tilings;
}

/// For a matrix that TMA cannot read. The menu is short, so that a layer called with every count of rows compiles few
/// kernels.
std::vector<Tiling> gather_menu(int depth) {
  return varied({{.group_rows = 2, .width = 256, .cluster = {2, 1}},
                 {.group_rows = 2, .width = 128},
                 {.teams = 2, .width = 64},
                 {.teams = 2, .width = 16}},
                &Tiling::depth, {depth});
}

/// A loop with block scales feels every instruction, so a large product also gets the kernels that are compiled for
/// the usual block's width.
void add_scaled_kernels(std::vector<Tiling>& tilings, const Arrangement& arrangement, const Context& context) {
  constexpr int kBlock = 128;
  const double results = real(length_of(arrangement.modes.m, arrangement.problem)) *
                         real(length_of(arrangement.modes.n, arrangement.problem));
  if (arrangement.has_groups() || context.options.elastic ||
      results < 0.9 * kBlock * kBlock * context.gpu.multiprocessors)
    return;
  std::ranges::copy_if(
      fixed_kernels(arrangement, Summation::kScaled, context), std::back_inserter(tilings),
      [](const Tiling& tiling) { return tiling.width == kBlock && tiling.teams == 1 && tiling.cluster.blocks() == 2; });
}

/// Where small tiles are too few to fill the GPU, a cluster can share each one's K range with no second kernel.
void add_depth_clusters(std::vector<Tiling>& tilings, const Context& context) {
  std::vector<Tiling> small = varied(tilings, &Tiling::sharing, {DepthSharing::kCluster});
  std::erase_if(small, [&](const Tiling& tiling) {
    return tiling.cluster.blocks() > 1 ||
           (tiling.tile_rows() * tiling.tile_columns() > 64 * 64 && !context.options.cluster);
  });
  for (int blocks = 2; blocks <= kMostClusterDepth; ++blocks) {
    std::ranges::copy(varied(small, &Tiling::cluster, {{1, 1, blocks}}), std::back_inserter(tilings));
  }
}

std::vector<int> elastic_depths(const Arrangement& arrangement, const Loaders& loaders, Breadth breadth,
                                const Context& context) {
  const Summation summation = summation_of(arrangement, loaders);
  const int line = line_of(arrangement);
  std::vector<int> depths = depths_of(arrangement, summation, context);
  if (context.options.depth || (summation != Summation::kDirect && summation != Summation::kFromRegisters))
    return depths;
  if (breadth == Breadth::kAll) return {line, line / 4, line / 2, 3 * line / 4, 2 * line};
  // Lines past the end of a short K are slow to fill, and MN-major operands can do without them.
  const auto whole = round_up(arrangement.problem.extents[arrangement.modes.k[0]], line / 4);
  const bool is_cut = !arrangement.sums_rows() && loaders[kA].mn_major && loaders[kB].mn_major && whole < depths[0];
  depths = {is_cut ? static_cast<int>(whole) : depths[0]};
  for (const int depth : {line / 2, 2 * line}) {
    if (breadth == Breadth::kWide && depth != depths[0]) depths.push_back(depth);
  }
  return depths;
}

/// Codes are narrow, so a stage is as deep as the tile's columns leave room for.
void keep_deepest_stages(std::vector<Tiling>& tilings, const Arrangement& arrangement) {
  const std::optional<Coding>& coding = arrangement.product().codings[kA];
  const int code_bits = coding && coding->packed != 0 ? 4 : 8;
  const std::int64_t length = arrangement.problem.extents[arrangement.modes.k[0]];
  const auto is_too_deep = [&](const Tiling& tiling, int depth) {
    constexpr int kMostStageBytes = 48 << 10;
    constexpr int kDeepest = 256;
    const int bytes = depth * (tiling.tile_rows() * arrangement.accumulators() * code_bits / 8 + 2 * tiling.capacity());
    return depth > line_of(arrangement) && (bytes > kMostStageBytes || depth > kDeepest || depth >= 2 * length);
  };
  std::erase_if(tilings, [&](const Tiling& tiling) {
    return is_too_deep(tiling, tiling.depth) || !is_too_deep(tiling, 2 * tiling.depth);
  });
}

bool serves(const Tiling& elastic, const Tiling& fixed) {
  return elastic.teamwork() == fixed.teamwork() && elastic.slabs == fixed.slabs &&
         fixed.width >= elastic.widths.narrowest && fixed.width <= elastic.capacity() &&
         fixed.width % elastic.widths.step == 0;
}

}  // namespace

std::vector<Tiling> tilings(const Arrangement& arrangement, const Loaders& loaders, Breadth breadth,
                            const Context& context) {
  const Summation summation = summation_of(arrangement, loaders);
  const Options& options = context.options;
  const bool is_matrix = is_matrix_product(arrangement);
  const bool has_one_depth = summation == Summation::kDecoded && breadth == Breadth::kMenu && !options.depth;
  std::vector<Tiling> elastic;
  if (!gathers(loaders) && allows(options.elastic, true) && suits_elastic_kernels(arrangement, context.gpu)) {
    const std::vector<int> depths = elastic_depths(arrangement, loaders, breadth, context);
    elastic = varied(elastic_kernels(arrangement, loaders, breadth, options), &Tiling::depth, depths);
    if (has_one_depth) keep_deepest_stages(elastic, arrangement);
    if (breadth == Breadth::kMenu && summation == Summation::kScaled) add_scaled_kernels(elastic, arrangement, context);
    if (breadth == Breadth::kMenu) return elastic;
  }
  const bool is_forced = options.schedule || options.tile || options.cluster || options.depth || options.stages;
  const bool is_plain = arrangement.accumulators() == 1 && !arrangement.rows && !arrangement.problem.is_routed() &&
                        summation < Summation::kDecoded;
  std::vector<Tiling> fixed = gathers(loaders) && is_matrix && is_plain && !is_forced
                                  ? gather_menu(depths_of(arrangement, summation, context)[0])
                                  : fixed_kernels(arrangement, summation, context);
  if (has_one_depth) keep_deepest_stages(fixed, arrangement);
  std::erase_if(fixed, [&](const Tiling& tiling) {
    return is_matrix && !options.forces_a_kernel() &&
           std::ranges::any_of(elastic, [&](const Tiling& kernel) { return serves(kernel, tiling); });
  });
  if (!arrangement.rows && !arrangement.route.detour && !arrangement.has_groups()) add_depth_clusters(fixed, context);
  fixed.insert(fixed.begin(), elastic.begin(), elastic.end());
  return fixed;
}

}  // namespace einfuse::cuda::sm90
