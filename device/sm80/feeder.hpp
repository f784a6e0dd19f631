// Keeps a ring of stages filled, ahead of the products that read them and across the ends of tiles.
#pragma once

#include "tile/gather.hpp"
#include "tile/scales.hpp"
#include "tile/schedule.hpp"

namespace einfuse::device::sm80 {

/// A stage is filled in kPortions portions, so that its copies spread among the multiplications. Every thread of the
/// block makes the same calls. After the last tile the stages fill with zeros, which spares the main loop a branch.
template <class Config, int kPortions>
class Feeder {
  using Tiles = Schedule<Config>;
  static constexpr int kRank = Tiles::Map::kRank;
  static constexpr int kThreads = Config::kGroupRows * Config::kGroupColumns * Lane::kWarpgroupThreads;

 public:
  /// Returns once the first stage can be read. The first portion of the last stage is then issued.
  EF_DEVICE Feeder(Words words, int thread)
      : tiles_(words), a_(words, thread), b_(words, thread), scales_(words, thread) {
    start_tile();
    seek();
    EF_NO_UNROLL
    for (int stage = 1; stage < Config::kStages; ++stage) {
      for_each(Range<kPortions>{}, [&]<int kPortion>() EF_LAMBDA { copy<kPortion>(); });
      scales_.fetch(step_);
      scales_.deposit(ptx::shared_base() + written_);
      end_stage();
    }
    scales_.fetch(step_);
    wait();
    copy<0>();
  }

  /// The stage to read.
  [[nodiscard]] EF_DEVICE SharedAddress stage() const { return ptx::shared_base() + after(written_); }

  /// With two stages the next wait is for these very copies, so the first portion takes them all.
  template <int kPortion>
  EF_DEVICE void copy() const {
    constexpr int kUsedParts = Config::kStages == 2 ? 1 : kPortions;
    if constexpr (kPortion < kUsedParts) {
      a_.template copy<kPortion, kUsedParts>(ptx::shared_base() + written_);
      b_.template copy<kPortion, kUsedParts>(ptx::shared_base() + written_);
    }
  }

  /// Call it once every portion is issued and the stage is read. That stage is then the one to fill.
  EF_DEVICE void advance() {
    const SharedAddress filled = ptx::shared_base() + written_;
    // Promoted sums read a stage's scales after its last slice, so the next ones must wait for one more barrier.
    if constexpr (!Config::kPromotes) scales_.deposit(filled);
    end_stage();
    wait();
    if constexpr (Config::kPromotes) scales_.deposit(filled);
    scales_.fetch(step_);
  }

 private:
  static EF_DEVICE u32 after(u32 offset) {
    return offset == (Config::kStages - 1) * Config::kStageBytes ? 0 : offset + Config::kStageBytes;
  }

  static EF_DEVICE void wait() {
    ptx::wait_for_copies<Config::kStages - 2>();
    ptx::sync_block();
  }

  EF_DEVICE void start_tile() {
    const auto tile = tiles_.tile();
    a_.start(tile, !tiles_.done());
    b_.start(tile, !tiles_.done());
    depth_ = {.steps = tile.steps, .rows = tile.rows};
    scales_.start(tile.origin);
    step_ = tile.first_step;
    end_ = tiles_.done() ? -1 : tile.first_step + tile.steps;
    if (tiles_.done()) step_ = 0;
  }

  EF_DEVICE void seek() {
    const auto corner = tiles_.corner(depth_, step_);
    a_.seek(stored_corner<typename Config::A>(corner));
    b_.seek(corner);
  }

  EF_DEVICE void end_stage() {
    ptx::commit_copies();
    written_ = after(written_);
    ++step_;
    // It runs at most once, but the assembler would turn an `if` into predicates, and issue it in every step.
    EF_NO_UNROLL
    while (step_ == end_) {
      tiles_.advance();
      start_tile();
    }
    seek();
  }

  Tiles tiles_;
  Gather<typename Config::A, kRank, kThreads> a_;
  Gather<typename Config::B, kRank, kThreads> b_;
  ScaleLoaders<Config, kThreads> scales_;
  Tile<kRank> depth_{};  ///< Only what says where the tile's steps lie.
  int step_ = 0;
  int end_ = 0;
  u32 written_ = 0;  ///< The offset of the stage that is being filled.
};

}  // namespace einfuse::device::sm80
