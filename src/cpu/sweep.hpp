// The epilogue as lists of instructions over strips.
#pragma once

#include <array>
#include <vector>

#include "cpu/loops/loops.hpp"
#include "cpu/tiling.hpp"

namespace einfuse::cpu {

/// Makes one value: a dense array, in the Space's order, over the strip's part of `modes`.
struct Instruction {
  enum class Kind : std::uint8_t {
    kAccumulator,  ///< Here and in the next three, `slot` is the node's.
    kInput,
    kScalar,
    kIndex,
    kConstant,
    kStatistic,  ///< The finished reduction `slot` of the Epilogue's `merged`.
    kCount,      ///< The strip's elements along `reduced`.
    kBroadcast,
    kPointwise,
    kReduce,  ///< Over `reduced`, which are neighbours in the argument's layout, outside `inner`.
    kMerge,   ///< Into reduction `slot`; makes no value.
    kOffer,   ///< Each element, to selection `slot`; makes no value.
    kStore,   ///< To output `slot`; makes no value.
  };

  Kind kind;
  DType type;
  ModeSet modes = 0;
  std::array<int, 3> arguments{-1, -1, -1};  ///< Earlier instructions.
  int slot = 0;
  Number constant{};
  ModeSet reduced = 0;
  ModeSet inner = 0;
  PointwiseLoop pointwise = nullptr;
  ReductionLoop reduction = nullptr;
  /// A store that is the only use of this value, which may therefore be computed straight into the output; or -1.
  int store = -1;
  int place = 0;  ///< Values that are never needed together share a place.
};

/// One visit to the strips of a panel. It needs only the reductions that earlier sweeps finish.
struct Sweep {
  std::vector<Instruction> instructions;  ///< Stores come last.
  ModeSet modes = 0;
  int places = 0;
  int stores = 0;
  bool reads_sums = false;
  std::vector<int> merges;  ///< The reductions that it finishes.
};

/// It is stored once its panel is finished.
struct Selection {
  int slot = 0;  ///< Among the merged reductions.
  Tensor values;
  Tensor positions;
};

struct Epilogue {
  std::vector<Sweep> sweeps;
  std::vector<Node> merged;  ///< The reductions that span strips.
  std::vector<Selection> selections;
};

/// Sums that several sweeps need wait in an output where one suits; it then becomes an input of the problem too.
Epilogue lower_epilogue(Problem& problem, const Space& space);

}  // namespace einfuse::cpu
