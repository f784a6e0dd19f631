// What a call may not exceed. docs/epilogue.md states each limit.
#pragma once

#include <cstddef>
#include <cstdint>

namespace einfuse::limits {

inline constexpr std::size_t kDimensions = 64;       ///< Of one array.
inline constexpr std::size_t kModes = 127;           ///< Of one product, which a ModeSet holds.
inline constexpr std::size_t kNetworkModes = 16384;  ///< Of a spec that only multiplies plain arrays.
inline constexpr std::size_t kOperands = 1000;
inline constexpr std::size_t kStackedArrays = 32;
inline constexpr std::size_t kSpecBytes = 1 << 18;
/// Those of a quantised operand along which a block is longer than 1 and shorter than the array.
inline constexpr std::size_t kBlockedDimensions = 4;
/// The rows and the groups of `segments`, and the indices and the count of a `one_hot` that scatters.
inline constexpr std::int64_t kSelectedRows = std::int64_t{1} << 30;

inline constexpr std::size_t kEpilogueCharacters = 65536;
inline constexpr std::size_t kEpilogueTerms = 4096;
inline constexpr int kEpilogueDepth = 256;  ///< Bounds every recursion over an epilogue.
inline constexpr std::size_t kInputs = 64;
inline constexpr std::size_t kResults = 32;
inline constexpr std::int64_t kSlicedPositions = 16;  ///< The product of the sliced modes' extents.
inline constexpr std::int64_t kRanks = 1 << 24;       ///< The k of topk.
/// Of one graph. Each slice position repeats the operations, and a complex or row function takes dozens of nodes.
inline constexpr std::size_t kGraphNodes = 65536;

/// Of one array. The sum of the sizes of all of a call's arrays then fits in 64 bits.
inline constexpr std::int64_t kBytes = std::int64_t{1} << 56;
/// Room for several f32 temporaries of the largest product.
inline constexpr std::int64_t kWorkspaceBytes = std::int64_t{1} << 60;

}  // namespace einfuse::limits
