// The Hopper product kernel: persistent, with one producer warpgroup and two consumer warpgroups.
//
// Cooperative, the consumers are one team and share each tile. In ping-pong they are two teams that take alternate
// tiles, so that one's epilogue runs under the other's product.
#pragma once

#include "ptx/cluster.hpp"
#include "sm90/multiply.hpp"
#include "sm90/ring.hpp"
#include "sm90/tma_loader.hpp"
#include "tile/finisher.hpp"
#include "tile/schedule.hpp"

namespace einfuse::device::sm90 {

template <class Config>
class Product {
  using Tiles = Schedule<Config>;
  using Map = typename Tiles::Map;
  using Stages = Ring<Config::kStages, Config::kStageBytes, Tiles::kCluster>;

  static constexpr int kTeamGroups = Config::kGroupRows * Config::kGroupColumns;
  static constexpr bool kPingPong = kTeamGroups == 1;
  // 128 * (24 + 2 * 240) registers fit a multiprocessor.
  static constexpr int kProducerRegisters = 24;
  static constexpr int kConsumerRegisters = 240;

 public:
  static EF_DEVICE void run(const TensorMap* maps, Words words) {
    // The shuffle tells the compiler that a warp's threads agree, which keeps descriptors in uniform registers.
    const int warpgroup = static_cast<int>(ptx::shuffle(ptx::thread_index() / Lane::kWarpgroupThreads, 0));
    const Lane lane{ptx::thread_index() % Lane::kWarpgroupThreads};
    set_up(maps);
    ptx::wait_for_earlier_kernels();
    ptx::release_next_kernel();
    if (warpgroup == 0) {
      ptx::give_registers<kProducerRegisters>();
      if (lane.thread == 0) produce(maps, words);
    } else {
      ptx::take_registers<kConsumerRegisters>();
      consume(maps, words, warpgroup - 1, lane);
    }
  }

 private:
  static EF_DEVICE SharedAddress barriers() { return ptx::shared_base() + Config::kBarrierOffset; }
  static EF_DEVICE Stages stages() { return {ptx::shared_base(), barriers() + Turns::kBarrierBytes}; }

  static EF_DEVICE void set_up(const TensorMap* maps) {
    if (ptx::thread_index() == 0) {
      prefetch_maps<typename Config::A>(maps);
      prefetch_maps<typename Config::B>(maps);
      stages().initialise(1, 4 * kTeamGroups);
      if constexpr (kPingPong) Turns(barriers(), 0).initialise(4);
      Finisher<Config>::set_up();
      ptx::mbarrier_publish();
    }
    if constexpr (Tiles::kCluster > 1) {
      ptx::cluster_arrive();
      ptx::cluster_wait();
    } else {
      ptx::sync_block();
    }
  }

  static EF_DEVICE void produce(const TensorMap* maps, Words words) {
    using A = typename Config::A;
    using B = typename Config::B;
    Stages ring = stages();
    int unfilled = Config::kStages;
    for (Tiles tiles(words); !tiles.done(); tiles.advance()) {
      const auto tile = tiles.tile();
      EF_NO_UNROLL
      for (int step = 0; step < tile.steps; ++step, ring.advance()) {
        const auto corner = tiles.corner(tile, step);
        const bool loads_a = !A::kResident || unfilled > 0;
        const bool loads_b = !B::kResident || unfilled > 0;
        if (unfilled > 0) --unfilled;
        ring.wait_until_empty();
        ptx::mbarrier_arrive_expecting(ring.filled(), (loads_a ? A::kBytes : 0) + (loads_b ? B::kBytes : 0));
        if (loads_a)
          load_by_tma<A, Tiles::kCluster>(maps, words, corner.at, ring.stage(), ring.filled(), Tiles::rank());
        if (loads_b)
          load_by_tma<B, Tiles::kCluster>(maps, words, corner.at, ring.stage(), ring.filled(), Tiles::rank());
      }
    }
    ring.close();
  }

  static EF_DEVICE void consume(const TensorMap* maps, Words words, int consumer, Lane lane) {
    const int first_row = Config::kGroupRows > 1 ? consumer * Config::kSlabs * Lane::kSlabRows : 0;
    const int first_column = Config::kGroupColumns > 1 ? consumer * Config::kColumns : 0;
    const SharedAddress staging =
        ptx::shared_base() + Config::kStagingOffset + consumer * Config::kBuffers * Config::kBufferBytes;
    const Multiplier<Config> multiplier(lane, first_row, first_column * Config::kAccumulators);
    Finisher<Config> finisher(maps, words, lane, staging, 1 + consumer);
    Stages ring = stages();
    Turns turns(barriers(), consumer);
    Tiles tiles(words);
    const auto skip_other_team = [&]() EF_LAMBDA {
      if (!kPingPong || tiles.done()) return;
      ring.skip(tiles.tile().steps);
      tiles.advance();
    };

    if (consumer == 1) skip_other_team();
    for (; !tiles.done(); tiles.advance(), skip_other_team()) {
      const auto tile = tiles.tile();
      const Part<Map> part(words, tile.origin + Map::position(first_row, first_column));
      finisher.template prepare<false>(part);
      typename Multiplier<Config>::Sums sums;
      // The assembler holds undefined sums live around the loop, so reductions could not reuse their registers.
      if constexpr (Finisher<Config>::kReduces || Config::kMethod == Method::kPromoted) {
        EF_UNROLL
        for (auto& slab : sums) {
          EF_UNROLL
          for (auto& sum : slab) sum = 0;
        }
      }
      if constexpr (kPingPong) turns.take();
      const PartWeights weights{tile.first_step, static_cast<int>(Config::Steps::get(words))};
      const auto prefetch = [&]() EF_LAMBDA { finisher.prefetch(part); };
      multiplier.multiply(ring, tile.steps, weights, sums, prefetch, [&]() EF_LAMBDA {
        if constexpr (kPingPong) turns.pass(lane.lane());
      });
      finisher.finish(part, sums);
    }
    finisher.close();
  }
};

}  // namespace einfuse::device::sm90
