// A warpgroup's region of a tile is finished chunk by chunk, so that few inputs are in registers at once.
#pragma once

#include "epilogue/phases.hpp"
#include "ptx/thread.hpp"
#include "tile/inputs.hpp"
#include "tile/schedule.hpp"

namespace einfuse::device {

/// How an input is read: see InputChunk and prefetch_input. Steps of 0 ask for no prefetch.
template <Read kReadValue, int kRowStepValue, int kColumnStepValue>
struct InputAccess {
  static constexpr Read kRead = kReadValue;
  static constexpr int kRowStep = kRowStepValue;
  static constexpr int kColumnStep = kColumnStepValue;
};

/// A warpgroup holds kSlabs slabs of sums. Each has kAccumulators products side by side, kColumns wide each.
/// With kRagged, the problem may end within those columns.
template <class Config>
struct Chunks {
  using Map = TileMap<typename Config::Modes>;
  using Epilogue = typename Config::Graph;
  using Sum = typename Config::Sum;
  using Sums = Sum[Config::kSlabs][Config::kAccumulators * Config::kColumns / 2];

  static constexpr int kGroups = Config::kChunkColumns / 8;
  static constexpr int kAcross = Config::kColumns / Config::kChunkColumns;
  static constexpr int kCount = Config::kSlabs / Config::kChunkSlabs * kAcross;

  template <int kSlot>
  using Input = InputChunk<Map, At<kSlot, typename Epilogue::Inputs>, At<kSlot, typename Config::InputAccesses>::kRead,
                           2 * Config::kChunkSlabs, kGroups, Config::kRagged>;
  using Inputs = Table<Epilogue::Inputs::kSize, Input>;

  static EF_DEVICE int first_slab(int chunk) { return chunk / kAcross * Config::kChunkSlabs; }
  static EF_DEVICE int first_column(int chunk) { return chunk % kAcross * Config::kChunkColumns; }

  /// The region that starts at this row and column of the tile. It ends with the tile's group; if that is none, it lies
  /// beyond the last, where inputs read as 0.
  static EF_DEVICE Region<Map> region_at(Words words, const Tile<Map::kRank>& tile, int row, int column) {
    auto origin = tile.origin + Map::position(row, column);
    if constexpr (Config::Groups::kPicksRows) origin.at[Config::Groups::kMode] = tile.rows.group;
    Region<Map> region{origin, Map::room(words, origin)};
    if constexpr (Config::Groups::kPicksRows)
      region.room.at[Config::Groups::kRagged] = tile.rows.end - origin.at[Config::Groups::kRagged];
    if constexpr (Config::kElastic) {
      region.room.at[Map::kLeadColumn] =
          lesser(region.room.at[Map::kLeadColumn], static_cast<int>(Config::Width::get(words)));
    }
    return region;
  }

  static EF_DEVICE void clear(Sums& sums) {
    EF_UNROLL
    for (auto& slab : sums) {
      EF_UNROLL
      for (auto& sum : slab) sum = 0;
    }
  }

  /// False only where work on this column of the region, and on all later ones, can be left out.
  static EF_DEVICE bool has_column([[maybe_unused]] const Region<Map>& region, [[maybe_unused]] int column) {
    if constexpr (Config::kElastic && Config::kRagged) return column < region.room.at[Map::kLeadColumn];
    return true;
  }

  /// Loads the inputs that the phase reads.
  template <int kPhase>
  static EF_DEVICE void load(Words words, const Region<Map>& region, Lane lane, int chunk, Inputs& inputs) {
    for_each(typename At<kPhase, typename Epilogue::Phases>::Inputs{}, [&]<int kSlot>() EF_LAMBDA {
      get<kSlot>(inputs).load(words, region, lane, 2 * first_slab(chunk), first_column(chunk));
    });
  }

