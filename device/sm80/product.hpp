// The product kernel for every GPU from Ampere on: persistent, with one or two warpgroups that all copy and multiply.
#pragma once

#include "config.hpp"
#include "finish/finisher.hpp"
#include "sm80/feeder.hpp"
#include "sm80/units.hpp"

namespace einfuse::device::sm80 {

template <AmpereConfig Config>
class Product {
  using Tiles = Schedule<Config>;
  using Map = typename Tiles::Map;
  using Unit = typename Config::template Unit<Config>;
  using Fragments = typename Unit::Fragments;
  using Sums = typename WarpTile<Config>::Sums;

  static constexpr int kSlices = Config::kDepth / Unit::kSlice;
  static constexpr int kPlaneSums = Config::kColumns / 2;
  using Stages = Feeder<Config, kSlices>;

 public:
  static EF_DEVICE void run(const TensorMap* maps, Words words) {
    const int group =
        Config::kGroupRows * Config::kGroupColumns > 1 ? ptx::thread_index() / Lane::kWarpgroupThreads : 0;
    const Lane lane{ptx::thread_index() % Lane::kWarpgroupThreads};
    const int first_row = Config::kGroupRows > 1 ? group * Config::kSlabs * Lane::kSlabRows : 0;
    const int first_column = Config::kGroupColumns > 1 ? group * Config::kColumns : 0;
    ptx::wait_for_earlier_kernels();
    ptx::release_next_kernel();

    const Unit unit(lane, first_row, first_column);
    Finisher<Config> finisher(maps, words, lane, group);
    Stages stages(words, ptx::thread_index());
    for (Tiles tiles(words); !tiles.done(); tiles.advance()) {
      const auto tile = tiles.tile();
      const Region<Map> region = Chunks<Config>::region_at(words, tile, first_row, first_column);
      finisher.prepare(region);
      Sums sums = {};
      multiply(unit, stages, tile.steps, lane, first_row, sums);
      if (tiles.lacks_group(tile)) Chunks<Config>::clear(sums);
      finisher.finish(region, sums, [](int) EF_LAMBDA { return true; });
    }
    finish_copies();
    finisher.close();
  }

 private:
  static EF_DEVICE void multiply(const Unit& unit, Stages& stages, int steps, Lane lane, int first_row, Sums& sums) {
    Fragments next;
    unit.load(stages.stage(), 0, next);
    EF_NO_UNROLL
    for (int step = 0; step < steps; ++step) {
      if constexpr (Config::kPromotes) {
        Sums partial = {};
        const SharedAddress stage = stages.stage();
        multiply_stage(unit, stages, next, partial);
        EF_UNROLL
        for (int block = 0; block < Config::kSlabs * Config::kAccumulators; ++block) {
          const int slab = block / Config::kAccumulators;
          const int plane = block % Config::kAccumulators;
          const StepWeights<Config, Config::kColumns> weights(stage, lane, first_row + slab * Lane::kSlabRows, plane);
          EF_UNROLL
          for (int i = 0; i < kPlaneSums; ++i) {
            f32& sum = sums[slab][plane * kPlaneSums + i];
            sum = ptx::fma(partial[slab][plane * kPlaneSums + i], Unit::kScale * weights.of(i), sum);
          }
        }
      } else {
        multiply_stage(unit, stages, next, sums);
      }
    }
  }

  /// Each slice is loaded while the one before it is multiplied; so the last one's product hides the change of stage.
  static EF_DEVICE void multiply_stage(const Unit& unit, Stages& stages, Fragments& next, Sums& sums) {
    for_each(Range<kSlices>{}, [&]<int kSlice>() EF_LAMBDA {
      constexpr int kNext = (kSlice + 1) % kSlices;
      const Fragments current = next;
      if constexpr (kNext == 0) stages.advance();
      unit.load(stages.stage(), kNext * Unit::kSlice, next);
      stages.template copy<kNext>();
      Unit::multiply(current, sums);
    });
  }
};

}  // namespace einfuse::device::sm80
