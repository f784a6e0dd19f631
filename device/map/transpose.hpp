// A pointwise map whose tensors disagree on the fastest mode.
//
// The modes form two axes: Columns starts with the outputs' fastest modes, Rows with those of the staged inputs. A
// block takes a rectangle of them, so short modes share a tile and none is padded. It reads the staged inputs along
// Rows into shared memory, then runs the epilogue along Columns. Each row's and column's place is worked out once, in a
// table, so that an element costs an addition however many modes there are.
#pragma once

#include "map/chunk.hpp"
#include "ptx/thread.hpp"

namespace einfuse::device::map {

/// An input that passes through shared memory: column by column, kPitch bytes apart, from byte kOffset on.
template <int kInputSlot, int kOffset, int kPitch>
struct Stage {
  static constexpr int kSlot = kInputSlot;
  static EF_DEVICE SharedAddress address(u32 column, u32 row_bytes) {
    return ptx::shared_base() + kOffset + column * kPitch + row_bytes;
  }
};

/// Deals a tile's chunks to threads, such that a warp's access covers long runs. Chunks lie along kLength.
template <int kThreads, int kLength, int kVector, int kBreadth>
struct Deal {
  static constexpr int kRun = lesser(kLength / kVector, 32 / lesser(kVector, 4));
  static constexpr int kThreadsAlong = kRun * kBreadth < kThreads ? kThreads / kBreadth : kRun;
  static constexpr int kThreadsAcross = kThreads / kThreadsAlong;
  static constexpr int kItemsAlong = kLength / kVector / kThreadsAlong;
  static constexpr int kItems = kItemsAlong * (kBreadth / kThreadsAcross);

  static EF_DEVICE u32 along(int item) {
    return (static_cast<u32>(ptx::thread_index()) % kThreadsAlong + item % kItemsAlong * kThreadsAlong) * kVector;
  }
  static EF_DEVICE u32 across(int item) {
    return static_cast<u32>(ptx::thread_index()) / kThreadsAlong + item / kItemsAlong * kThreadsAcross;
  }
};

/// Besides what Chunk needs, Config has:
///   kThreads, kTileColumns, kTileRows
///   kUnrolled        whether a thread has all its chunks in flight at once, or takes them one by one
///   Columns, Rows    axes of single elements
///   Stages           a Stage per staged input, each read in aligned vectors of kStagedVector elements
///   DirectInputs     the other inputs
///   FastTiles        a Divisor: the tiles along the axis that neighbouring blocks follow, Rows if RowsAreFast
template <class Config, class Epilogue>
class Transpose {
 public:
  static EF_DEVICE void run(const TensorMap*, Words words) {
    u32 slow = ptx::block_index();
    const u32 fast = Config::FastTiles::take_digit(words, slow);
    const bool rows_are_fast = Config::RowsAreFast::get(words) != 0;
    const u32 first_column = (rows_are_fast ? slow : fast) * kColumns;
    const u32 first_row = (rows_are_fast ? fast : slow) * kRows;
    fill_table(words, first_column, first_row);
    ptx::sync_block();
    ptx::wait_for_earlier_kernels();
    ptx::release_next_kernel();

    const u32 columns = Config::Columns::length(words) - first_column;
    const u32 rows = Config::Rows::length(words) - first_row;
    if constexpr (Config::kUnrolled) {
      Work chunks[Writing::kItems];
      EF_UNROLL
      for (int item = 0; item < Writing::kItems; ++item) load_direct(chunks[item], words, item);
      stage_inputs();
      EF_UNROLL
      for (int item = 0; item < Writing::kItems; ++item) finish(chunks[item], words, item, columns, rows);
    } else {
      stage_inputs();
      EF_NO_UNROLL
      for (int item = 0; item < Writing::kItems; ++item) {
        Work chunk;
        load_direct(chunk, words, item);
        finish(chunk, words, item, columns, rows);
      }
    }
  }

 private:
  using Work = Chunk<Config, Epilogue>;
  using Here = Place<Epilogue>;

  static constexpr int kColumns = Config::kTileColumns;
  static constexpr int kRows = Config::kTileRows;
  using Reading = Deal<Config::kThreads, kRows, Config::kStagedVector, kColumns>;
  using Writing = Deal<Config::kThreads, kColumns, Config::kVector, kRows>;

  /// The table opens shared memory. Its lines are the tile's columns, then its rows.
  static EF_DEVICE SharedAddress table_address(int entry, u32 line) {
    return ptx::shared_base() + (entry * (kColumns + kRows) + line) * u32{sizeof(u64)};
  }

