// Adds up a tile whose K range stream-K has cut into segments for several clusters. See tile/schedule.hpp.
#pragma once

#include "epilogue/functions.hpp"
#include "ptx/atomic.hpp"
#include "ptx/memory.hpp"
#include "ptx/thread.hpp"
#include "tile/chunks.hpp"
#include "tile/schedule.hpp"

namespace einfuse::device::sm90 {

/// Each warpgroup that ends a segment leaves its sums in the workspace, as they lie in registers. The last to arrive
/// adds them in the order of the segments, whichever its own is, and runs the epilogue. So none waits for another.
///
/// A counter of arrivals stands before the first segment's sums. The workspace may hold anything when the kernel
/// starts, so a counter carries a tag of 56 bits, and a word without the tag counts as 0. The last arrival removes it.
template <class Config>
class StreamSum {
  using Chunk = Chunks<Config>;
  using Region = device::Region<typename Chunk::Map>;
  using Sum = typename Config::Sum;
  using Sums = typename Chunk::Sums;
  using Piece = Vector<Sum, 4>;

  static constexpr int kTeamGroups = Config::kGroupRows * Config::kGroupColumns;
  static constexpr int kSlabPieces = Config::kAccumulators * Config::kColumns / 8;
  static constexpr int kPieces = Config::kSlabs * kSlabPieces;
  /// As many as the registers beside the sums can take. The last round must be whole.
  static constexpr int kPiecesInFlight = kPieces <= 32 && kPieces % 8 == 0 ? 8 : kPieces % 4 == 0 ? 4 : 2;
  static_assert(kPieces % kPiecesInFlight == 0);
  static constexpr u32 kRoundBytes = Lane::kWarpgroupThreads * sizeof(Piece);
  static constexpr u32 kCounterBytes = 128;
  static constexpr u64 kTag = 0xFFF7'E1F5'FFB9'5C00;  // No arithmetic gives these NaNs.
  static constexpr u64 kCountMask = 0xFF;

 public:
  /// `rank` is the block's within its cluster, and `group` the warpgroup's within its team.
  EF_DEVICE StreamSum(Words words, Segment segment, u32 rank, int group, int barrier, Lane lane)
      : words_(words), segment_(segment), place_(rank * kTeamGroups + group), barrier_(barrier), lane_(lane) {}

  /// Whether this warpgroup now holds the whole sums, and must finish the region.
  [[nodiscard]] EF_DEVICE bool collect(const Region& region, Sums& sums) const {
    // The first two terms of a sum commute, so the holder of either may start from its registers.
    const bool keeps = segment_.index < 2;
    u64 seen = 0;
    if (!keeps || !tell_all(lane_.thread == 0 && arrives_last(seen))) {
      store(region, sums);
      ptx::sync_named<Lane::kWarpgroupThreads>(barrier_);
      if (!tell_all(lane_.thread == 0 && arrive(seen))) return false;
    }
    EF_UNROLL
    for (int i = 0; i < 4 * kPieces; ++i) {
      Sum& sum = four_of(sums, i / 4)[i % 4];
      sum = keeps ? sum : static_cast<Sum>(-0.0F);  // Adding to -0 changes no bit.
    }
    EF_NO_UNROLL
    for (u32 index = 0; index < segment_.count; ++index) {
      if (!keeps || index != segment_.index) add_stored(index, region, sums);
    }
    return true;
  }

 private:
  /// The shuffle shows the compiler that a warp's threads agree, which keeps the main loop in uniform registers.
  [[nodiscard]] EF_DEVICE bool tell_all(bool news) const {
    return ptx::shuffle(ptx::any_named<Lane::kWarpgroupThreads>(barrier_, news) ? 1 : 0, 0) != 0;
  }

  /// A cluster has two slots: one for a segment that continues another cluster's tile, and one for a first segment.
  [[nodiscard]] EF_DEVICE GlobalAddress message_of(u32 index) const {
    static_assert(kCounterBytes + kPieces * kRoundBytes == Config::kSegmentBytes);
    const u32 slot = 2 * (segment_.first_cluster + index) + (index == 0 ? 1 : 0);
    const u32 message = slot * Schedule<Config>::cluster_tiles(words_) * kTeamGroups + place_;
    return static_cast<u64>(Config::Segments::get(words_)) + u64{message} * Config::kSegmentBytes;
  }
  [[nodiscard]] EF_DEVICE GlobalAddress sums_of(u32 index) const {
    return message_of(index) + kCounterBytes + lane_.thread * sizeof(Piece);
  }

  /// Arrives only if all the others have, which spares the store. Leaves the counter's word in `seen`.
  EF_DEVICE bool arrives_last(u64& seen) const {
    const u64 all_others = kTag + segment_.count - 1;
    seen = ptx::compare_and_swap(message_of(0), all_others, 0);
    return seen == all_others;
  }

  /// Whether it is the last arrival. `seen` is a guess at the counter's word.
  [[nodiscard]] EF_DEVICE bool arrive(u64 seen) const {
    while (true) {
      const u64 arrived = ((seen & ~kCountMask) == kTag ? seen & kCountMask : 0) + 1;
      const bool is_last = arrived == segment_.count;
      const u64 found = ptx::compare_and_swap(message_of(0), seen, is_last ? 0 : kTag + arrived);
      if (found == seen) return is_last;
      seen = found;
    }
  }

  static EF_DEVICE Sum* four_of(Sums& sums, int piece) { return sums[piece / kSlabPieces] + piece % kSlabPieces * 4; }
  static EF_DEVICE bool is_used(const Region& region, int piece) {
    return Chunk::has_column(region, piece * 8 % Config::kColumns / 16 * 16);
  }

  EF_DEVICE void store(const Region& region, Sums& sums) const {
    const GlobalAddress address = sums_of(segment_.index);
    EF_UNROLL
    for (int i = 0; i < kPieces; ++i) {
      const Sum* four = four_of(sums, i);
      ptx::store_global(address + i * kRoundBytes, Piece{{four[0], four[1], four[2], four[3]}}, is_used(region, i));
    }
  }

  EF_DEVICE void add_stored(u32 index, const Region& region, Sums& sums) const {
    const GlobalAddress address = sums_of(index);
    EF_UNROLL
    for (int first = 0; first < kPieces; first += kPiecesInFlight) {
      Piece pieces[kPiecesInFlight];
      EF_UNROLL
      for (int i = 0; i < kPiecesInFlight; ++i) {
        pieces[i] = ptx::load_global<Piece>(address + (first + i) * kRoundBytes, is_used(region, first + i));
      }
      EF_UNROLL
      for (int i = 0; i < 4 * kPiecesInFlight; ++i) {
        Sum& sum = four_of(sums, first + i / 4)[i % 4];
        sum = add(sum, pieces[i / 4].elements[i % 4]);
      }
    }
  }

  Words words_;
  Segment segment_;
  u32 place_;  ///< Among the warpgroups of a cluster that hold one visit.
  int barrier_;
  Lane lane_;
};

}  // namespace einfuse::device::sm90
