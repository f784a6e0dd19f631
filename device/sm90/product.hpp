// The Hopper product kernel: persistent, with one producer warpgroup and two consumer warpgroups.
//
// Cooperative, the consumers are one team and share each tile. In ping-pong they are two teams that take alternate
// tiles, so that one's epilogue runs under the other's product.
#pragma once

#include "ptx/cluster.hpp"
#include "sm90/depth_sum.hpp"
#include "sm90/gather_loader.hpp"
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
  using A = typename Config::A;
  using B = typename Config::B;
  using GatherA = GatherLoader<A, Map::kRank>;
  using GatherB = GatherLoader<B, Map::kRank>;
  static constexpr bool kGathers = A::kGathered || B::kGathered;
  using Stages = Ring<Config::kStages, Config::kStageBytes, Tiles::kCluster, kGathers>;

  static constexpr int kTeamGroups = Config::kGroupRows * Config::kGroupColumns;
  static constexpr bool kPingPong = kTeamGroups == 1;
  // A multiprocessor has 504 registers for a thread of each warpgroup.
  static constexpr int kProducerRegisters = kGathers ? 72 : 24;
  static constexpr int kConsumerRegisters = (504 - kProducerRegisters) / 2;

 public:
  static EF_DEVICE void run(const TensorMap* maps, Words words) {
    // The shuffle tells the compiler that a warp's threads agree, which keeps descriptors in uniform registers.
    const int warpgroup = static_cast<int>(ptx::shuffle(ptx::thread_index() / Lane::kWarpgroupThreads, 0));
    const Lane lane{ptx::thread_index() % Lane::kWarpgroupThreads};
    set_up(maps, words);
    ptx::wait_for_earlier_kernels();
    ptx::release_next_kernel();
    if (warpgroup == 0) {
      ptx::give_registers<kProducerRegisters>();
      if (kGathers || lane.thread == 0) produce(maps, words, lane);
    } else {
      ptx::take_registers<kConsumerRegisters>();
      consume(maps, words, warpgroup - 1, lane);
    }
  }

 private:
  static EF_DEVICE SharedAddress barriers() { return ptx::shared_base() + Config::kBarrierOffset; }
  static EF_DEVICE Stages stages() { return {ptx::shared_base(), barriers() + Turns::kBarrierBytes}; }

  static EF_DEVICE void set_up(const TensorMap* maps, Words words) {
    if (ptx::thread_index() == 0) {
      prefetch_maps<A>(maps);
      prefetch_maps<B>(maps);
      stages().initialise(1 + GatherA::kArrivals + GatherB::kArrivals, 4 * kTeamGroups);
      if constexpr (kPingPong) Turns(barriers(), 0).initialise(4);
      Finisher<Config>::set_up();
      if constexpr (Config::kSharesDepth) DepthSum<Config>::set_up(words);
      ptx::mbarrier_publish();
    }
    if constexpr (Tiles::kCluster > 1 || Config::kSharesDepth) {
      ptx::cluster_arrive();
      ptx::cluster_wait();
    } else {
      ptx::sync_block();
    }
  }

  static EF_DEVICE void produce(const TensorMap* maps, Words words, Lane lane) {
    GatherA gather_a(words, lane);
    GatherB gather_b(words, lane);
    Stages ring = stages();
    int unfilled = Config::kStages;
    for (Tiles tiles(words); !tiles.done(); tiles.advance()) {
      const auto tile = tiles.tile();
      gather_a.start(tile.origin);
      gather_b.start(tile.origin);
      EF_NO_UNROLL
      for (int step = 0; step < tile.steps; ++step, ring.advance()) {
        const auto corner = tiles.corner(tile, step);
        const bool loads_a = !A::kResident || unfilled > 0;
        const bool loads_b = !B::kResident || unfilled > 0;
        if (unfilled > 0) --unfilled;
        ring.wait_until_empty();
        if (!kGathers || lane.thread == 0) {
          const bool tma_a = loads_a && !A::kGathered;
          const bool tma_b = loads_b && !B::kGathered;
          ptx::mbarrier_arrive_expecting(ring.filled(), (tma_a ? A::kBytes : 0) + (tma_b ? B::kBytes : 0));
          if (tma_a)
            load_by_tma<A, Tiles::kCluster>(maps, words, corner.at, ring.stage(), ring.filled(), Tiles::rank());
          if (tma_b)
            load_by_tma<B, Tiles::kCluster>(maps, words, corner.at, ring.stage(), ring.filled(), Tiles::rank());
        }
        gather_a.load(corner, ring.stage(), ring.filled(), loads_a);
        gather_b.load(corner, ring.stage(), ring.filled(), loads_b);
      }
    }
    if constexpr (kGathers) finish_copies();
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
      if constexpr (Finisher<Config>::kReduces || Config::kSharesDepth || Config::kMethod == Method::kPromoted) {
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
      if constexpr (Config::kSharesDepth) {
        const int thread = lane.thread + (kPingPong ? 0 : consumer * Lane::kWarpgroupThreads);
        if (!DepthSum<Config>::collect(words, tiles.depth_part(), thread, sums)) break;
      }
      finisher.finish(part, sums);
    }
    finisher.close();
  }
};

}  // namespace einfuse::device::sm90
