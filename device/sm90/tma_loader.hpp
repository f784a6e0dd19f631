// Fills stages through TMA, from one thread.
#pragma once

#include "ptx/mbarrier.hpp"
#include "tile/shared_layout.hpp"

namespace einfuse::device::sm90 {

template <class Operand>
EF_DEVICE void prefetch_maps(const TensorMap* maps) {
  for_each(typename Operand::Maps{}, [&]<int kMap>() EF_LAMBDA { ptx::tma_prefetch_map(maps + kMap); });
}

/// Issues this block's copies of the operand's box at `corner`. They are counted on `filled`, in every block that
/// they reach.
template <class Operand, int kCluster>
EF_DEVICE void load_by_tma(const TensorMap* maps, Words words, const int* corner, SharedAddress stage,
                           SharedAddress filled, u32 rank) {
  for_each(typename Operand::Copies{}, [&]<class Copy>() EF_LAMBDA {
    const auto box = Copy::coordinates(typename Operand::Dimensions{}, words, corner);
    const SharedAddress to = stage + Operand::kOffset + Copy::kOffset;
    if constexpr (Copy::kIssuer < 0) {
      ptx::tma_load(to, maps + Copy::kMap, box.at, filled);
    } else if (rank == Copy::kIssuer) {
      ptx::tma_multicast(to, maps + Copy::kMap, box.at, filled, (1 << kCluster) - 1);
    }
  });
}

}  // namespace einfuse::device::sm90
