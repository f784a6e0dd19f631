// Passes summaries between the warpgroups that hold the parts of a row: those side by side in a block, or one in each
// block of a cluster. Only warps at the same place in their warpgroups share rows.
#pragma once

#include "ptx/cluster.hpp"
#include "ptx/mbarrier.hpp"
#include "ptx/memory.hpp"
#include "ptx/thread.hpp"
#include "tile/tile_map.hpp"

namespace einfuse::device {

/// The lanes that share a row within a warp.
inline constexpr int kQuadLanes = 4;

/// Two sets of mailboxes take turns. A peer can send into a set again only after it has received this warp's next
/// message, which leaves after this warp has read the set. And since each block waits for all that is sent to it, none
/// exits under a message.
template <class Config, class Message>
class Exchange {
  using Piece = Vector<u32, 4>;
  static constexpr int kParts = Config::Rows::kParts;
  static constexpr bool kInCluster = !kSame<typename Config::ClusterColumns, Fixed<1>> && kParts > 1;
  static constexpr int kPieces = sizeof(Message) / sizeof(Piece);
  static constexpr int kWarps = Config::Rows::kInboxes * 4;
  static constexpr u32 kPieceBytes = 32 / kQuadLanes * sizeof(Piece);  ///< For the quads of a warp.
  static constexpr u32 kSetBytes = kParts * kPieces * kPieceBytes;
  static constexpr int kBlockBarrier = 15;

  struct Pieces {
    Piece at[kPieces];
  };

 public:
  /// Lane i of a quad receives parts i, i + 4 and so on.
  static constexpr int kReceived = (kParts + kQuadLanes - 1) / kQuadLanes;

  /// One thread calls it, before the cluster's first barrier.
  static EF_DEVICE void set_up() {
    if constexpr (kInCluster) {
      EF_UNROLL
      for (int set = 0; set < 2 * kWarps; ++set) ptx::mbarrier_init(barrier(set), 1);
    }
  }

  /// The lanes of a quad give the same message. A lane with no part to receive gets the last again.
  EF_DEVICE void swap(int part, const Message& message, Message (&received)[kReceived]) {
    static_assert(2 * kWarps * (kSetBytes + 8) <= Config::Rows::kExchangeBytes);
    const int thread = ptx::opaque(ptx::thread_index());
    const int member = thread % kQuadLanes;
    const int set = thread / 32 % kWarps * 2 + turn_ % 2;
    const SharedAddress inbox = base() + set * kSetBytes + thread % 32 / kQuadLanes * sizeof(Piece);
    const SharedAddress mine = inbox + part * kPieces * kPieceBytes;
    const auto pieces = bit_cast<Pieces>(message);
    if constexpr (kInCluster) {
      if (thread % 32 == 0) ptx::mbarrier_arrive_expecting(barrier(set), kSetBytes);
      EF_UNROLL
      for (int round = 0; round < kReceived; ++round) {
        const int rank = round * kQuadLanes + member;
        if (kParts % kQuadLanes != 0 && rank >= kParts) continue;
        EF_UNROLL
        for (int i = 0; i < kPieces; ++i) ptx::send_to_block(rank, mine + i * kPieceBytes, pieces.at[i], barrier(set));
      }
      ptx::mbarrier_wait_for_cluster(barrier(set), turn_ / 2 % 2);
    } else {
      EF_UNROLL
      for (int i = 0; i < kPieces; ++i) ptx::store_shared(mine + i * kPieceBytes, pieces.at[i], member == 0);
      ptx::sync_named<kParts * Lane::kWarpgroupThreads>(kBlockBarrier);
    }
    ++turn_;

    EF_UNROLL
    for (int round = 0; round < kReceived; ++round) {
      const SharedAddress from = inbox + lesser(round * kQuadLanes + member, kParts - 1) * kPieces * kPieceBytes;
      Pieces theirs;
      EF_UNROLL
      for (int i = 0; i < kPieces; ++i) theirs.at[i] = ptx::load_shared<Piece>(from + i * kPieceBytes);
      received[round] = bit_cast<Message>(theirs);
    }
  }

 private:
  static EF_DEVICE SharedAddress base() { return ptx::shared_base() + Config::Rows::kExchangeOffset; }
  static EF_DEVICE SharedAddress barrier(int set) { return base() + 2 * kWarps * kSetBytes + 8 * set; }

  u32 turn_ = 0;
};

}  // namespace einfuse::device
