// The order in which the blocks of a persistent grid visit tiles.
#pragma once

#include "ptx/thread.hpp"
#include "tile/groups.hpp"
#include "tile/tile_map.hpp"

namespace einfuse::device {

/// One digit of a mixed-radix number: it counts boxes along coordinate kMode. The last digit's Count is void.
template <int kModeValue, class BoxSize, class CountDivisor>
struct Digit {
  static constexpr int kMode = kModeValue;
  using Box = BoxSize;
  using Count = CountDivisor;
};

template <class Digits>
EF_DEVICE void spread_digits(Words words, u32 number, int* coordinates) {
  for_each(Digits{}, [&]<class Digit>() EF_LAMBDA {
    const int box = static_cast<int>(Digit::Box::get(words));
    if constexpr (kSame<typename Digit::Count, void>) {
      coordinates[Digit::kMode] = static_cast<int>(number) * box;
    } else {
      coordinates[Digit::kMode] = static_cast<int>(Digit::Count::take_digit(words, number)) * box;
    }
  });
}

template <int kRank>
struct Tile {
  Position<kRank> origin;
  int first_step;  ///< Along K.
  int steps;       ///< At least 1.
  GroupRows rows;  ///< In a product with groups, those of the tile's own.
};

/// The range of one tile's steps that a cluster takes under stream-K. Consecutive clusters take the tile's segments.
struct Segment {
  u32 first_cluster = 0;
  u32 count = 1;
  u32 index = 0;
};

/// Each visit takes a cluster to neighbouring tiles. Where their count is no multiple of the cluster's size, the last
/// ones lie beyond the problem: they store nothing.
///
/// Under stream-K, the steps of the first StreamedVisits lie end to end, StreamPitch for each, and every cluster takes
/// the next StreamShare of them. The other visits, which fill whole waves, follow. A cluster takes its segments last
/// to first. Then all start at the beginning of K and stop at its end, so that they still share operands in L2.
///
/// With groups, a table says where each tile's rows lie, or which rows it sums. So the kernels before must have ended.
/// The table's entries count as the rows of visits, even where they lie along the tiles' columns.
template <class Tiling>
class Schedule {
  using Groups = typename Tiling::Groups;

 public:
  static constexpr bool kHasGroups = Groups::kPicksRows || Groups::kSumsRows;
  using Map = TileMap<typename Tiling::Modes>;

  /// A cluster's blocks lie along the rows, then along the columns; or they share one tile's K range.
  EF_DEVICE explicit Schedule(Words words)
      : words_(words),
        row_rank_(Tiling::ClusterRows::take_digit(words, visit_)),
        column_rank_(Tiling::ClusterColumns::take_digit(words, visit_)),
        depth_rank_(Tiling::ClusterDepth::take_digit(words, visit_)) {
    if constexpr (Tiling::kStreams) {
      const auto left = static_cast<int>(Tiling::StreamSteps::get(words)) - static_cast<int>(visit_ * stream_share());
      streamed_ = streamed_visits() == 0 || left <= 0 ? 0 : lesser(static_cast<u32>(left), stream_share());
      visit_ += streamed_visits();
    }
    if constexpr (Groups::kPicksRows)
      visits_ = Groups::table(words).size() * static_cast<u32>(Groups::Visits::get(words));
  }

  static EF_DEVICE u32 cluster_rows(Words words) { return static_cast<u32>(Tiling::ClusterRows::get(words)); }
  static EF_DEVICE u32 cluster_columns(Words words) { return static_cast<u32>(Tiling::ClusterColumns::get(words)); }
  /// The tiles of one visit.
  static EF_DEVICE u32 cluster_tiles(Words words) { return cluster_rows(words) * cluster_columns(words); }

  [[nodiscard]] EF_DEVICE u32 row_rank() const { return row_rank_; }
  [[nodiscard]] EF_DEVICE u32 column_rank() const { return column_rank_; }
  [[nodiscard]] EF_DEVICE u32 depth_rank() const { return depth_rank_; }

  [[nodiscard]] EF_DEVICE bool done() const {
    return !streams() && visit_ >= (Groups::kPicksRows ? visits_ : static_cast<u32>(Tiling::Visits::get(words_)));
  }
  EF_DEVICE void advance() {
    if (streams()) {
      streamed_ -= lesser(streamed_, stream_end().steps);
    } else {
      visit_ += static_cast<u32>(Tiling::Clusters::get(words_));
    }
  }

  /// A tile that is not streamed is one segment.
  [[nodiscard]] EF_DEVICE Segment segment() const {
    if (!streams()) return {};
    const auto pitch = static_cast<u32>(Tiling::StreamPitch::get(words_));
    u32 first = stream_end().visit * pitch;
    u32 last = first + pitch - 1;
    Tiling::StreamShare::take_digit(words_, first);
    Tiling::StreamShare::take_digit(words_, last);
    return {first, last - first + 1, visit_ - streamed_visits() - first};
  }

