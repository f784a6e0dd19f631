// Pointwise maps and reductions, straight from global memory to global memory.
//
// A row is a position along the Kept axis; its elements lie along the Reduced axis, which a pointwise map lacks.
// kLanes threads share a row and take its chunks in turn, once for each phase. Chunks lie along the Reduced axis if
// kAlongReduced, and a row's lanes are then neighbouring threads; otherwise chunks and threads lie along the Kept axis.
//
// In either layout a row is summed as interleaved strands, one per lane and element of a chunk along it, which merge as
// a balanced tree. So the bits depend on the number of strands alone.
#pragma once

#include "map/chunk.hpp"
#include "map/stash.hpp"
#include "ptx/thread.hpp"
#include "tile/groups.hpp"
#include "tile/lanes.hpp"
#include "tile/lookup.hpp"

namespace einfuse::device::map {

/// Merges kCount values, a power of two: neighbours first.
template <class Reduction, int kCount, class Value>
EF_DEVICE Value merge_tree(const Value* values) {
  if constexpr (kCount == 1) {
    return values[0];
  } else {
    return Reduction::merge(merge_tree<Reduction, kCount / 2>(values),
                            merge_tree<Reduction, kCount / 2>(values + kCount / 2));
  }
}

/// Input kSlot lies where input kIndexSlot says.
template <int kSlotValue, int kIndexSlotValue, class LookupType>
struct IndexedInput : LookupType {
  static constexpr int kSlot = kSlotValue;
  static constexpr int kIndexSlot = kIndexSlotValue;
};

/// Besides what Chunk needs, Config has:
///   kThreads, kLanes, kAlongReduced
///   kRows, kSteps     a thread has kSteps chunks of each of kRows rows in flight; with several rows, that
///                     is its whole share
///   Kept, Reduced     axes
///   kSplit            whether blocks take splits of rows, of SplitLength positions each. Splits is then the axis along
///                     which their results are stored, and BlocksPerSplit a Divisor
///   ElementOutputs    the outputs that have the reduced modes, and ElementInputs, the inputs that they need
///   RowOutputs        the others, and RowInputs
///   HeldInputs        if the chunks in flight are a thread's whole share: the inputs that stay in registers
///   Stash             which inputs only the first phase loads. It keeps none unless kRows is 1
///   Lookups           an IndexedInput for each lookup of a routed product
///   kGroupSlot        the input that has each row's entry of tile/groups.hpp, or -1. A row's elements are then those
///                     of the entry's rows, with GroupPitch positions for each. kRows is 1 in both cases
template <class Config, class Epilogue>
class Sweep {
 public:
  static EF_DEVICE void run(const TensorMap*, Words words) {
    Sweep sweep(words);
    ptx::wait_for_earlier_kernels();
    ptx::release_next_kernel();
    sweep.run_phases();
  }

 private:
  using Work = Chunk<Config, Epilogue>;
  using Here = Place<Epilogue>;
  using Stash = typename Config::Stash;

  static constexpr int kVector = Config::kVector;
  static constexpr int kRows = Config::kRows;
  static constexpr int kLanes = Config::kLanes;
  static constexpr int kTeams = Config::kThreads / kLanes;
  static constexpr int kLaneStride = Config::kAlongReduced ? 1 : kTeams;
  static constexpr int kLanesInWarp = kLaneStride >= 32 ? 1 : lesser(kLanes, 32 / kLaneStride);
  static constexpr int kWarpsInTeam = kLanes / kLanesInWarp;
  static constexpr int kLastPhase = Epilogue::Phases::kSize - 1;
  static constexpr int kItems = Config::kSteps * kRows;
  static constexpr int kValues = Config::kAlongReduced ? 1 : kVector;  ///< Of a reduction, in one thread.
  static constexpr bool kHolds = Config::HeldInputs::kSize > 0;
  static constexpr bool kLooksUp = Config::Lookups::kSize > 0;

  /// The chunks that a thread has in flight.
  struct Round {
    Here places[kItems];
    Work chunks[kItems];
  };

  EF_DEVICE explicit Sweep(Words words) : words_(words) {
    const u32 thread = ptx::thread_index();
    lane_ = thread / kLaneStride % kLanes;
    team_ = Config::kAlongReduced ? thread / kLanes : thread % kTeams;
    u32 block = ptx::block_index();
    Here origin = Here::origin(words, kVector);
    if constexpr (kLastPhase > 0) end_ = Config::Reduced::length(words);
    if constexpr (Config::kSplit) {
      u32 split = block;
      block = Config::BlocksPerSplit::take_digit(words, split);
      origin = origin + Config::Splits::template offset<Epilogue>(words, split, kVector);
      const auto length = static_cast<u32>(Config::SplitLength::get(words));
      begin_ = split * length;
      end_ = lesser(end_, begin_ + length);
    }
    EF_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const u32 position = (block * kRows + row) * kTeams + team_;
      rows_[row] = origin + Config::Kept::template offset<Epilogue>(words, position, kVector);
      if (position >= Config::Kept::length(words)) rows_[row].count = 0;
    }
  }

