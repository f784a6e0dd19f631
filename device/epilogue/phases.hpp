// The terms in which a printed epilogue is declared. The printer writes:
//
//   struct Epilogue {
//     using Inputs = List<Tensor<...>...>;      using Outputs = List<Tensor<...>...>;
//     using Indices = List<List<strides...>...>;    static constexpr bool kDraws;  // It calls `uniform`.
//     using Reductions = List<Reduction<...>...>;   using Phases = List<Phase<...>...>;
//     template <int kPhase, class Element> static void run(Words words, Element& at);
//   };
//
// `run` is one phase's arithmetic for one element. The kernel supplies `at`, with these member templates:
//
//   accumulator<i>()   the i-th sum of products          input<i>()     the element of input i, as stored
//   index<i>()         the value of index i              store<i>(x)    gives output i its value, not yet converted
//   reduce<i>(x)       adds x to reduction i             reduced<i>()   reduction i, finished in an earlier phase
//
// Outputs are stored in the last phase alone, because one may be the same memory as an input that a later phase reads.
#pragma once

#include "epilogue/convert.hpp"
#include "epilogue/functions.hpp"
#include "shared/parameters.hpp"

namespace einfuse::device {

/// Which inputs a phase reads and which reductions it feeds, as Ints.
template <class InputSlots, class ReductionSlots>
struct Phase {
  using Inputs = InputSlots;
  using Reductions = ReductionSlots;
};

/// Whether an index is the coordinate along one of the kernel's modes.
template <int kMode, class... Strides, int... kModes>
EF_DEVICE constexpr bool is_coordinate(List<Strides...>, Ints<kModes...>) {
  return (kSame<Strides, Fixed<kModes == kMode ? 1 : 0>> && ...);
}
template <int kMode, class Strides>
inline constexpr bool kIsCoordinate = is_coordinate<kMode>(Strides{}, Range<Strides::kSize>{});

/// `even` plus 0 or 1. Written so, two neighbours are seen to share a counter of `uniform`.
EF_DEVICE i64 paired_index(i64 even, int neighbour) { return (even & ~i64{1}) | neighbour; }

/// A very long epilogue calls its functions, so that each is compiled once.
template <class Function, Function kFunction, class... Arguments>
EF_CALLED auto called(Arguments... arguments) {
  return kFunction(arguments...);
}

enum class Merge { kSum, kMax, kMin };

template <class ValueType, Merge kMerge>
struct Reduction {
  using Value = ValueType;

  static EF_DEVICE Value identity() {
    constexpr u64 kInfinity = 0x7FF0000000000000;
    constexpr u64 kSign = 0x8000000000000000;
    if constexpr (kMerge == Merge::kSum) {
      return Value{};
    } else if constexpr (kSame<Value, bool>) {
      return kMerge == Merge::kMin;
    } else {
      return convert<Value>(bit_cast<f64>(kMerge == Merge::kMax ? kInfinity | kSign : kInfinity));
    }
  }

  static EF_DEVICE Value merge(Value a, Value b) {
    if constexpr (kSame<Value, bool>) {
      return kMerge == Merge::kMin ? a && b : a || b;
    } else if constexpr (kMerge == Merge::kSum) {
      return add(a, b);
    } else if constexpr (kMerge == Merge::kMax) {
      return maximum(a, b);
    } else {
      return minimum(a, b);
    }
  }
};

}  // namespace einfuse::device
