// The ring of stages through which operands pass from the producer to the consumers.
#pragma once

#include "ptx/mbarrier.hpp"
#include "ptx/tma.hpp"
#include "tile/scales.hpp"
#include "tile/schedule.hpp"

namespace einfuse::device {

/// One thread's place in the ring. In a cluster a stage is refilled by every block, so every block must release it.
/// Block scope is enough for its barriers, since no thread's write passes between blocks here. A release follows reads
/// that have already returned their values, and the copy engine counts its bytes only once they lie in this block.
/// With kGathers, threads write into the stages, which wgmma sees only past a proxy fence.
template <class Config, bool kGathers>
class Ring {
  static constexpr bool kAlone =
      kSame<List<typename Config::ClusterRows, typename Config::ClusterColumns>, List<Fixed<1>, Fixed<1>>>;

 public:
  /// A block that shares its tile's K range has that `depth_rank`, and a ring to itself.
  EF_DEVICE Ring(Words words, SharedAddress barriers, u32 depth_rank, u32 lane)
      : words_(words),
        first_(barriers),
        end_(barriers + kSlotBytes * stages()),
        slot_(barriers),
        writer_(depth_rank + lane),
        releases_(lane < blocks()) {}

  [[nodiscard]] EF_DEVICE u32 stages() const { return static_cast<u32>(Config::Stages::get(words_)); }

  /// `readers` counts the warps of one block that read each stage.
  EF_DEVICE void initialise(u32 stage, int writers, int readers) const {
    ptx::mbarrier_init(first_ + kSlotBytes * stage, writers);
    ptx::mbarrier_init(emptied(first_ + kSlotBytes * stage), readers * blocks());
  }

  /// The barrier on which the current stage's copies are counted. It also names the stage.
  [[nodiscard]] EF_DEVICE SharedAddress slot() const { return slot_; }
  [[nodiscard]] EF_DEVICE u32 stage() const { return (slot_ - first_) / kSlotBytes; }
  /// In bytes from the first stage.
  [[nodiscard]] EF_DEVICE u32 offset() const { return offset_; }

  EF_DEVICE void wait_until_empty() const { ptx::mbarrier_wait(emptied(slot_), lap_ ^ 1); }
  EF_DEVICE void wait_until_filled() const {
    ptx::mbarrier_wait(slot_, lap_);
    if constexpr (kGathers) ptx::fence_async_proxy();
  }

  /// Each reading warp calls it once its reads of the slot are complete.
  EF_DEVICE void release(SharedAddress slot, bool wanted = true) const {
    if constexpr (kHasScales<Config>) ptx::sync_warp();  // One lane answers for the others' reads of the scales.
    if (!(wanted & releases_)) return;
    if constexpr (kAlone) {
      ptx::mbarrier_arrive(emptied(slot));
    } else {
      ptx::mbarrier_arrive_in(writer_, emptied(slot));
    }
  }

  EF_DEVICE void advance() {
    slot_ += kSlotBytes;
    offset_ += stage_bytes();
    if (slot_ == end_) {
      slot_ = first_;
      offset_ = 0;
      lap_ ^= 1;
    }
  }

  /// Releases stages without reading them.
  EF_DEVICE void pass(int count) {
    EF_NO_UNROLL
    for (; count > 0; --count, advance()) {
      ptx::mbarrier_wait(slot_, lap_);
      release(slot_);
    }
  }

  /// Passes over stages, such as those that another team reads.
  EF_DEVICE void skip(u32 count) {
    u32 laps = stage() + count;
    const u32 next = Config::Stages::take_digit(words_, laps);
    slot_ = first_ + kSlotBytes * next;
    offset_ = next * stage_bytes();
    lap_ ^= laps & 1;
  }

  /// The producer's last act: a block must outlive its peers' arrivals on its barriers. None come for the stages that
  /// it has never filled.
  EF_DEVICE void close(u32 unfilled) {
    if (blocks() == 1) return;
    skip(unfilled);
    EF_NO_UNROLL
    for (u32 left = stages() - unfilled; left > 0; --left, advance()) wait_until_empty();
  }

 private:
  static constexpr u32 kSlotBytes = 16;

  static EF_DEVICE SharedAddress emptied(SharedAddress slot) { return slot + 8; }
  [[nodiscard]] EF_DEVICE u32 blocks() const { return Schedule<Config>::cluster_tiles(words_); }
  [[nodiscard]] EF_DEVICE u32 stage_bytes() const { return static_cast<u32>(Config::StageBytes::get(words_)); }

  Words words_;
  SharedAddress first_;
  SharedAddress end_;
  SharedAddress slot_;
  u32 offset_ = 0;
  u32 lap_ = 0;
  u32 writer_;  ///< The block that this lane tells of a release.
  bool releases_;
};

}  // namespace einfuse::device