  EF_DEVICE void run_phases() {
    if constexpr (Config::kGroupSlot >= 0) {
      const auto group = ptx::load_global<GroupRows>(rows_[0].entries[Config::kGroupSlot], rows_[0].count > 0);
      begin_ = group.first * static_cast<u32>(Config::GroupPitch::get(words_));
      end_ = group.end * static_cast<u32>(Config::GroupPitch::get(words_));
    }
    // What the first lane needs at the end travels while the reductions run.
    Work endings[kRows];
    EF_UNROLL
    for (int row = 0; row < kRows; ++row) endings[row].load(typename Config::RowInputs{}, words_, in_first_lane(row));
    if constexpr (kHolds) load<0>(typename Config::HeldInputs{}, lane_, held_);

    for_each(Range<kLastPhase>{}, [&]<int kPhase>() EF_LAMBDA {
      using Phase = At<kPhase, typename Epilogue::Phases>;
      for_each(typename Phase::Reductions{}, [&]<int kSlot>() EF_LAMBDA { this->template start<kSlot>(); });
      this->template walk<kPhase>(typename Phase::Inputs{}, Ints<>{});
      this->merge(typename Phase::Reductions{});
    });

    if constexpr (Config::ElementOutputs::kSize > 0) {
      walk<kLastPhase>(typename Config::ElementInputs{}, typename Config::ElementOutputs{});
    }
    EF_UNROLL
    for (int row = 0; row < kRows; ++row) {
      endings[row].template run<kLastPhase>(typename Config::RowOutputs{}, words_, in_first_lane(row), totals_[row]);
    }
  }

  EF_DEVICE Here in_first_lane(int row) const {
    Here place = rows_[row];
    if (lane_ != 0) place.count = 0;
    return place;
  }

  template <int kSlot>
  EF_DEVICE void start() {
    EF_UNROLL
    for (int row = 0; row < kRows; ++row) {
      EF_UNROLL
      for (int i = 0; i < kVector; ++i)
        get<kSlot>(totals_[row])[i] = At<kSlot, typename Epilogue::Reductions>::identity();
    }
  }

  /// All of a round's indices are on their way before it waits for one. A chunk with no selected position adds nothing.
  template <class Indexed>
  EF_DEVICE void look_up(Round& round) const {
    typename Indexed::Index::Element indices[kItems];
    EF_UNROLL
    for (int item = 0; item < kItems; ++item) {
      const Here& place = round.places[item];
      indices[item] =
          ptx::load_global<typename Indexed::Index::Element>(place.entries[Indexed::kIndexSlot], place.count > 0);
    }
    EF_UNROLL
    for (int item = 0; item < kItems; ++item) {
      Here& place = round.places[item];
      using Element = typename At<Indexed::kSlot, typename Epilogue::Inputs>::Element;
      place.entries[Indexed::kSlot] += static_cast<u64>(Indexed::offset(words_, indices[item])) * sizeof(Element);
      if (!Indexed::selects(words_, indices[item])) place.count = 0;
    }
  }

  template <int kPhase, class Inputs>
  EF_DEVICE void load(Inputs inputs, u32 first, Round& round) const {
    const auto locate = [&](int item) EF_LAMBDA {
      const u32 position = first + item / kRows * kLanes;
      round.places[item] = Config::Reduced::along(words_, rows_[item % kRows], position, kVector);
      if (position >= end_) round.places[item].count = 0;
    };
    EF_UNROLL
    for (int item = 0; kLooksUp && item < kItems; ++item) locate(item);
    for_each(typename Config::Lookups{}, [&]<class Indexed>() EF_LAMBDA { this->template look_up<Indexed>(round); });
    EF_UNROLL
    for (int item = 0; item < kItems; ++item) {
      if constexpr (!kLooksUp) locate(item);
      const u32 position = first + item / kRows * kLanes;
      const Here& place = round.places[item];
      for_each(inputs, [&]<int kSlot>() EF_LAMBDA {
        auto& held = get<kSlot>(round.chunks[item].inputs);
        if (kPhase > 0 && Stash::template holds<kSlot>(words_, position / kLanes)) {
          Stash::template take<kSlot>(position / kLanes, held);
        } else {
          held.load(words_, place.entries[kSlot], place.count);
        }
      });
    }
  }

