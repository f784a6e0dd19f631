// Runs the epilogue on a warpgroup's sums and stores the results, chunk by chunk.
#pragma once

#include "epilogue/phases.hpp"
#include "ptx/thread.hpp"
#include "tile/staged_output.hpp"

namespace einfuse::device {

/// How an input is read: see InputChunk and prefetch_input. Steps of 0 ask for no prefetch.
template <bool kPairedValue, int kRowStepValue, int kColumnStepValue>
struct InputAccess {
  static constexpr bool kPaired = kPairedValue;
  static constexpr int kRowStep = kRowStepValue;
  static constexpr int kColumnStep = kColumnStepValue;
};

/// A warpgroup holds kSlabs slabs of sums. Each has kAccumulators products side by side, kColumns wide each.
template <class Config>
class Finisher {
  using Map = TileMap<typename Config::Modes>;
  using Epilogue = typename Config::Graph;
  using Sum = typename Config::Sum;

  static constexpr int kInputs = Epilogue::Inputs::kSize;
  static constexpr int kOutputs = Epilogue::Outputs::kSize;
  static constexpr int kChunkGroups = Config::kChunkColumns / 8;
  static constexpr int kChunksAcross = Config::kColumns / Config::kChunkColumns;
  static constexpr int kChunks = Config::kSlabs / Config::kChunkSlabs * kChunksAcross;

  template <int kSlot>
  using Input = InputChunk<Map, At<kSlot, typename Epilogue::Inputs>,
                           At<kSlot, typename Config::InputAccesses>::kPaired, 2 * Config::kChunkSlabs, kChunkGroups>;
  using Inputs = Table<kInputs, Input>;
  template <int kSlot>
  using Output = StagedOutput<Map, At<kSlot, typename Epilogue::Outputs>, At<kSlot, typename Config::OutputLayouts>>;
  template <int kSlot>
  using Values = At<kSlot, typename Config::ResultTypes>[8];
  using Results = Table<kOutputs, Values>;

 public:
  using Sums = Sum[Config::kSlabs][Config::kAccumulators * Config::kColumns / 2];

  /// `buffers` is this warpgroup's own staging memory, and `barrier` its own named barrier.
  EF_DEVICE Finisher(const TensorMap* maps, Words words, Lane lane, SharedAddress buffers, int barrier)
      : maps_(maps), words_(words), lane_(lane), buffers_(buffers), barrier_(barrier) {}

  /// Starts to fetch the part's inputs, so that they arrive while its product is computed.
  EF_DEVICE void prepare(const Part<Map>& part) {
    for_each(Range<kInputs>{}, [&]<int kSlot>() EF_LAMBDA {
      using Access = At<kSlot, typename Config::InputAccesses>;
      if constexpr (Access::kRowStep > 0) {
        prefetch_input<Map, At<kSlot, typename Epilogue::Inputs>, Config::kSlabs * Lane::kSlabRows, Config::kColumns,
                       Access::kRowStep, Access::kColumnStep>(words_, part, lane_);
      }
    });
    if constexpr (Config::kLoadsAhead) load_inputs(part, 0, ahead_);
  }

  EF_DEVICE void finish(const Part<Map>& part, const Sums& sums) {
    EF_UNROLL
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if constexpr (!Config::kLoadsAhead) load_inputs(part, chunk, ahead_);
      const Inputs inputs = ahead_;
      if (Config::kLoadsAhead && chunk + 1 < kChunks) load_inputs(part, chunk + 1, ahead_);
      EF_UNROLL
      for (int slab = 0; slab < Config::kChunkSlabs; ++slab) {
        EF_UNROLL
        for (int group = 0; group + 2 <= kChunkGroups; group += 2) stage<2>(part, sums, inputs, chunk, slab, group);
        if constexpr (kChunkGroups % 2 == 1) stage<1>(part, sums, inputs, chunk, slab, kChunkGroups - 1);
      }
      const auto corner = Map::position(first_slab(chunk) * Lane::kSlabRows, first_column(chunk));
      drain(Part<Map>(words_, part.origin + corner));
    }
  }

  /// The block's shared memory must outlive the stores that read it.
  EF_DEVICE void close() const {
    if constexpr (Config::kStoresByTma) {
      if (lane_.thread == 0) ptx::tma_wait_until_read<0>();
    }
  }

