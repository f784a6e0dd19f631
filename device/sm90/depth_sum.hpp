// Adds up a tile whose K range is shared among the blocks of a cluster. Each cluster takes one tile.
#pragma once

#include "epilogue/functions.hpp"
#include "ptx/cluster.hpp"
#include "ptx/mbarrier.hpp"
#include "ptx/memory.hpp"
#include "tile/schedule.hpp"

namespace einfuse::device::sm90 {

/// The other blocks send their sums, as they lie in registers, to the first block, which adds them in order of rank.
template <class Config>
class DepthSum {
  using Piece = Vector<typename Config::Sum, 4>;
  static constexpr int kThreads = Config::kGroupRows * Config::kGroupColumns * Lane::kWarpgroupThreads;
  static constexpr int kSlabPieces = Config::kAccumulators * Config::kColumns / 8;
  static constexpr u32 kTileBytes = Config::kSlabs * kSlabPieces * kThreads * sizeof(Piece);

 public:
  /// One thread calls it, before the cluster's first barrier.
  static EF_DEVICE void set_up(Words words) {
    ptx::mbarrier_init(barrier(), 1);
    if (Schedule<Config>(words).depth_part() == 0)
      ptx::mbarrier_arrive_expecting(barrier(), (parts(words) - 1) * kTileBytes);
  }

  /// Whether the calling block now holds the whole sums. `thread` counts within the team.
  template <class Sums>
  static EF_DEVICE bool collect(Words words, u32 part, int thread, Sums& sums) {
    if (part > 0) {
      EF_UNROLL
      for (int i = 0; i < Config::kSlabs * kSlabPieces; ++i) {
        const auto* four = sums[i / kSlabPieces] + i % kSlabPieces * 4;
        const Piece piece{{four[0], four[1], four[2], four[3]}};
        ptx::send_to_block(0, place(part, i, thread), bit_cast<Vector<u32, 4>>(piece), barrier());
      }
      return false;
    }
    ptx::mbarrier_wait(barrier(), 0);
    EF_NO_UNROLL
    for (u32 sender = 1; sender < parts(words); ++sender) {
      EF_UNROLL
      for (int i = 0; i < Config::kSlabs * kSlabPieces; ++i) {
        const Piece piece = ptx::load_shared<Piece>(place(sender, i, thread));
        auto* four = sums[i / kSlabPieces] + i % kSlabPieces * 4;
        EF_UNROLL
        for (int j = 0; j < 4; ++j) four[j] = add(four[j], piece.elements[j]);
      }
    }
    return true;
  }

 private:
  static EF_DEVICE u32 parts(Words words) { return Config::DepthParts::get(words); }
  static EF_DEVICE SharedAddress barrier() { return ptx::shared_base() + Config::kExtraOffset; }
  static EF_DEVICE SharedAddress place(u32 sender, int piece, int thread) {
    return barrier() + sizeof(Piece) + (sender - 1) * kTileBytes + (piece * kThreads + thread) * sizeof(Piece);
  }
};

}  // namespace einfuse::device::sm90
