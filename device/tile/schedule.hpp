// The order in which the blocks of a persistent grid visit tiles.
#pragma once

#include "ptx/thread.hpp"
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
};

/// Each visit takes a cluster to neighbouring tiles. Where their count is no multiple of the cluster's size, the last
/// ones lie beyond the problem: they store nothing.
template <class Tiling>
class Schedule {
 public:
  using Map = TileMap<typename Tiling::Modes>;

  /// A cluster's blocks lie along the rows, then along the columns; or they share one tile's K range.
  EF_DEVICE explicit Schedule(Words words)
      : words_(words),
        row_rank_(Tiling::ClusterRows::take_digit(words, visit_)),
        column_rank_(Tiling::ClusterColumns::take_digit(words, visit_)),
        depth_rank_(Tiling::ClusterDepth::take_digit(words, visit_)) {}

  static EF_DEVICE u32 cluster_rows(Words words) { return static_cast<u32>(Tiling::ClusterRows::get(words)); }
  static EF_DEVICE u32 cluster_columns(Words words) { return static_cast<u32>(Tiling::ClusterColumns::get(words)); }
  /// The tiles of one visit.
  static EF_DEVICE u32 cluster_tiles(Words words) { return cluster_rows(words) * cluster_columns(words); }

  [[nodiscard]] EF_DEVICE u32 row_rank() const { return row_rank_; }
  [[nodiscard]] EF_DEVICE u32 column_rank() const { return column_rank_; }
  [[nodiscard]] EF_DEVICE u32 depth_rank() const { return depth_rank_; }

  [[nodiscard]] EF_DEVICE bool done() const { return visit_ >= static_cast<u32>(Tiling::Visits::get(words_)); }
  EF_DEVICE void advance() { visit_ += static_cast<u32>(Tiling::Clusters::get(words_)); }

  /// Visits go down the rows of a band, then across it, and back along the next band. So the tiles of a wave share
  /// their operands in L2.
  [[nodiscard]] EF_DEVICE Tile<Map::kRank> tile() const {
    u32 batch = visit_;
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
    return tile;
  }

  /// The tile's origin, followed by the coordinates along the K modes at which this step starts.
  [[nodiscard]] EF_DEVICE auto corner(const Tile<Map::kRank>& tile, int step) const {
    Position<Map::kRank + Tiling::DepthDigits::kSize> corner{};
    const auto room = Map::room(words_, tile.origin);
    EF_UNROLL
    for (int mode = 0; mode < Map::kRank; ++mode) {
      // TMA is slow to fill what is out of range, so a tile beyond the problem loads the first one's operands.
      corner.at[mode] = cluster_tiles(words_) == 1 || room.at[mode] > 0 ? tile.origin.at[mode] : 0;
    }
    spread_digits<typename Tiling::DepthDigits>(words_, tile.first_step + step, corner.at);
    return corner;
  }

 private:
  Words words_;
  u32 visit_ = ptx::block_index();
  u32 row_rank_;
  u32 column_rank_;
  u32 depth_rank_;
};

}  // namespace einfuse::device