 private:
  /// One element, as the printed epilogue sees it. Its row and group count from the chunk's corner.
  struct Element {
    const Finisher& finisher;
    const Part<Map>& part;
    const Sums& sums;
    const Inputs& inputs;
    Results& results;
    int chunk, row, group, neighbour, result;

    template <int kSlot>
    [[nodiscard]] EF_DEVICE Sum accumulator() const {
      const int column = kSlot * Config::kColumns + first_column(chunk) + group * 8;
      return sums[first_slab(chunk) + row / 2][column / 2 + row % 2 * 2 + neighbour];
    }
    template <int kSlot>
    [[nodiscard]] EF_DEVICE auto input() const {
      return get<kSlot>(inputs).at(row, group, neighbour);
    }
    template <int kSlot>
    [[nodiscard]] EF_DEVICE i64 index() const {
      const At<kSlot, typename Epilogue::Indices> strides{};
      const Lane lane = finisher.lane_;
      const auto start = part.origin + Map::position(lane.row(2 * first_slab(chunk) + row), lane.first_column());
      const auto step = Map::position(0, first_column(chunk) + group * 8 + neighbour);
      return dot(strides, finisher.words_, start.at) + dot(strides, finisher.words_, step.at);
    }
    template <int kSlot, class Value>
    EF_DEVICE void store(Value value) {
      get<kSlot>(results)[result] = value;
    }
  };

  static EF_DEVICE int first_slab(int chunk) { return chunk / kChunksAcross * Config::kChunkSlabs; }
  static EF_DEVICE int first_column(int chunk) { return chunk % kChunksAcross * Config::kChunkColumns; }
  [[nodiscard]] EF_DEVICE SharedAddress buffer() const { return buffers_ + turn_ * Config::kBufferBytes; }

  EF_DEVICE void load_inputs(const Part<Map>& part, int chunk, Inputs& inputs) const {
    for_each(Range<kInputs>{}, [&]<int kSlot>() EF_LAMBDA {
      get<kSlot>(inputs).load(words_, part, lane_, 2 * first_slab(chunk), first_column(chunk));
    });
  }

  /// Computes kGroups groups of 8 columns of one of the chunk's slabs, and writes them to the buffer.
  template <int kGroups>
  EF_DEVICE void stage(const Part<Map>& part, const Sums& sums, const Inputs& inputs, int chunk, int slab,
                       int group) const {
    Results results;
    EF_UNROLL
    for (int i = 0; i < 4 * kGroups; ++i) {
      Element element{*this, part, sums, inputs, results, chunk, 2 * slab + i / 2 % 2, group + i / 4, i % 2, i};
      Epilogue::template run<0>(words_, element);
    }
    for_each(Range<kOutputs>{}, [&]<int kSlot>() EF_LAMBDA {
      Output<kSlot>::template write<kGroups>(buffer(), lane_, slab, group * 8, get<kSlot>(results));
    });
  }

  /// One barrier serves twice: past it, this buffer is written and the next one is free.
  EF_DEVICE void drain(const Part<Map>& chunk) {
    if constexpr (Config::kStoresByTma) {
      ptx::fence_async_proxy();
      if (lane_.thread == 0) ptx::tma_wait_until_read<Config::kBuffers - 2>();
    }
    ptx::sync_named<Lane::kWarpgroupThreads>(barrier_);
    if constexpr (Config::kStoresByTma) {
      if (lane_.thread == 0) {
        for_each(Range<kOutputs>{}, [&]<int kSlot>() EF_LAMBDA {
          if constexpr (Output<kSlot>::kUsesTma) Output<kSlot>::drain_by_tma(maps_, words_, buffer(), chunk);
        });
        ptx::tma_commit_stores();
      }
    }
    for_each(Range<kOutputs>{}, [&]<int kSlot>() EF_LAMBDA {
      if constexpr (!Output<kSlot>::kUsesTma) Output<kSlot>::drain_by_threads(words_, buffer(), chunk, lane_);
    });
    turn_ = turn_ + 1 == Config::kBuffers ? 0 : turn_ + 1;
  }

  const TensorMap* maps_;
  Words words_;
  Lane lane_;
  SharedAddress buffers_;
  int barrier_;
  int turn_ = 0;
  Inputs ahead_;
};

}  // namespace einfuse::device
