// Adds up a tile whose K range is shared among the blocks of a cluster. Each cluster takes one tile.
#pragma once

#include "epilogue/functions.hpp"
#include "ptx/cluster.hpp"
#include "ptx/mbarrier.hpp"
#include "ptx/memory.hpp"
#include "ptx/thread.hpp"
#include "tile/chunks.hpp"

namespace einfuse::device::sm90 {

/// The blocks take turns to own the tile's chunks. The others send the owner their sums, as they lie in registers, and
/// it adds them to its own in order of rank.
template <class Config>
class ClusterSum {
  using Chunk = Chunks<Config>;
  using Region = device::Region<typename Chunk::Map>;
  using Sums = typename Chunk::Sums;
  using Piece = Vector<typename Config::Sum, 4>;
  static constexpr int kTeamGroups = Config::kGroupRows * Config::kGroupColumns;
  /// A thread has so many pieces in each group of 8 columns of a chunk.
  static constexpr int kGroupPieces = Config::kChunkSlabs * Config::kAccumulators;
  static constexpr u32 kRoundBytes = Lane::kWarpgroupThreads * sizeof(Piece);

 public:
  /// One thread calls it, before the cluster's first barrier.
  static EF_DEVICE void set_up(Words words) {
    for (int group = 0; blocks(words) > 1 && group < kTeamGroups; ++group) ptx::mbarrier_init(barrier(words, group), 1);
  }

  /// `group` is the warpgroup's number within its team.
  EF_DEVICE ClusterSum(Words words, u32 rank, int group, Lane lane)
      : words_(words), rank_(rank), group_(group), lane_(lane) {}

  [[nodiscard]] EF_DEVICE bool owns(int chunk) const { return home_of(chunk).owner == rank_; }

  /// Completes the sums of the chunks that this block owns.
  EF_DEVICE void collect(const Region& region, Sums& sums) const {
    if (blocks(words_) == 1) return;
    u32 rounds = 0;
    EF_UNROLL
    for (int chunk = 0; chunk < Chunk::kCount; ++chunk) {
      const Home home = home_of(chunk);
      if (home.owner == rank_) {
        for_pieces(region, chunk, sums, [&](u32, auto*) EF_LAMBDA { ++rounds; });
        continue;
      }
      const SharedAddress inbox = inbox_of(home, rank_ < home.owner ? rank_ : rank_ - 1);
      for_pieces(region, chunk, sums, [&](u32 offset, auto* four) EF_LAMBDA {
        const Piece piece{{four[0], four[1], four[2], four[3]}};
        ptx::send_to_block(home.owner, inbox + offset, bit_cast<Vector<u32, 4>>(piece), barrier(words_, group_));
      });
    }
    if (rounds == 0) return;
    if (lane_.thread == 0) {
      ptx::mbarrier_arrive_expecting(barrier(words_, group_), rounds * kRoundBytes * (blocks(words_) - 1));
    }
    ptx::mbarrier_wait_for_cluster(barrier(words_, group_), 0);
    EF_UNROLL
    for (int chunk = 0; chunk < Chunk::kCount; ++chunk) {
      if (owns(chunk)) add_received(region, chunk, sums);
    }
  }

 private:
  struct Home {
    u32 owner;
    u32 slot;  ///< Among the owner's chunks.
  };

  static EF_DEVICE u32 blocks(Words words) { return Config::ClusterDepth::get(words); }
  static EF_DEVICE SharedAddress barrier(Words words, int group) {
    return ptx::shared_base() + static_cast<u32>(Config::InboxOffset::get(words)) + 8 * group;
  }

  [[nodiscard]] EF_DEVICE Home home_of(int chunk) const {
    u32 slot = chunk * kTeamGroups + group_;
    const u32 owner = Config::ClusterDepth::take_digit(words_, slot);
    return {owner, slot};
  }

  /// Senders are numbered without the owner.
  [[nodiscard]] EF_DEVICE SharedAddress inbox_of(Home home, u32 sender) const {
    const u32 message = home.slot * (blocks(words_) - 1) + sender;
    return barrier(words_, 0) + (1 + lane_.thread) * sizeof(Piece) +
           message * static_cast<u32>(Config::MessageBytes::get(words_));
  }

  /// Calls `visit(offset, four)` with each four of the chunk's sums, and their place in a message.
  template <class Function>
  static EF_DEVICE void for_pieces(const Region& region, int chunk, Sums& sums, Function&& visit) {
    EF_UNROLL
    for (int i = 0; i < Chunk::kGroups * kGroupPieces; ++i) {
      const int column = Chunk::first_column(chunk) + i / kGroupPieces * 8;
      const int slab = Chunk::first_slab(chunk) + i % Config::kChunkSlabs;
      const int accumulator = i % kGroupPieces / Config::kChunkSlabs;
      if (!Chunk::has_column(region, column / 16 * 16)) return;
      visit(i * kRoundBytes, sums[slab] + (accumulator * Config::kColumns + column) / 2);
    }
  }

  EF_DEVICE void add_received(const Region& region, int chunk, Sums& sums) const {
    EF_NO_UNROLL
    for (u32 sender = 0; sender + 1 < blocks(words_); ++sender) {
      const SharedAddress inbox = inbox_of(home_of(chunk), sender);
      for_pieces(region, chunk, sums, [&](u32 offset, auto* four) EF_LAMBDA {
        const Piece piece = ptx::load_shared<Piece>(inbox + offset);
        EF_UNROLL
        for (int j = 0; j < 4; ++j) four[j] = add(four[j], piece.elements[j]);
      });
    }
  }

  Words words_;
  u32 rank_;
  int group_;
  Lane lane_;
};

}  // namespace einfuse::device::sm90