  /// Calls `visit(chunk, inputs)` for each chunk. With kLoadsAhead, `ahead` already holds the first chunk's inputs.
  template <int kPhase, class Function>
  static EF_DEVICE void sweep(Words words, const Region<Map>& region, Lane lane, [[maybe_unused]] Sums& sums,
                              Inputs& ahead, Function&& visit) {
    const auto take = [&](int chunk) EF_LAMBDA {
      if constexpr (!Config::kLoadsAhead) load<kPhase>(words, region, lane, chunk, ahead);
      Inputs inputs = ahead;
      for_each(typename At<kPhase, typename Epilogue::Phases>::Inputs{},
               [&]<int kSlot>() EF_LAMBDA { get<kSlot>(inputs).trade(lane); });
      if (Config::kLoadsAhead && chunk + 1 < kCount) load<kPhase>(words, region, lane, chunk + 1, ahead);
      visit(chunk, inputs);
    };
    if constexpr (Config::kLoopsOverChunks) {
      EF_NO_UNROLL
      for (int chunk = 0; chunk < kCount; ++chunk) {
        take(chunk);
        bring_to_front(sums, chunk + 1);
      }
    } else {
      EF_UNROLL
      for (int chunk = 0; chunk < kCount; ++chunk) take(chunk);
    }
  }

  /// A loop cannot index registers, so with kLoopsOverChunks each chunk's sums move to the first one's place.
  static EF_DEVICE void bring_to_front(Sums& sums, int chunk) {
    constexpr int kRun = Config::kChunkColumns / 2;
    for_each(Range<kCount>{}, [&]<int kChunk>() EF_LAMBDA {
      if (kChunk == 0 || chunk != kChunk) return;
      EF_UNROLL
      for (int i = 0; i < Config::kChunkSlabs * Config::kAccumulators * kRun; ++i) {
        const int slab = i / kRun / Config::kAccumulators;
        const int place = i / kRun % Config::kAccumulators * Config::kColumns / 2 + i % kRun;
        sums[slab][place] = sums[first_slab(kChunk) + slab][place + first_column(kChunk) / 2];
        ptx::pin(sums[slab][place]);  // Or the moves would become selects, which every chunk runs.
      }
    });
  }

  /// The value of an index at one of the thread's rows, so many columns past the thread's first.
  template <int kSlot>
  static EF_DEVICE i64 index(Words words, const Region<Map>& region, Lane lane, int row, int column) {
    const At<kSlot, typename Epilogue::Indices> strides{};
    const auto start = region.origin + Map::position(lane.row(row), lane.first_column());
    return dot(strides, words, start.at) + dot(strides, words, Map::position(0, column).at);
  }

  /// What a printed epilogue reads of one element. Its row and group count from the chunk's corner.
  struct Element {
    Words words;
    const Region<Map>& region;
    Lane lane;
    const Sums& sums;
    const Inputs& inputs;
    int chunk, row, group, neighbour;

    /// Which of the thread's rows it lies in, and how far past the thread's first column.
    [[nodiscard]] EF_DEVICE int thread_row() const { return 2 * first_slab(chunk) + row; }
    [[nodiscard]] EF_DEVICE int column() const { return first_column(chunk) + group * 8 + neighbour; }
    /// Where its sums lie: in which slab, and where within it.
    [[nodiscard]] EF_DEVICE int home() const { return Config::kLoopsOverChunks ? 0 : chunk; }
    [[nodiscard]] EF_DEVICE int slab() const { return first_slab(home()) + row / 2; }
    [[nodiscard]] EF_DEVICE int place(int slot) const {
      return (slot * Config::kColumns + first_column(home()) + group * 8) / 2 + row % 2 * 2 + neighbour;
    }

    template <int kSlot>
    [[nodiscard]] EF_DEVICE Sum accumulator() const {
      return sums[slab()][place(kSlot)];
    }
    template <int kSlot>
    [[nodiscard]] EF_DEVICE auto input() const {
      return get<kSlot>(inputs).at(row, group, neighbour);
    }
    template <int kSlot>
    [[nodiscard]] EF_DEVICE i64 index() const {
      if constexpr (Epilogue::kDraws && Map::kPairsColumns &&
                    kIsCoordinate<Map::kLeadColumn, At<kSlot, typename Epilogue::Indices>>) {
        return paired_index(Chunks::index<kSlot>(words, region, lane, thread_row(), column() - neighbour), neighbour);
      } else {
        return Chunks::index<kSlot>(words, region, lane, thread_row(), column());
      }
    }
  };
};

}  // namespace einfuse::device
