// Runs the phases of an epilogue that reduce along a tile's rows, on the sums in registers.
//
// A row is cut into parts, one for each warpgroup that holds some of it. Such an epilogue declares what
// epilogue/phases.hpp lists, except Reductions, and also:
//
//   struct Summary         a part's statistics, which the other parts need
//   struct Row : Summary   all values that are the same along a part of a row
//   RowInputs, RowOutputs  the Ints of the inputs, and the List of the outputs, that have one element for each row
//   open<kPhase>(words, row, at)   once for each row: ends the last phase's reductions and starts this one's
//   run<kPhase>(words, row, at)    once for each element, or for each part
//
// The last phase is the Finisher's, which stores the full results. With kRanks above 0 there are none: the phase before
// it leaves the values of a selection in place of the first sums, and the last two row outputs take the candidates.
#pragma once

#include "epilogue/phases.hpp"
#include "rows/exchange.hpp"
#include "rows/top.hpp"
#include "tile/chunks.hpp"
#include "tile/lanes.hpp"

namespace einfuse::device {

/// What a phase runs over.
enum class Over {
  kColumns,
  kNewSummaries,  ///< The parts, once they have exchanged their summaries.
  kSummaries,     ///< The parts again.
};

template <Over kOverValue, class InputSlots>
struct RowPhase {
  static constexpr Over kOver = kOverValue;
  using Inputs = InputSlots;
};

/// Config::Rows declares kMode, the one mode along the columns, and Parts, how many parts meet in the kernel: at most
/// kMostParts. With kStoresParts, each part has its own element of each row output.
template <class Config>
class RowReducer {
  using Chunk = Chunks<Config>;
  using Map = typename Chunk::Map;
  using Epilogue = typename Config::Graph;
  using Rows = typename Config::Rows;
  using Sums = typename Chunk::Sums;
  using Summary = typename Epilogue::Summary;

  static constexpr int kRows = 2 * Config::kSlabs;
  static constexpr int kLastPhase = Epilogue::Phases::kSize - 1;

  struct alignas(16) Message {
    Summary rows[kRows];
  };
  using Mail = Exchange<Config, Message>;

  template <int kSlot>
  using RowInput = InputChunk<Map, At<kSlot, typename Epilogue::Inputs>, Read::kSingles, kRows, 1>;

 public:
  using Values = typename Epilogue::Row[kRows];

  static EF_DEVICE void set_up(Words words) { Mail::set_up(words); }

  EF_DEVICE RowReducer(Words words, Lane lane) : words_(words), lane_(lane) {}

  EF_DEVICE void prepare(const Region<Map>& region) {
    for_each(typename Epilogue::RowInputs{},
             [&]<int kSlot>() EF_LAMBDA { get<kSlot>(row_inputs_).load(words_, region, lane_, 0, 0); });
  }

  /// Stores the row outputs, and leaves in `held` and `rows` what the last phase needs.
  EF_DEVICE void reduce(const Region<Map>& region, Sums& held, Values& rows) {
    Message received[Mail::kReceived];
    for_each(Range<kLastPhase + 1>{}, [&]<int kPhase>() EF_LAMBDA {
      EF_UNROLL
      for (int row = 0; row < kRows; ++row) {
        RowView view{*this, region, row};
        Epilogue::template open<kPhase>(words_, rows[row], view);
      }
      constexpr Over kOver = At<kPhase, typename Epilogue::Phases>::kOver;
      if constexpr (kOver == Over::kNewSummaries) exchange(region, rows, received);
      if constexpr (kOver != Over::kColumns) {
        run_over_parts<kPhase>(received, rows);
      } else if constexpr (kPhase < kLastPhase) {
        run_over_columns<kPhase>(region, held, rows);
      }
    });
    if constexpr (Epilogue::kRanks > 0) select(region, held);
  }

 private:
  [[nodiscard]] EF_DEVICE int number_of(const Region<Map>& region) const {
    u32 part = region.origin.at[Rows::kMode];
    Config::Width::take_digit(words_, part);
    return static_cast<int>(part);
  }

  /// How many columns of the row lie in that part.
  [[nodiscard]] EF_DEVICE int columns_in(int part) const {
    if constexpr (!Config::kRagged) return Config::kColumns;
    const int length = static_cast<int>(At<Rows::kMode, typename Config::Modes>::Extent::get(words_));
    const int width = static_cast<int>(Config::Width::get(words_));
    return maximum(lesser(length - part * width, width), 0);
  }

  struct RowView {
    const RowReducer& reducer;
    const Region<Map>& region;
    int row;

    template <int kSlot>
    [[nodiscard]] EF_DEVICE auto input() const {
      return get<kSlot>(reducer.row_inputs_).at(row, 0, 0);
    }
    template <int kSlot>
    [[nodiscard]] EF_DEVICE i64 index() const {
      return Chunk::template index<kSlot>(reducer.words_, region, reducer.lane_, row, 0);
    }

    [[nodiscard]] EF_DEVICE int columns() const { return reducer.columns_in(reducer.number_of(region)); }