  /// Positions past the axis's end repeat its last chunk, so that loads need no predicate.
  template <class Axis, int kVector>
  static EF_DEVICE Here clamped_offset(Words words, u32 position) {
    const u32 last = Axis::length(words) - kVector + position % kVector;
    return Axis::template offset<Epilogue>(words, lesser(position, last), 0);
  }

  static EF_DEVICE void fill_table(Words words, u32 first_column, u32 first_row) {
    EF_NO_UNROLL
    for (u32 line = ptx::thread_index(); line < kColumns + kRows; line += Config::kThreads) {
      const Here place =
          line < kColumns
              ? Here::origin(words, 0) +
                    clamped_offset<typename Config::Columns, Config::kVector>(words, first_column + line)
              : clamped_offset<typename Config::Rows, Config::kStagedVector>(words, first_row + line - kColumns);
      EF_UNROLL
      for (int entry = 0; entry < Here::kEntries; ++entry) {
        ptx::store_shared(table_address(entry, line), place.entries[entry]);
      }
    }
  }

  static EF_DEVICE u64 look_up(int entry, u32 column, u32 row) {
    return ptx::load_shared<u64>(table_address(entry, column)) +
           ptx::load_shared<u64>(table_address(entry, kColumns + row));
  }

  static EF_DEVICE Here place_of(u32 column, u32 row) {
    Here place{{}, Config::kVector};
    EF_UNROLL
    for (int entry = 0; entry < Here::kEntries; ++entry) place.entries[entry] = look_up(entry, column, row);
    return place;
  }

  static EF_DEVICE void load_direct(Work& chunk, Words words, int item) {
    chunk.load(typename Config::DirectInputs{}, words, place_of(Writing::along(item), Writing::across(item)));
  }

  static EF_DEVICE void stage_inputs() {
    for_each(typename Config::Stages{}, [&]<class Stage>() EF_LAMBDA { stage<Stage>(); });
    if constexpr (Config::Stages::kSize > 0) ptx::sync_block();
  }

  /// Computes and stores a chunk, if it lies within the tile's first `columns` and `rows`.
  static EF_DEVICE void finish(Work& chunk, Words words, int item, u32 columns, u32 rows) {
    const u32 column = Writing::along(item);
    const u32 row = Writing::across(item);
    for_each(typename Config::Stages{}, [&]<class Stage>() EF_LAMBDA { fetch<Stage>(chunk, column, row); });
    Here place = place_of(column, row);
    if (column >= columns || row >= rows) place.count = 0;
    typename Work::Totals none;
    chunk.template run<0>(Range<Epilogue::Outputs::kSize>{}, words, place, none);
  }

  template <class Stage>
  static EF_DEVICE void stage() {
    constexpr u32 kElementBytes = sizeof(typename At<Stage::kSlot, typename Epilogue::Inputs>::Element);
    constexpr int kBytes = kElementBytes * Config::kStagedVector;
    // The pitch is an odd number of words or elements, which spreads a column's neighbours over the banks but rules out
    // vectors.
    constexpr int kStoreBytes = lesser<int>(kBytes, kElementBytes > 4 ? kElementBytes : 4);
    using Loaded = Vector<Bits<kStoreBytes>, kBytes / kStoreBytes>;
    Loaded loaded[Reading::kItems];
    EF_UNROLL
    for (int item = 0; item < Reading::kItems; ++item) {
      loaded[item] = ptx::load_global<Loaded>(look_up(Stage::kSlot, Reading::across(item), Reading::along(item)));
    }
    EF_UNROLL
    for (int item = 0; item < Reading::kItems; ++item) {
      const SharedAddress address = Stage::address(Reading::across(item), Reading::along(item) * kElementBytes);
      EF_UNROLL
      for (int i = 0; i < kBytes / kStoreBytes; ++i) {
        ptx::store_shared(address + i * kStoreBytes, loaded[item].elements[i]);
      }
    }
  }

  template <class Stage>
  static EF_DEVICE void fetch(Work& chunk, u32 column, u32 row) {
    using Piece = typename Work::template Input<Stage::kSlot>::Piece;
    EF_UNROLL
    for (int i = 0; i < Config::kVector; ++i) {
      get<Stage::kSlot>(chunk.inputs).pieces[i] =
          ptx::load_shared<Piece>(Stage::address(column + i, row * u32{sizeof(Piece)}));
    }
  }
};

}  // namespace einfuse::device::map
