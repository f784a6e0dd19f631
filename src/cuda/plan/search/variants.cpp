#include "cuda/plan/search/variants.hpp"

#include <algorithm>
#include <array>

#include "core/integers.hpp"
#include "cuda/plan/rows/fusion.hpp"

namespace einfuse::cuda {
namespace {

constexpr auto kClusters = std::to_array<Cluster>({{1, 1},
                                                   {2, 1},
                                                   {1, 2},
                                                   {2, 2},
                                                   {4, 1},
                                                   {1, 4},
                                                   {1, 1, 2},
                                                   {1, 1, 3},
                                                   {1, 1, 4},
                                                   {1, 1, 5},
                                                   {1, 1, kMostClusterDepth}});

class Variants {
 public:
  Variants(const Family& family, const Arrangement& arrangement, Tiling kernel, const Context& context,
           const std::function<void(Tiling&, const Schedule&)>& visit)
      : family_(family),
        arrangement_(arrangement),
        tiling_(std::move(kernel)),
        context_(context),
        options_(context.options),
        visit_(visit) {}

  void run() {
    if (!tiling_.elastic()) return try_cluster(tiling_.cluster);
    const std::int64_t rows = count_boxes(tiling_.rows, arrangement_.problem);
    const std::int64_t length = arrangement_.problem.extents[tiling_.columns[0].mode];
    const auto [narrowest, step, capacity] = tiling_.widths;
    const bool is_forced = options_.tile || (arrangement_.rows && arrangement_.rows->request.width != 0);
    for (int width = capacity; width >= narrowest; width -= step) {
      // Of the widths that give the same tiles, only the narrowest and those of whole lines can win.
      const std::int64_t columns = ceil_div(length, width);
      const bool has_narrower = width > narrowest && ceil_div(length, width - step) == columns;
      if (!is_forced && has_narrower && (width % 64 != 0 || columns == 1)) continue;
      tiling_.width = tiling_.columns[0].size = width;
      const std::int64_t all_columns = count_boxes(tiling_.columns, arrangement_.problem);
      for (const Cluster& cluster : kClusters) {
        if (cluster.depth > 1 && tiling_.sharing != DepthSharing::kCluster) break;
        if (options_.cluster || (cluster.rows <= rows && cluster.columns <= all_columns)) try_cluster(cluster);
      }
    }
  }

 private:
  void try_cluster(Cluster cluster) {
    tiling_.cluster = cluster;
    if (arrangement_.rows && !rows::span_rows(arrangement_, family_.has_clusters(), tiling_)) return;
    if (!allows(options_.tile, tiling_.tile()) || !allows(options_.cluster, tiling_.cluster)) return;
    tiling_.splits = 1;
    tiling_.leaves_room = false;
    tiling_.stream = Streaming::kNone;
    std::optional<Schedule> schedule = schedule_of(arrangement_, tiling_, context_.gpu);
    if (!schedule) return;
    tiling_.splits = splits_of(arrangement_, tiling_, *schedule, context_);
    if (tiling_.splits > 1) schedule = schedule_of(arrangement_, tiling_, context_.gpu);
    offer(schedule);
    if (tiling_.sharing == DepthSharing::kStream) {
      for (const Streaming stream : {Streaming::kTail, Streaming::kWave}) {
        tiling_.stream = stream;
        offer(schedule_of(arrangement_, tiling_, context_.gpu));
      }
    } else if (tiling_.elastic() && tiling_.teams > 1 && schedule && schedule->visits() == schedule->clusters) {
      tiling_.leaves_room = true;
      offer(schedule);
    }
  }

  void offer(const std::optional<Schedule>& schedule) {
    if (schedule && allows(options_.stream, tiling_.stream) && allows(options_.room, tiling_.leaves_room)) {
      visit_(tiling_, *schedule);
    }
  }

  const Family& family_;
  const Arrangement& arrangement_;
  Tiling tiling_;
  const Context& context_;
  const Options& options_;
  const std::function<void(Tiling&, const Schedule&)>& visit_;
};

}  // namespace

void for_each_variant(const Family& family, const Arrangement& arrangement, Tiling kernel, const Context& context,
                      const std::function<void(Tiling&, const Schedule&)>& visit) {
  Variants(family, arrangement, std::move(kernel), context, visit).run();
}

BoxSizes sizes_of(const Box& box) {
  BoxSizes sizes;
  for (const auto& [mode, size] : box) {
    if (size > 1) sizes.push_back(size);
  }
  return sizes;
}

Candidate candidate_of(const Family& family, const Arrangement& arrangement, const KernelSpec& spec, Options options) {
  const Tiling& tiling = spec.tiling;
  const Route& route = arrangement.route;
  options.family = family.name();
  options.swap = route.swap;
  options.pack = route.pack;
  options.detour = route.detour;
  if (route.detour) options.split = tiling.splits;
  options.schedule = tiling.teamwork();
  options.tile = tiling.tile();
  options.depth = tiling.depth;
  if (!tiling.elastic() && tiling.rows.size() > 1) options.rows = sizes_of(tiling.rows);
  if (!tiling.elastic() && tiling.columns.size() > 1) options.columns = sizes_of(tiling.columns);
  options.early = tiling.starts_early;
  if (spec.main_loop.producer_threads == 0) {
    options.blocks = tiling.blocks_per_multiprocessor;
  } else {
    options.cluster = tiling.cluster;
    if (!options.load) options.load = gathers(spec.loaders()) ? Load::kMixed : Load::kTma;
    if (!tiling.elastic()) options.elastic = false;
  }
  if (tiling.elastic()) options.capacity = tiling.capacity();
  if (spec.main_loop.compact) options.room = tiling.leaves_room;
  if (tiling.sharing == DepthSharing::kStream) options.stream = tiling.stream;

  Options kernels = options;
  kernels.early = kernels.room = std::nullopt;
  kernels.stream.reset();
  if (tiling.splits > 1) kernels.split = 2;
  if (tiling.cluster.depth > 1) kernels.cluster->depth = 2;
  if (tiling.elastic()) {
    kernels.cluster.reset();
    if (!fills_rows(arrangement, tiling)) kernels.tile->columns = 0;
  }
  return {.options = std::move(options), .kernels = std::move(kernels)};
}

}  // namespace einfuse::cuda
