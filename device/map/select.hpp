// Finds the greatest values of each row in global memory, in order, for any count.
//
// kLanes threads share a row, and each finds the best of its own strand. In each round the best of those wins, and all
// lanes search the winner's strand for its successor. So the row is read once, and a strand again for each rank.
#pragma once

#include "epilogue/order.hpp"
#include "epilogue/phases.hpp"
#include "map/place.hpp"
#include "ptx/memory.hpp"
#include "tile/lanes.hpp"

namespace einfuse::device::map {

/// The Tensors have the values as their first input, with contiguous rows. A second input gives each element's
/// position; without it, that is the element's place in its row plus the first index. The outputs take the values and
/// positions.
///
/// Config has kThreads; kLanes, which divides 32 or is kThreads; the axis Kept; Count; and Length. A row also ends
/// where its positions reach End. Ranks that it then lacks get the least value.
template <class Config, class Tensors>
class Selector {
 public:
  static EF_DEVICE void run(const TensorMap*, Words words) {
    const Selector selector(words);
    ptx::wait_for_earlier_kernels();
    ptx::release_next_kernel();
    selector.run_rounds(static_cast<u32>(Config::Count::get(words)));
  }

 private:
  using Here = Place<Tensors>;
  using Stored = typename At<0, typename Tensors::Inputs>::Element;
  using Value = typename At<0, typename Tensors::Outputs>::Element;
  using Key = KeyOf<Value>;

  static constexpr int kLanes = Config::kLanes;
  static constexpr u32 kNowhere = ~u32{0};

  struct alignas(2 * sizeof(Key)) Candidate {
    Key key = kLeastKey<Key>;
    u32 place = kNowhere;

    [[nodiscard]] EF_DEVICE bool beats(const Candidate& other) const {
      return key > other.key || (key == other.key && place < other.place);
    }
    EF_DEVICE void admit(const Candidate& other) { *this = other.beats(*this) ? other : *this; }
  };

  EF_DEVICE explicit Selector(Words words) : lane_(ptx::thread_index() % kLanes) {
    const u32 row = ptx::block_index() * (Config::kThreads / kLanes) + ptx::thread_index() / kLanes;
    row_ = Here::origin(words, 1) + Config::Kept::template offset<Tensors>(words, row, 1);
    exists_ = row < Config::Kept::length(words);
    const i64 left = Config::End::get(words) - static_cast<i64>(row_.entries[Here::kFirstIndex]);
    length_ = exists_ ? static_cast<u32>(lesser(Config::Length::get(words), left)) : 0;
  }

  EF_DEVICE void run_rounds(u32 count) const {
    Candidate own = search<8>(lane_, kLanes, [](const Candidate&) EF_LAMBDA { return true; });
    EF_NO_UNROLL
    for (u32 rank = 0; rank < count; ++rank) {
      const Candidate winner = across_lanes(own);
      const u32 strand = winner.place % kLanes;
      const auto follows = [&](const Candidate& other) EF_LAMBDA { return winner.beats(other); };
      const Candidate successor = across_lanes(search<2>(strand + lane_ * kLanes, kLanes * kLanes, follows));
      own = lane_ == strand ? successor : own;
      if (lane_ == 0 && exists_) store(rank, winner);
    }
  }

  /// The best of the elements at `first` and each `step` further that pass the test, with kLoads in flight.
  template <int kLoads, class Test>
  EF_DEVICE Candidate search(u32 first, u32 step, Test passes) const {
    Candidate best;
    EF_NO_UNROLL
    for (; first < length_; first += kLoads * step) {
      Stored values[kLoads];
      EF_UNROLL
      for (int i = 0; i < kLoads; ++i) {
        const u32 place = first + i * step;
        values[i] = ptx::load_global<Stored>(row_.entries[0] + u64{place} * sizeof(Stored), place < length_);
      }
      EF_UNROLL
      for (int i = 0; i < kLoads; ++i) {
        const Candidate candidate{key_of(convert<Value>(values[i])), first + i * step};
        if (candidate.place < length_ && passes(candidate)) best.admit(candidate);
      }
    }
    return best;
  }

  static EF_DEVICE Candidate across_warp(Candidate best) {
    EF_UNROLL
    for (int mask = 1; mask < lesser(kLanes, 32); mask *= 2)
      best.admit({from_other_lane(best.key, mask), from_other_lane(best.place, mask)});
    return best;
  }

  [[nodiscard]] EF_DEVICE Candidate across_lanes(Candidate best) const {
    best = across_warp(best);
    if constexpr (kLanes > 32) {
      constexpr u32 kBytes = sizeof(Candidate);
      ptx::store_shared(ptx::shared_base() + lane_ / 32 * kBytes, best, lane_ % 32 == 0);
      ptx::sync_block();
      best = across_warp(ptx::load_shared<Candidate>(ptx::shared_base() + lane_ % (kLanes / 32) * kBytes));
      ptx::sync_block();
    }
    return best;
  }

  EF_DEVICE void store(u32 rank, const Candidate& winner) const {
    const bool is_found = winner.place != kNowhere;
    i64 position = static_cast<i64>(row_.entries[Here::kFirstIndex]) + winner.place;
    if constexpr (Tensors::Inputs::kSize > 1) {
      using Position = typename At<1, typename Tensors::Inputs>::Element;
      position = ptx::load_global<Position>(row_.entries[1] + u64{winner.place} * sizeof(Position), is_found);
    }
    const Value value = is_found ? value_of<Value>(winner.key) : Reduction<Value, Merge::kMax>::identity();
    ptx::store_global(row_.entries[Here::kFirstOutput] + u64{rank} * sizeof(Value), value);
    ptx::store_global(row_.entries[Here::kFirstOutput + 1] + u64{rank} * sizeof(i64), position);
  }

  u32 lane_;
  Here row_;
  bool exists_;
  u32 length_;
};

}  // namespace einfuse::device::map
