// Runs the epilogue on a warpgroup's sums and stores the results, chunk by chunk.
#pragma once

#include "epilogue/phases.hpp"
#include "finish/staged_output.hpp"
#include "ptx/thread.hpp"
#include "rows/reducer.hpp"
#include "tile/chunks.hpp"

namespace einfuse::device {

template <class Config>
class Finisher {
  using Chunk = Chunks<Config>;
  using Map = typename Chunk::Map;
  using Epilogue = typename Config::Graph;
  using Inputs = typename Chunk::Inputs;

  static constexpr int kInputs = Epilogue::Inputs::kSize;
  static constexpr int kOutputs = Epilogue::Outputs::kSize;
  static constexpr int kLastPhase = Epilogue::Phases::kSize - 1;
  static constexpr bool kPicksRows = Config::Groups::kPicksRows;

  using Reducer = Select<kSame<typename Config::Rows, void>, NoRows, RowReducer<Config>>;
  using Rows = typename Reducer::Values;
  template <int kSlot>
  using Output = StagedOutput<Map, At<kSlot, typename Epilogue::Outputs>, At<kSlot, typename Config::OutputLayouts>>;
  template <int kSlot>
  using Values = At<kSlot, typename Config::ResultTypes>[8];
  using Results = Table<kOutputs, Values>;

 public:
  static constexpr bool kReduces = !kSame<typename Config::Rows, void>;
  using Sums = typename Chunk::Sums;

  /// Where rows span a cluster, one thread calls it before it publishes the block's barriers.
  static EF_DEVICE void set_up(Words words) { Reducer::set_up(words); }

  /// Or the first store would wait for its tensor map.
  static EF_DEVICE void prefetch_maps(const TensorMap* maps) {
    for_each(Range<kOutputs>{}, [&]<int kSlot>() EF_LAMBDA { Output<kSlot>::prefetch_maps(maps); });
  }

  /// Each `group` of the block's has staging buffers and a named barrier of its own.
  EF_DEVICE Finisher(const TensorMap* maps, Words words, Lane lane, int group)
      : maps_(maps),
        words_(words),
        lane_(lane),
        buffers_(ptx::shared_base() + static_cast<u32>(Config::StagingOffset::get(words) +
                                                       group * Config::Buffers::get(words) * Config::kBufferBytes)),
        barrier_(1 + group),
        reducer_(words, lane) {}

  [[nodiscard]] EF_DEVICE int barrier() const { return barrier_; }

  /// Asks for the region's inputs to be brought into L2. Too long before `finish`, the operands would push them out
  /// again.
  EF_DEVICE void prefetch(const Region<Map>& region) const {
    for_each(Range<kInputs>{}, [&]<int kSlot>() EF_LAMBDA {
      using Access = At<kSlot, typename Config::InputAccesses>;
      if constexpr (Access::kRowStep > 0) {
        prefetch_input<Map, At<kSlot, typename Epilogue::Inputs>, Config::kSlabs * Lane::kSlabRows, Config::kColumns,
                       Access::kRowStep, Access::kColumnStep>(words_, region, lane_);
      }
    });
  }

  /// Starts to load the region's first inputs, so that they arrive while its product is computed.
  template <bool kPrefetches = true>
  EF_DEVICE void prepare(const Region<Map>& region) {
    if constexpr (kPrefetches) prefetch(region);
    reducer_.prepare(region);
    if constexpr (Config::kLoadsAhead) Chunk::template load<kLastPhase>(words_, region, lane_, 0, ahead_);
  }

  /// Leaves out the chunks for which `owns(chunk)` is false. It may overwrite the sums.
  template <class Owns>
  EF_DEVICE void finish(const Region<Map>& region, Sums& sums, Owns&& owns) {
    Rows rows{};
    if constexpr (kReduces) {
      // The copy takes over the sums' registers.
      Sums held;
      constexpr int kSlabSums = sizeof(held[0]) / sizeof(held[0][0]);
      EF_UNROLL
      for (int i = 0; i < Config::kSlabs * kSlabSums; ++i) {
        held[i / kSlabSums][i % kSlabSums] = sums[i / kSlabSums][i % kSlabSums];
      }
      reducer_.reduce(region, held, rows);
      if constexpr (kOutputs > 0) store(region, held, rows, owns);
    } else {
      store(region, sums, rows, owns);
    }
  }

  /// The block's shared memory must outlive the stores that read it.
  EF_DEVICE void close() const {
    if constexpr (Config::kStoresByTma) ptx::tma_wait_until_read<0>();
  }

 private:
  struct Element : Chunk::Element {
    Results& results;
    int result;

    template <int kSlot, class Value>
    EF_DEVICE void store(Value value) {
      get<kSlot>(results)[result] = value;
    }
  };

  [[nodiscard]] EF_DEVICE SharedAddress buffer() const { return buffers_ + turn_ * Config::kBufferBytes; }

