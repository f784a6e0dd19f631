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
  static constexpr int kMostParts = Config::Rows::kMostParts;
  static constexpr bool kInCluster = !kSame<typename Config::ClusterColumns, Fixed<1>> && kMostParts > 1;
  static constexpr int kPieces = sizeof(Message) / sizeof(Piece);
  static constexpr int kWarps = Config::Rows::kInboxes * 4;
  static constexpr u32 kPieceBytes = 32 / kQuadLanes * sizeof(Piece);  ///< For the quads of a warp.
  static constexpr u32 kPartBytes = kPieces * kPieceBytes;
  static constexpr int kBlockBarrier = 15;

  struct Pieces {
    Piece at[kPieces];
  };

 public:
  /// Lane i of a quad receives parts i, i + 4 and so on.
  static constexpr int kReceived = (kMostParts + kQuadLanes - 1) / kQuadLanes;

  static EF_DEVICE int parts(Words words) { return static_cast<int>(Config::Rows::Parts::get(words)); }

  /// One thread calls it, before the cluster's first barrier.
  static EF_DEVICE void set_up([[maybe_unused]] Words words) {
    if constexpr (kInCluster) {
      EF_UNROLL
      for (int set = 0; set < 2 * kWarps && parts(words) > 1; ++set) ptx::mbarrier_init(barrier(words, set), 1);
    }
  }

  /// The lanes of a quad give the same message. A lane with no part to receive gets the last again.
  EF_DEVICE void swap(Words words, int part, const Message& message, Message (&received)[kReceived]) {
    static_assert(sizeof(Message) == Config::Rows::kMessageBytes);
    if (parts(words) == 1) {
      EF_UNROLL
      for (Message& each : received) each = message;
      return;
    }
    const int thread = ptx::opaque(ptx::thread_index());
    const int member = thread % kQuadLanes;
    const int set = thread / 32 % kWarps * 2 + turn_ % 2;
    const SharedAddress inbox = base(words) + set * set_bytes(words) + thread % 32 / kQuadLanes * sizeof(Piece);
    const SharedAddress mine = inbox + part * kPartBytes;
    const auto pieces = bit_cast<Pieces>(message);
    if constexpr (kInCluster) {
      const SharedAddress arrivals = barrier(words, set);
      if (thread % 32 == 0) ptx::mbarrier_arrive_expecting(arrivals, set_bytes(words));
      EF_UNROLL
      for (int round = 0; round < kReceived; ++round) {
        const int rank = round * kQuadLanes + member;
        if (rank >= parts(words)) continue;
        EF_UNROLL
        for (int i = 0; i < kPieces; ++i) ptx::send_to_block(rank, mine + i * kPieceBytes, pieces.at[i], arrivals);
      }
      ptx::mbarrier_wait_for_cluster(arrivals, turn_ / 2 % 2);
    } else {
      EF_UNROLL
      for (int i = 0; i < kPieces; ++i) ptx::store_shared(mine + i * kPieceBytes, pieces.at[i], member == 0);
      ptx::sync_named<kMostParts * Lane::kWarpgroupThreads>(kBlockBarrier);
    }
    ++turn_;

    EF_UNROLL
    for (int round = 0; round < kReceived; ++round) {
      const SharedAddress from = inbox + lesser(round * kQuadLanes + member, parts(words) - 1) * kPartBytes;
      Pieces theirs;
      EF_UNROLL
      for (int i = 0; i < kPieces; ++i) theirs.at[i] = ptx::load_shared<Piece>(from + i * kPieceBytes);
      received[round] = bit_cast<Message>(theirs);
    }
  }

 private:
  static EF_DEVICE SharedAddress base(Words words) {
    return ptx::shared_base() + static_cast<u32>(Config::Rows::ExchangeOffset::get(words));
  }
  static EF_DEVICE u32 set_bytes(Words words) { return parts(words) * kPartBytes; }
  static EF_DEVICE SharedAddress barrier(Words words, int set) {
    return base(words) + 2 * kWarps * set_bytes(words) + 8 * set;
  }

  u32 turn_ = 0;
};

}  // namespace einfuse::device
