// Fills an operand's place in a stage by small copies, each addressed by its row's offset plus its offset along K.
// Unlike TMA it takes any number of modes and any strides.
#pragma once

#include "ptx/async_copy.hpp"
#include "ptx/memory.hpp"
#include "tile/lookup.hpp"
#include "tile/operand.hpp"
#include "tile/schedule.hpp"

namespace einfuse::device {

/// A thread that gathers calls it before it exits.
EF_DEVICE void finish_copies() {
  ptx::commit_copies();
  ptx::wait_for_copies<0>();
}

/// One thread's copies. The first kGatherers threads cover a small box (ThreadAxes), which moves through the stage's
/// box in kRounds rounds (RoundAxes); so a copy's position is the thread's plus one that is known at compile time.
///
/// Besides those and what Panels needs, Operand declares
///   Source, Planes     the tensor, and the offset of each accumulator's plane; they lie kPlaneBytes apart in a stage
///   Axes               one share's layout in the stage
///   Extents            for each mode its extent, or void where no position lies beyond it
///   kVector            the elements in one copy, which are neighbours along kLineMode
///   kCutsVectors       whether that mode may end within a copy
///   Lookup             void, or where each copy's position along a further mode comes from. That mode has under 2^32
///   kRaggedMode        -1, or the mode of a group's rows. For one of K, see Schedule::corner
/// Modes from kTileRank on are those of K. What lies beyond the problem becomes zero.
template <class Operand, int kTileRank, int kThreads>
class Gather {
  using Source = typename Operand::Source;
  using Element = typename Operand::Element;
  static constexpr int kRank = Source::Strides::kSize;
  using Point = Position<kRank>;

  static constexpr int kCopyBytes = Operand::kVector * sizeof(Element);
  using Lookup = typename Operand::Lookup;
  using Index = typename Select<kSame<Lookup, void>, device::Lookup<Source, void, void>, Lookup>::Index::Element;

 public:
  static constexpr bool kLooksUp = !kSame<Lookup, void>;
  static constexpr int kCopies = Operand::kRounds * Operand::Planes::kSize;
  /// Narrower copies pass through registers, and are complete when `copy` returns.
  static constexpr bool kAsynchronous = kCopyBytes >= 4;

  EF_DEVICE Gather(Words words, int thread)
      : words_(words),
        idle_(Operand::kGatherers < kThreads && thread >= Operand::kGatherers),
        mine_(position_of<kRank>(typename Operand::ThreadAxes{}, thread)) {}

  /// Moves to the tile. One that does not exist is all zeros.
  EF_DEVICE void start(const Tile<kTileRank>& tile, bool exists = true) {
    Point first = mine_;
    EF_UNROLL
    for (int mode = 0; mode < kTileRank; ++mode) first.at[mode] += tile.origin.at[mode];
    tile_address_ = Source::address(words_, offset(first));
    tile_rounds_ = exists ? ~0U : 0;
    for_each(Range<kTileRank>{}, [&]<int kMode>() EF_LAMBDA { tile_rounds_ &= bound<kMode>(first.at[kMode]); });
    if constexpr (Operand::kRaggedMode >= 0 && Operand::kRaggedMode < kTileRank)
      tile_rounds_ &= rounds_before<Operand::kRaggedMode>(tile.rows.end - first.at[Operand::kRaggedMode]);
    if constexpr (kLooksUp) {
      tile_index_ = Lookup::Index::address(words_, index_offset(first));
      if constexpr (!looks_up_each_step()) {
        load_indices(tile_index_, tile_rounds_);
        EF_UNROLL
        for (int round = 0; round < Operand::kRounds; ++round) {
          if (!Lookup::selects(words_, indices_[round])) tile_rounds_ &= ~(1U << round);
        }
      }
    }
  }

  /// Moves to the step at this corner, of which only the K modes count.
  EF_DEVICE void seek(const Point& corner) {
    Point depth{};
    rounds_ = tile_rounds_;
    for_each(Range<kRank>{}, [&]<int kMode>() EF_LAMBDA {
      if constexpr (kMode >= kTileRank) {
        depth.at[kMode] = corner.at[kMode];
        const int first = corner.at[kMode] + mine_.at[kMode];
        rounds_ &= kMode == Operand::kRaggedMode ? ~rounds_before<kMode>(-first) : bound<kMode>(first);
      }
    });
    address_ = tile_address_ + offset(depth) * sizeof(Element);
    if constexpr (looks_up_each_step()) load_indices(tile_index_ + index_offset(depth) * sizeof(Index), rounds_);
  }

  /// Issues one of kPortions portions of the step's copies.
  template <int kPortion = 0, int kPortions = 1>
  EF_DEVICE void copy(SharedAddress stage) const {
    constexpr int kFirst = kCopies * kPortion / kPortions;
    constexpr int kCount = kCopies * (kPortion + 1) / kPortions - kFirst;
    if (idle_) return;
    if constexpr (kAsynchronous) {
      EF_UNROLL
      for (int i = kFirst; i < kFirst + kCount; ++i) ptx::copy_async<kCopyBytes>(to(stage, i), from(i), bytes(i));
    } else if constexpr (kCount > 0) {
      static_assert(Operand::kVector == 1);
      Element held[kCount];
      EF_UNROLL
      for (int i = 0; i < kCount; ++i) held[i] = ptx::load_global<Element>(from(kFirst + i), bytes(kFirst + i) > 0);
      EF_UNROLL
      for (int i = 0; i < kCount; ++i) ptx::store_shared(to(stage, kFirst + i), held[i]);
    }
  }

