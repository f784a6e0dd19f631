#include "cuda/plan/cost/rates.hpp"

#include <algorithm>
#include <array>

namespace einfuse::cuda {
namespace {

struct Card {
  int capability;
  Rates rates;
};

constexpr std::array kCards{
#include "cuda/plan/cost/fitted.inc"
};

}  // namespace

const Rates& rates_of(const Gpu& gpu) {
  const auto* const own = std::ranges::find(kCards, gpu.capability, &Card::capability);
  return (own != kCards.end() ? own : std::ranges::find(kCards, 90, &Card::capability))->rates;
}

}  // namespace einfuse::cuda
