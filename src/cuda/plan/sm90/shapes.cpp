// The tile shapes that the planner tries for the Hopper product kernel.
#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/integers.hpp"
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
  configs = varied(configs, &Config::depth, depths_of(arrangement, method, context));
  configs = varied(varied(configs, &Config::cluster_columns, {1, 2}), &Config::cluster_rows, {1, 2});
  std::erase_if(configs, [&](const Config& config) {
    return config.cluster() > 2 || config.slabs * config.width * accumulators_of(arrangement) / 2 > kMostSums;
  });
  return configs;
}

/// The width that pads the columns least, if that is not a round one.
std::optional<int> fitting_width(const Arrangement& arrangement, std::int64_t columns) {
  int best = kWidestInstruction;
  for (int width = best; width >= (columns <= kWidestInstruction ? 16 : 144); width -= 16) {
    // A narrower tile is less efficient, so it must save something.
    if (static_cast<double>(round_up(columns, width)) < 0.98 * static_cast<double>(round_up(columns, best)))
      best = width;
    if (width - 16 < columns && columns <= kWidestInstruction) break;
  }
  return best % 64 != 0 && is_instruction(arrangement, best) ? std::optional(best) : std::nullopt;
}

/// A server calls one matrix product with every count of rows, so those choose from a short menu, and compile few
/// kernels. The columns are the result's contiguous side, except that a few rows do better as a narrow tile's columns.
std::vector<Config> menu_of(const Arrangement& arrangement, const Readings& readings, const Context& context) {
  const Strides& strides = arrangement.first_output().strides;
  const std::int64_t row_stride = std::abs(strides[arrangement.modes.m[0]]);
  const std::int64_t column_stride = std::abs(strides[arrangement.modes.n[0]]);
  const std::int64_t columns = arrangement.problem.extents[arrangement.modes.n[0]];
  std::vector<Config> configs;
  if (row_stride != 0 && (column_stride == 0 || row_stride < column_stride)) {
    if (columns <= 32) configs = {{.teams = 2, .width = columns <= 16 ? 16 : 32}};
    // An MN-major operand is read best as A, whose rows come in whole lines; B may then have any width.
    if (readings.a.transposed && !readings.b.transposed) {
      for (const int width : {192, 208}) configs.push_back({.teams = 2, .slabs = 2, .width = width, .cluster_rows = 2});
    }
  } else {
    configs = {{.group_rows = 2, .width = 256, .cluster_rows = 2},
               {.group_rows = 2, .width = 192, .cluster_rows = 2},
               {.group_rows = 2, .width = 128},
               {.group_rows = 2, .width = 64, .cluster_rows = 2},
               {.teams = 2, .slabs = 2, .width = 192, .cluster_rows = 2},
               {.teams = 2, .slabs = 2, .width = 128, .cluster_rows = 2},
               {.group_rows = 2, .width = 64},
               {.teams = 2, .width = 64},
               {.teams = 2, .width = 32},
               {.teams = 2, .width = 16}};
    if (const auto width = fitting_width(arrangement, columns)) {
      configs.push_back({.group_rows = 2, .width = *width, .cluster_rows = *width < columns ? 2 : 1});
      configs.push_back({.teams = 2, .slabs = 2, .width = *width, .cluster_rows = configs.back().cluster_rows});
    }
    for (Config& config : configs)
      config.width = static_cast<int>(std::min<std::int64_t>(config.width, round_up(columns, 16)));
  }
  return varied(configs, &Config::depth, {depths_of(arrangement, Method::kDirect, context)[0]});
}

/// Where small tiles are too few to fill the GPU, a cluster can share each one's K range with no second kernel.
void add_depth_clusters(std::vector<Config>& configs, const Context& context) {
  std::vector<Config> small = configs;
  std::erase_if(small, [&](const Config& config) {
    return config.cluster() > 1 || (config.tile_rows() * config.tile_columns() > 64 * 64 && !context.forced("cluster"));
  });
  for (int parts = 2; parts <= kMostDepthParts; ++parts) {
    std::ranges::copy(varied(small, &Config::cluster_depth, {parts}), std::back_inserter(configs));
  }
}

}  // namespace

std::vector<Config> shapes(const Arrangement& arrangement, const Readings& readings, const Context& context) {
  const Method method = method_of(arrangement, readings);
  const ModeLists& modes = arrangement.modes;
  const bool is_matrix = modes.m.size() == 1 && modes.n.size() == 1 && modes.k.size() == 1 &&
                         modes.batch.size() == (arrangement.route.detour ? 1U : 0U);
  const bool is_plain = method == Method::kDirect && accumulators_of(arrangement) == 1 && !arrangement.rows;
  const bool is_forced =
      std::ranges::any_of(std::array{"schedule", "tile", "cluster", "swap", "depth", "stages", "pack"},
                          [&](const char* option) { return context.forced(option).has_value(); });
  std::vector<Config> configs = is_matrix && is_plain && !is_forced ? menu_of(arrangement, readings, context)
                                                                    : all_shapes(arrangement, method, context);
  if (!arrangement.rows && !arrangement.route.detour && !arrangement.problem.batch_invariant) {
    add_depth_clusters(configs, context);
  }
  return configs;
}

}  // namespace einfuse::cuda::sm90