 private:
  /// The rounds that take this step along an axis, a bit for each.
  template <class Axis>
  static EF_DEVICE constexpr u32 rounds_at(u32 step) {
    u32 rounds = 0;
    EF_UNROLL
    for (u32 round = 0; round < Operand::kRounds; ++round) {
      if (round / Axis::kPitch % Axis::kExtent == step) rounds |= 1U << round;
    }
    return rounds;
  }

  /// The rounds that lie less than `room` past the thread's first, along the mode.
  template <int kMode>
  static EF_DEVICE u32 rounds_before(int room) {
    u32 rounds = room <= 0 ? 0 : ~0U;
    for_each(typename Operand::RoundAxes{}, [&]<class Axis>() EF_LAMBDA {
      EF_UNROLL
      for (u32 step = 1; Axis::kMode == kMode && step < Axis::kExtent; ++step) {
        if (room <= static_cast<int>(step * Axis::kUnit)) rounds &= ~rounds_at<Axis>(step);
      }
    });
    return rounds;
  }

  /// The rounds that stay within the mode, when the thread's first lies at this coordinate.
  template <int kMode>
  EF_DEVICE u32 bound([[maybe_unused]] int first) {
    using Extent = At<kMode, typename Operand::Extents>;
    if constexpr (!kSame<Extent, void>) {
      const int room = static_cast<int>(Extent::get(words_)) - first;
      if (kMode == Operand::kLineMode) line_room_ = room;
      return rounds_before<kMode>(room);
    }
    return ~0U;
  }

  static EF_DEVICE constexpr bool looks_up_each_step() {
    if constexpr (kLooksUp) return has_depth<typename Lookup::Index>(Range<kRank>{});
    return false;
  }
  template <class Tensor, int... kModes>
  static EF_DEVICE constexpr bool has_depth(Ints<kModes...>) {
    return ((kModes >= kTileRank && Tensor::template kHas<kModes>) || ...);
  }

  [[nodiscard]] EF_DEVICE i64 index_offset(const Point& position) const {
    return dot(typename Lookup::Index::Strides{}, words_, position.at);
  }

  /// Nothing waits for them before the copies.
  EF_DEVICE void load_indices(GlobalAddress first, u32 rounds) {
    EF_UNROLL
    for (int round = 0; round < Operand::kRounds; ++round) {
      indices_[round] =
          ptx::load_global<Index>(first + index_offset(round_of(round)) * sizeof(Index), (rounds >> round & 1) != 0);
    }
  }

  [[nodiscard]] EF_DEVICE i64 offset(const Point& position) const {
    return dot(typename Source::Strides{}, words_, position.at);
  }

  static EF_DEVICE Point round_of(int copy) {
    return position_of<kRank>(typename Operand::RoundAxes{}, copy % Operand::kRounds);
  }

  [[nodiscard]] EF_DEVICE GlobalAddress from(int copy) const {
    int share[Operand::Planes::kSize] = {};
    share[copy / Operand::kRounds] = 1;
    i64 elements = offset(round_of(copy)) + dot(typename Operand::Planes{}, words_, share);
    if constexpr (kLooksUp) elements += Lookup::offset(words_, static_cast<u32>(indices_[copy % Operand::kRounds]));
    return address_ + elements * sizeof(Element);
  }

  [[nodiscard]] EF_DEVICE SharedAddress to(SharedAddress stage, int copy) const {
    const typename Operand::Axes axes{};
    return Panels<Operand>::place(stage, Panels<Operand>::swizzle(offset_of(axes, mine_)),
                                  offset_of(axes, round_of(copy)) + copy / Operand::kRounds * Operand::kPlaneBytes);
  }

  /// How much of a copy lies within the problem.
  [[nodiscard]] EF_DEVICE u32 bytes(int copy) const {
    const int left = line_room_ - round_of(copy).at[Operand::kLineMode];
    const u32 length = Operand::kCutsVectors ? lesser(left, Operand::kVector) * sizeof(Element) : kCopyBytes;
    bool exists = (rounds_ & 1U << copy % Operand::kRounds) != 0;
    if constexpr (looks_up_each_step()) exists &= Lookup::selects(words_, indices_[copy % Operand::kRounds]);
    return exists ? length : 0;
  }

  Words words_;
  bool idle_;
  Point mine_;
  u32 tile_rounds_ = 0;  ///< A bit for each round whose copy lies within the problem's rows,
  u32 rounds_ = 0;       ///< and within its K as well.
  int line_room_ = 0;
  GlobalAddress tile_address_ = 0;
  GlobalAddress address_ = 0;
  GlobalAddress tile_index_ = 0;
  Index indices_[kLooksUp ? Operand::kRounds : 1];
};

}  // namespace einfuse::device
