// An operand whose position along a further mode comes from an array of integers.
#pragma once

#include "shared/parameters.hpp"

namespace einfuse::device {

/// The operand has Count positions along that mode, Step elements apart. Any other index selects nothing.
template <class IndexTensor, class StepSize, class CountSize>
struct Lookup {
  using Index = IndexTensor;

  template <class Integer>
  static EF_DEVICE bool selects(Words words, Integer index) {
    return static_cast<u64>(static_cast<i64>(index)) < static_cast<u64>(CountSize::get(words));
  }
  static EF_DEVICE i64 offset(Words words, i64 index) { return index * StepSize::get(words); }
};

}  // namespace einfuse::device