  template <int kPhase, class Inputs, class Outputs>
  EF_DEVICE void compute(Inputs inputs, Outputs outputs, u32 first, const Round& round) {
    EF_UNROLL
    for (int item = 0; item < kItems; ++item) {
      // Later chunks then reuse what the first has computed for the whole row.
      if (kRows == 1 && !kLooksUp && round.places[item].count == 0) break;
      if constexpr (kPhase == 0) {
        for_each(inputs, [&]<int kSlot>() EF_LAMBDA {
          Stash::template put<kSlot>(words_, first / kLanes + item, get<kSlot>(round.chunks[item].inputs));
        });
      }
      round.chunks[item].template run<kPhase>(outputs, words_, round.places[item], totals_[item % kRows]);
    }
  }

  /// Runs a phase on the lane's share of its rows.
  template <int kPhase, class Inputs, class Outputs>
  EF_DEVICE void walk(Inputs inputs, Outputs outputs) {
    if constexpr (kHolds) {
      compute<kPhase>(inputs, outputs, lane_, held_);
    } else {
      EF_NO_UNROLL
      for (u32 first = begin_ + lane_; first < end_; first += Config::kSteps * kLanes) {
        Round round;
        load<kPhase>(inputs, first, round);
        compute<kPhase>(inputs, outputs, first, round);
        if constexpr (kRows > 1) break;
      }
    }
  }

  /// Leaves each reduction's value for the whole row with every lane. Along rows, each has shared memory of its own,
  /// so that one barrier serves them all.
  template <class Slots>
  EF_DEVICE void merge(Slots slots) {
    for_each(slots, [&]<int kSlot>() EF_LAMBDA {
      this->template merge_lanes<kSlot>();
      if constexpr (kWarpsInTeam > 1 && !Config::kAlongReduced) {
        ptx::sync_block();
        this->template merge_warps<kSlot>();
        ptx::sync_block();
      }
    });
    if constexpr (Config::kAlongReduced) {
      if constexpr (kWarpsInTeam > 1) ptx::sync_block();
      for_each(slots, [&]<int kSlot>() EF_LAMBDA {
        if constexpr (kWarpsInTeam > 1) this->template merge_warps<kSlot>();
        EF_UNROLL
        for (int i = 0; i < kRows * kVector; ++i) {
          get<kSlot>(totals_[i / kVector])[i % kVector] = get<kSlot>(totals_[i / kVector])[0];
        }
      });
    }
  }

  /// Where a warp leaves one of its values for the others of its team.
  template <int kSlot, class Value>
  EF_DEVICE SharedAddress mailbox(int i, u32 warp) const {
    constexpr u32 kFirst = Config::kAlongReduced ? kSlot * kWarpsInTeam * kTeams * 8 : 0;
    return ptx::shared_base() + kFirst + ((i * kWarpsInTeam + warp) * kTeams + team_) * u32{sizeof(Value)};
  }

  template <int kSlot>
  EF_DEVICE void merge_lanes() {
    static_assert(kWarpsInTeam == 1 || kRows == 1);
    using Reduction = At<kSlot, typename Epilogue::Reductions>;
    EF_UNROLL
    for (int row = 0; row < kRows; ++row) {
      auto& values = get<kSlot>(totals_[row]);
      if constexpr (Config::kAlongReduced) values[0] = merge_tree<Reduction, kVector>(values);
      EF_UNROLL
      for (int distance = 1; distance < kLanesInWarp; distance *= 2) {
        EF_UNROLL
        for (int i = 0; i < kValues; ++i) {
          values[i] = Reduction::merge(values[i], from_other_lane(values[i], distance * kLaneStride));
        }
      }
      EF_UNROLL
      for (int i = 0; kWarpsInTeam > 1 && i < kValues; ++i) {
        ptx::store_shared(mailbox<kSlot, typename Reduction::Value>(i, lane_ / kLanesInWarp), values[i],
                          lane_ % kLanesInWarp == 0);
      }
    }
  }

  template <int kSlot>
  EF_DEVICE void merge_warps() {
    using Reduction = At<kSlot, typename Epilogue::Reductions>;
    using Value = typename Reduction::Value;
    EF_UNROLL
    for (int i = 0; i < kValues; ++i) {
      Value totals[kWarpsInTeam];
      EF_UNROLL
      for (int warp = 0; warp < kWarpsInTeam; ++warp)
        totals[warp] = ptx::load_shared<Value>(mailbox<kSlot, Value>(i, warp));
      get<kSlot>(totals_[0])[i] = merge_tree<Reduction, kWarpsInTeam>(totals);
    }
  }

  Words words_;
  u32 lane_;
  u32 team_;  ///< Which of the block's groups of kLanes threads.
  u32 begin_ = 0;
  u32 end_ = 0;
  Here rows_[kRows];
  typename Work::Totals totals_[kRows];
  Round held_;
};

}  // namespace einfuse::device::map