  template <class Owns>
  EF_DEVICE void store(const Region<Map>& region, Sums& sums, Rows& rows, Owns& owns) {
    const auto store_chunk = [&](int chunk, const Inputs& inputs) EF_LAMBDA {
      if (!owns(chunk) || !Chunk::has_column(region, Chunk::first_column(chunk))) return;
      if (kPicksRows && region.room.at[0] <= Chunk::first_slab(chunk) * Lane::kSlabRows) return;
      EF_UNROLL
      for (int slab = 0; slab < Config::kChunkSlabs; ++slab) {
        EF_UNROLL
        for (int group = 0; group + 2 <= Chunk::kGroups; group += 2) {
          // Only a small kernel's tile can be this narrow, and branches keep groups from overlapping.
          if (Config::kSplitsInCluster && chunk == 0 && group > 0 && !Chunk::has_column(region, 8 * group)) break;
          stage<2>(region, sums, rows, inputs, chunk, slab, group);
        }
        if constexpr (Chunk::kGroups % 2 == 1) stage<1>(region, sums, rows, inputs, chunk, slab, Chunk::kGroups - 1);
      }
      const auto corner = Map::position(Chunk::first_slab(chunk) * Lane::kSlabRows, Chunk::first_column(chunk));
      drain(region.from(corner));
    };
    Chunk::template sweep<kLastPhase>(words_, region, lane_, sums, ahead_, store_chunk);
  }

  /// Computes kGroups groups of 8 columns of one of the chunk's slabs, and writes them to the buffer.
  template <int kGroups>
  EF_DEVICE void stage(const Region<Map>& region, const Sums& sums, [[maybe_unused]] Rows& rows, const Inputs& inputs,
                       int chunk, int slab, int group) const {
    Results results;
    EF_UNROLL
    for (int i = 0; i < 4 * kGroups; ++i) {
      Element element{
          {words_, region, lane_, sums, inputs, chunk, 2 * slab + i / 2 % 2, group + i / 4, i % 2}, results, i};
      if constexpr (kReduces) {
        Epilogue::template run<kLastPhase>(words_, rows[element.thread_row()], element);
      } else {
        Epilogue::template run<0>(words_, element);
      }
    }
    for_each(Range<kOutputs>{}, [&]<int kSlot>() EF_LAMBDA {
      Output<kSlot>::template write<kGroups>(buffer(), lane_, slab, group * 8, get<kSlot>(results));
    });
  }

  EF_DEVICE void wait_for_next_buffer() const {
    const auto buffers = static_cast<int>(Config::Buffers::get(words_));
    if (buffers == 2) ptx::tma_wait_until_read<0>();
    if (buffers == 3) ptx::tma_wait_until_read<1>();
    if (buffers > 3) ptx::tma_wait_until_read<2>();
  }

  /// TMA would store such a chunk's last rows over the next group's, so threads store it.
  static EF_DEVICE bool is_cut(const Region<Map>& chunk) {
    if constexpr (Config::Groups::kInColumns) return chunk.room.at[Map::kLeadColumn] < Config::kChunkColumns;
    return kPicksRows && chunk.room.at[0] < Config::kChunkSlabs * Lane::kSlabRows;
  }

  /// All wait at the next barrier for the warp that issues a store, so the warps share the outputs.
  EF_DEVICE void issue_stores(const Region<Map>& chunk) const {
    constexpr int kWarps = Lane::kWarpgroupThreads / 32;
    // Unless the compiler sees that a warp's threads agree here, it keeps the main loop out of uniform registers.
    const auto warp = static_cast<int>(ptx::shuffle(lane_.thread / 32, 0));
    if (warp >= kOutputs || !ptx::elect()) return;
    for_each(Range<kOutputs>{}, [&]<int kSlot>() EF_LAMBDA {
      if constexpr (Output<kSlot>::kUsesTma) {
        if (warp == kSlot % kWarps && !is_cut(chunk)) Output<kSlot>::drain_by_tma(maps_, words_, buffer(), chunk);
      }
    });
    ptx::tma_commit_stores();
  }

  /// One barrier serves twice: past it, this buffer is written and the next one is free.
  EF_DEVICE void drain(const Region<Map>& chunk) {
    if constexpr (Config::kStoresByTma) {
      ptx::fence_async_proxy();
      wait_for_next_buffer();
    }
    ptx::sync_named<Lane::kWarpgroupThreads>(barrier_);
    if constexpr (Config::kStoresByTma) issue_stores(chunk);
    for_each(Range<kOutputs>{}, [&]<int kSlot>() EF_LAMBDA {
      if constexpr (!Output<kSlot>::kUsesTma || kPicksRows) {
        if (!Output<kSlot>::kUsesTma || is_cut(chunk)) Output<kSlot>::drain_by_threads(words_, buffer(), chunk, lane_);
      }
    });
    turn_ = turn_ + 1 == Config::Buffers::get(words_) ? 0 : turn_ + 1;
  }

  const TensorMap* maps_;
  Words words_;
  Lane lane_;
  SharedAddress buffers_;
  int barrier_;
  int turn_ = 0;
  Reducer reducer_;
  Inputs ahead_{};
};

}  // namespace einfuse::device