    /// Merges the values of a quad's lanes. Each gets the same bits, since merging two values commutes.
    template <class Reduction, class Value>
    [[nodiscard]] EF_DEVICE Value across_lanes(Value value) const {
      EF_UNROLL
      for (int mask = 1; mask < kQuadLanes; mask *= 2) value = Reduction::merge(value, from_other_lane(value, mask));
      return value;
    }

    template <int kSlot, class Value>
    EF_DEVICE void store(Value value, int rank = 0) const {
      using Tensor = At<kSlot, typename Epilogue::RowOutputs>;
      const auto step = Map::position(reducer.lane_.row(row), 0);
      auto position = region.origin + step;
      position.at[Rows::kMode] = reducer.number_of(region);
      const bool mine = reducer.lane_.first_column() == 0 && (Rows::kStoresParts || position.at[Rows::kMode] == 0);
      const i64 offset = dot(typename Tensor::Strides{}, reducer.words_, position.at) + rank;
      ptx::store_global(Tensor::address(reducer.words_, offset), convert<typename Tensor::Element>(value),
                        mine && Map::inside(region.room, step));
    }
  };

  /// Adds a value to a reduction, unless it lies beyond the row.
  struct Term {
    bool counts;

    template <class Reduction, class Value>
    EF_DEVICE void reduce(Value& total, Value value) const {
      total = counts ? Reduction::merge(total, value) : total;
    }
  };

  struct ColumnView : Chunk::Element, Term {
    Sums& held;

    /// Replaces one of the element's sums for the later phases.
    template <int kSlot, class Value>
    EF_DEVICE void keep(Value value) const {
      held[this->slab()][this->place(kSlot)] = bit_cast<typename Config::Sum>(value);
    }
  };

  struct PartView : Term {
    const Summary& summary;
    int width;

    [[nodiscard]] EF_DEVICE int columns() const { return width; }
  };

  template <int kPhase>
  EF_DEVICE void run_over_columns(const Region<Map>& region, Sums& held, Values& rows) const {
    // Comparing again in each phase is cheaper than holding a predicate for each column.
    const int room = ptx::opaque(region.room.at[Rows::kMode] - lane_.first_column());
    typename Chunk::Inputs ahead{};
    if constexpr (Config::kLoadsAhead) Chunk::template load<kPhase>(words_, region, lane_, 0, ahead);
    Chunk::template sweep<kPhase>(words_, region, lane_, held, ahead, [&](int chunk, const auto& inputs) EF_LAMBDA {
      if (!Chunk::has_column(region, Chunk::first_column(chunk))) return;
      constexpr int kChunkRows = 2 * Config::kChunkSlabs;
      EF_UNROLL
      for (int i = 0; i < 2 * Chunk::kGroups * kChunkRows; ++i) {
        const int column = i / kChunkRows;
        const typename Chunk::Element element{words_, region,         lane_,      held,      inputs,
                                              chunk,  i % kChunkRows, column / 2, column % 2};
        ColumnView view{element, {!Config::kRagged || element.column() < room}, held};
        Epilogue::template run<kPhase>(words_, rows[element.thread_row()], view);
      }
    });
  }

  EF_DEVICE void select(const Region<Map>& region, const Sums& held) const {
    constexpr int kValues = Epilogue::RowOutputs::kSize - 2;
    const int room = Config::kRagged ? region.room.at[Rows::kMode] - lane_.first_column() : Config::kColumns;
    RowRanks<kRows, Config::kColumns> ranks(lane_.first_column(), room, [&](int row, int column) EF_LAMBDA {
      return bit_cast<f32>(held[row / 2][column / 8 * 4 + row % 2 * 2 + column % 2]);
    });
    EF_NO_UNROLL
    for (int rank = 0; rank < Epilogue::kRanks; ++rank) {
      EF_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const auto winner = ranks.take(row);
        const RowView view{*this, region, row};
        view.template store<kValues>(winner.value, rank);
        view.template store<kValues + 1>(region.origin.at[Rows::kMode] + winner.column, rank);
      }
    }
  }

  EF_DEVICE void exchange(const Region<Map>& region, const Values& rows, Message (&received)[Mail::kReceived]) {
    Message message{};
    EF_UNROLL
    for (int row = 0; row < kRows; ++row) message.rows[row] = rows[row];
    mail_.swap(words_, number_of(region), message, received);
  }

  template <int kPhase>
  EF_DEVICE void run_over_parts(const Message (&received)[Mail::kReceived], Values& rows) const {
    EF_UNROLL
    for (int i = 0; i < Mail::kReceived * kRows; ++i) {
      const int round = i / kRows;
      const int part = round * kQuadLanes + (lane_.thread & (kQuadLanes - 1));
      PartView view{{part < Mail::parts(words_)}, received[round].rows[i % kRows], columns_in(part)};
      Epilogue::template run<kPhase>(words_, rows[i % kRows], view);
    }
  }

  Words words_;
  Lane lane_;
  Mail mail_;
  Table<Epilogue::Inputs::kSize, RowInput> row_inputs_;
};

/// Takes the reducer's place where the epilogue is pointwise.
struct NoRows {
  struct Values {};

  static EF_DEVICE void set_up(Words) {}
  EF_DEVICE NoRows(Words, Lane) {}
  template <class Map>
  EF_DEVICE void prepare(const Region<Map>&) {}
};

}  // namespace einfuse::device
