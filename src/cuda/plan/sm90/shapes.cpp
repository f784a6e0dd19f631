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
  for (int width = kWidestInstruction / accumulators_of(arrangement) / 8 * 8; width >= 8; width -= 8) {
    const int total = width * accumulators_of(arrangement);
    const bool is_round = total % 64 == 0 || width == 16 || width == 32;
    if (is_instruction(arrangement, total) &&
        (is_round || fits_small_extents(arrangement, width) || context.forced("tile"))) {
      widths.push_back(width);
    }
  }
  return widths;
}

std::vector<int> depths_of(const Arrangement& arrangement, Method method, const Context& context) {
  const int line = line_of(arrangement);
  // The depth sets how often sums are promoted.
  if (method == Method::kPromoted) return {line};
  if (context.forced("depth")) return {line / 4, line / 2, 3 * line / 4, line, 5 * line / 4, 2 * line};
  const std::int64_t length = length_of(arrangement.modes.k, arrangement.problem);
  if (length >= 4 * line) return {line};
  // Or all of a short K at once, to the next whole instruction.
  const auto whole = static_cast<int>(round_up(length, line / 4));
  if (whole <= line / 2) return {whole};
  return whole < 2 * line && whole != line ? std::vector{line, line / 2, whole} : std::vector{line, line / 2};
}

std::vector<Config> all_shapes(const Arrangement& arrangement, Method method, const Context& context) {
  std::vector<Config> configs{{.group_rows = 2}, {.teams = 2}};
  const bool whole_rows = arrangement.rows && arrangement.rows->request.whole;
  if ((context.forced("schedule") || whole_rows) && accumulators_of(arrangement) == 1)
    configs.push_back({.group_columns = 2});
  const bool tall = arrangement.modes.m.size() > 1 || whole_rows || context.forced("tile");
  configs = varied(configs, &Config::width, widths_of(arrangement, context));
  configs = varied(configs, &Config::slabs, tall ? std::vector{1, 2, 3, 4, 8} : std::vector{1, 2});
  std::erase_if(configs, [&](const Config& config) {
    return config.slabs * config.width * accumulators_of(arrangement) / 2 > kMostSums ||
           (context.forced("tile") && !context.allows("tile", concat(config.tile_rows(), "x", config.tile_columns())));
  });
  configs = varied(configs, &Config::depth, depths_of(arrangement, method, context));
  // Clusters of four leave some multiprocessors idle.
  const int most = context.forced("cluster") ? 4 : 2;
  configs = varied(varied(configs, &Config::cluster_columns, {1, 2, 4}), &Config::cluster_rows, {1, 2, 4});
  std::erase_if(configs, [&](const Config& config) { return config.cluster() > most; });
  return configs;
}

/// For a matrix that TMA cannot read. The menu is short, so that a layer called with every count of rows compiles few
/// kernels.
std::vector<Config> gather_menu(int depth) {
  return varied({{.group_rows = 2, .width = 256, .cluster_rows = 2},
                 {.group_rows = 2, .width = 128},
                 {.teams = 2, .width = 64},
                 {.teams = 2, .width = 16}},
                &Config::depth, {depth});
}

/// Where small tiles are too few to fill the GPU, a cluster can share each one's K range with no second kernel.
void add_depth_clusters(std::vector<Config>& configs, const Context& context) {
  std::vector<Config> small = configs;
  std::erase_if(small, [&](const Config& config) {
    if (config.elastic()) return config.cluster() > 1 || !config.can_share_depth();
    return config.cluster() > 1 || (config.tile_rows() * config.tile_columns() > 64 * 64 && !context.forced("cluster"));
  });
  for (int parts = 2; parts <= kMostDepthParts; ++parts) {
    std::ranges::copy(varied(small, &Config::cluster_depth, {parts}), std::back_inserter(configs));
  }
}

}  // namespace

std::vector<Config> shapes(const Arrangement& arrangement, const Readings& readings, const Context& context) {
  const Method method = method_of(arrangement, readings);
  const bool elastic = may_be_elastic(arrangement, readings, context);
  const bool is_forced = std::ranges::any_of(std::array{"schedule", "tile", "cluster", "depth", "stages"},
                                             [&](const char* option) { return context.forced(option).has_value(); });
  const int depth = depths_of(arrangement, method, context)[0];
  if (elastic && !is_forced) {
    // Lines past the end of a short K are slow to fill, and MN-major operands can do without them.
    const auto whole = round_up(arrangement.problem.extents[arrangement.modes.k[0]], line_of(arrangement) / 4);
    const bool is_cut = readings.a.transposed && readings.b.transposed && whole < depth;
    return elastic_shapes(arrangement, readings, is_cut ? static_cast<int>(whole) : depth, context);
  }
  const bool gathers_matrix = gathers(readings) && is_matrix_product(arrangement) && !is_forced;
  std::vector<Config> configs = gathers_matrix ? gather_menu(depth) : all_shapes(arrangement, method, context);
  if (elastic) std::ranges::transform(configs, configs.begin(), made_elastic);
  if (allows_shared_depth(arrangement)) add_depth_clusters(configs, context);
  std::vector<Config> compact;
  std::ranges::copy_if(configs, std::back_inserter(compact), may_be_compact);
  for (Config& config : compact) config.leaves_room = true;
  configs.insert(configs.end(), compact.begin(), compact.end());
  return configs;
}

}  // namespace einfuse::cuda::sm90