  /// Visits go down the rows of a band, then across it, and back along the next band. So the tiles of a wave share
  /// their operands in L2.
  [[nodiscard]] EF_DEVICE Tile<Map::kRank> tile() const {
    u32 batch = streams() ? stream_end().visit : visit_;
    u32 band = Tiling::VisitsPerBatch::take_digit(words_, batch);
    u32 column = Tiling::VisitsPerBand::take_digit(words_, band);
    u32 row = band * Tiling::BandRows::get(words_);
    if (band < static_cast<u32>(Tiling::WholeBands::get(words_))) {
      row += Tiling::BandRows::take_digit(words_, column);
    } else {
      row += Tiling::LastBandRows::take_digit(words_, column);
    }
    if (band % 2 == 1) column = static_cast<u32>(Tiling::LastColumn::get(words_)) - column;

    Tile<Map::kRank> tile{};
    if constexpr (Groups::kPicksRows) {
      tile.rows = Groups::table(words_).at(row, !done());
      row = Groups::kInColumns ? column : 0;
      if constexpr (Groups::kInColumns) column = 0;
    }
    row = row * cluster_rows(words_) + row_rank_;
    column = column * cluster_columns(words_) + column_rank_;
    spread_digits<typename Tiling::RowDigits>(words_, row, tile.origin.at);
    spread_digits<typename Tiling::ColumnDigits>(words_, column, tile.origin.at);
    spread_digits<typename Tiling::BatchDigits>(words_, batch, tile.origin.at);

    tile.steps = static_cast<int>(Tiling::Steps::get(words_));
    if constexpr (Tiling::kSplitMode >= 0 || Tiling::kSplitsInCluster) {
      const int share = static_cast<int>(Tiling::StepsPerSplit::get(words_));
      tile.first_step = static_cast<int>(depth_rank_) * share;
      if constexpr (Tiling::kSplitMode >= 0) tile.first_step += tile.origin.at[Tiling::kSplitMode] * share;
      tile.steps = lesser(share, tile.steps - tile.first_step);
    }
    if (streams()) {
      const u32 end = stream_end().steps;
      tile.first_step = static_cast<int>(end - lesser(streamed_, end));
      tile.steps = lesser(static_cast<int>(end), tile.steps) - tile.first_step;
    }
    if constexpr (Groups::kPicksRows) {
      // Rows of no group take one step with the first, whose sums are dropped.
      const bool has_group = !lacks_group(tile);
      tile.origin.at[Groups::kRagged] += tile.rows.first;
      tile.origin.at[Groups::kMode] = has_group ? tile.rows.group : 0;
      tile.steps = has_group ? tile.steps : 1;
    } else if constexpr (Groups::kSumsRows) {
      tile.rows = Groups::table(words_).at(tile.origin.at[Groups::kMode], !done());
      const int length = tile.rows.end - tile.rows.first;
      tile.steps = length == 0 ? 1 : (length + Tiling::kDepth - 1) / Tiling::kDepth;
    }
    return tile;
  }

  [[nodiscard]] EF_DEVICE bool lacks_group([[maybe_unused]] const Tile<Map::kRank>& tile) const {
    if constexpr (Groups::kPicksRows)
      return tile.rows.group == At<Groups::kMode, typename Tiling::Modes>::Extent::get(words_);
    return false;
  }

  /// The tile's origin, followed by the coordinates along the K modes at which this step starts.
  ///
  /// A group's rows fill whole steps but for the first, since loads give zero before a coordinate of 0. So their mode
  /// has two coordinates: one that is negative by as many rows as the step lacks, and the step's first row.
  [[nodiscard]] EF_DEVICE auto corner(const Tile<Map::kRank>& tile, int step) const {
    Position<Map::kRank + Tiling::DepthDigits::kSize + (Groups::kSumsRows ? 1 : 0)> corner{};
    const auto room = Map::room(words_, tile.origin);
    EF_UNROLL
    for (int mode = 0; mode < Map::kRank; ++mode) {
      // TMA is slow to fill what is out of range, so a tile beyond the problem loads the first one's operands.
      corner.at[mode] = cluster_tiles(words_) == 1 || room.at[mode] > 0 ? tile.origin.at[mode] : 0;
    }
    if constexpr (Groups::kSumsRows) {
      const int row = tile.rows.end - (tile.steps - step) * Tiling::kDepth;
      corner.at[Map::kRank] = lesser(row - tile.rows.first, 0);
      corner.at[Map::kRank + 1] = row - corner.at[Map::kRank];
    } else {
      spread_digits<typename Tiling::DepthDigits>(words_, tile.first_step + step, corner.at);
    }
    return corner;
  }

 private:
  struct StreamPlace {
    u32 visit;
    u32 steps;  ///< Into that visit: at least 1.
  };

  [[nodiscard]] EF_DEVICE bool streams() const { return Tiling::kStreams && streamed_ > 0; }
  [[nodiscard]] EF_DEVICE u32 streamed_visits() const { return static_cast<u32>(Tiling::StreamedVisits::get(words_)); }
  [[nodiscard]] EF_DEVICE u32 stream_share() const { return static_cast<u32>(Tiling::StreamShare::get(words_)); }

  /// Where the cluster's streamed steps that are still to do end.
  [[nodiscard]] EF_DEVICE StreamPlace stream_end() const {
    u32 visit = (visit_ - streamed_visits()) * stream_share() + streamed_ - 1;
    const u32 step = Tiling::StreamPitch::take_digit(words_, visit);
    return {visit, step + 1};
  }

  Words words_;
  u32 visit_ = ptx::block_index();  ///< The next whole one.
  u32 streamed_ = 0;                ///< The streamed steps that are still to do.
  u32 visits_ = 0;                  ///< Where the table of groups says how many there are.
  u32 row_rank_;
  u32 column_rank_;
  u32 depth_rank_;
};

}  // namespace einfuse::device
