// The tile shapes that the planner tries for the Hopper product kernel.
#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/integers.hpp"
#include "cuda/plan/sm90/elastic.hpp"
#include "cuda/plan/sm90/hopper.hpp"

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
  if (summation == Summation::kPromoted) return {line};
  if (context.options.depth) return {line / 4, line / 2, 3 * line / 4, line, 5 * line / 4, 2 * line};
  const std::int64_t length = length_of(arrangement.modes.k, arrangement.problem);
  if (length >= 4 * line) return {line};
  // Or all of a short K at once, to the next whole instruction.
  const auto whole = static_cast<int>(round_up(length, line / 4));
  if (whole <= line / 2) return {whole};
  return whole < 2 * line && whole != line ? std::vector{line, line / 2, whole} : std::vector{line, line / 2};
}

std::vector<Tiling> all_shapes(const Arrangement& arrangement, Summation summation, const Context& context) {
  std::vector<Tiling> tilings{{.group_rows = 2}, {.teams = 2}};
  const bool whole_rows = arrangement.rows && arrangement.rows->request.whole;
  if ((context.options.schedule || whole_rows) && arrangement.accumulators() == 1)
    tilings.push_back({.group_columns = 2});
  const bool tall = arrangement.modes.m.size() > 1 || whole_rows || context.options.tile;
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

/// Where small tiles are too few to fill the GPU, a cluster can share each one's K range with no second kernel.
void add_depth_clusters(std::vector<Tiling>& tilings, const Context& context) {
  std::vector<Tiling> small = tilings;
  std::erase_if(small, [&](const Tiling& tiling) {
    if (tiling.elastic()) return tiling.cluster.blocks() > 1 || !tiling.can_split_in_cluster();
    return tiling.cluster.blocks() > 1 ||
           (tiling.tile_rows() * tiling.tile_columns() > 64 * 64 && !context.options.cluster);
  });
  for (int parts = 2; parts <= kMostClusterDepth; ++parts) {
    std::ranges::copy(varied(small, &Tiling::cluster, {{1, 1, parts}}), std::back_inserter(tilings));
  }
}

}  // namespace

std::vector<Tiling> shapes(const Arrangement& arrangement, const Loaders& loaders, const Context& context) {
  const Summation summation = summation_of(arrangement, loaders);
  const bool elastic = may_be_elastic(arrangement, loaders, context);
  const Options& options = context.options;
  const bool is_forced = options.schedule || options.tile || options.cluster || options.depth || options.stages;
  const int depth = depths_of(arrangement, summation, context)[0];
  if (elastic && !is_forced) {
    // Lines past the end of a short K are slow to fill, and MN-major operands can do without them.
    const auto whole = round_up(arrangement.problem.extents[arrangement.modes.k[0]], line_of(arrangement) / 4);
    const bool is_cut = loaders[kA].mn_major && loaders[kB].mn_major && whole < depth;
    return elastic_shapes(arrangement, loaders, is_cut ? static_cast<int>(whole) : depth, context);
  }
  const bool gathers_matrix = gathers(loaders) && is_matrix_product(arrangement) && !is_forced;
  std::vector<Tiling> tilings = gathers_matrix ? gather_menu(depth) : all_shapes(arrangement, summation, context);
  if (elastic) std::ranges::transform(tilings, tilings.begin(), made_elastic);
  if (allows_shared_depth(arrangement)) add_depth_clusters(tilings, context);
  std::vector<Tiling> compact;
  std::ranges::copy_if(tilings, std::back_inserter(compact), may_be_compact);
  for (Tiling& tiling : compact) tiling.leaves_room = true;
  tilings.insert(tilings.end(), compact.begin(), compact.end());
  return tilings;
}

}  // namespace einfuse::cuda::sm90
