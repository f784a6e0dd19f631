// The epilogue as the back ends see it: a typed graph of real scalar operations and reductions.
// Slices, complex numbers, softmax and the norms are already written out in these terms.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string_view>
#include <vector>

#include "einfuse/types.hpp"

namespace einfuse {

/// Bit i stands for mode i of a Problem.
using ModeSet = __uint128_t;
constexpr ModeSet mode_bit(int mode) { return ModeSet{1} << mode; }
constexpr bool contains(ModeSet modes, int mode) { return (modes & mode_bit(mode)) != 0; }
constexpr bool is_one_mode(ModeSet modes) { return modes != 0 && (modes & (modes - 1)) == 0; }
constexpr int first_mode(ModeSet modes) {
  const auto low = static_cast<std::uint64_t>(modes);
  return low != 0 ? std::countr_zero(low) : 64 + std::countr_zero(static_cast<std::uint64_t>(modes >> 64U));
}
constexpr int count_of(ModeSet modes) {
  return std::popcount(static_cast<std::uint64_t>(modes)) + std::popcount(static_cast<std::uint64_t>(modes >> 64U));
}

// X(enumerator, function, arguments). The function is the operation's one definition, in device/epilogue/functions.hpp.
// Arguments have the node's type, except that comparisons give bool, `where` takes a bool first, `uniform` gives
// f32 for three i64, and the decoding functions give f32 for two i32.
// clang-format off
#define EINFUSE_POINTWISE_OPS(X) \
  X(kAdd, add, 2) X(kSubtract, subtract, 2) X(kMultiply, multiply, 2) X(kDivide, divide, 2) X(kNegate, negate, 1) \
  X(kLess, less, 2) X(kLessEqual, less_equal, 2) X(kEqual, equal, 2) X(kNotEqual, not_equal, 2) \
  X(kAnd, logical_and, 2) X(kOr, logical_or, 2) X(kNot, logical_not, 1) X(kWhere, where, 3) \
  X(kMinimum, minimum, 2) X(kMaximum, maximum, 2) X(kAbs, abs, 1) X(kRound, round, 1) \
  X(kDecodeU4, decode_u4, 2) X(kDecodeI4, decode_i4, 2) X(kDecodeE2m1, decode_e2m1, 2) X(kDecodeE8m0, decode_e8m0, 2) \
  X(kRelu, relu, 1) X(kGelu, gelu, 1) X(kGeluTanh, gelu_tanh, 1) X(kSilu, silu, 1) X(kHardswish, hardswish, 1) \
  X(kSigmoid, sigmoid, 1) X(kTanh, tanh, 1) X(kSoftplus, softplus, 1) X(kErf, erf, 1) \
  X(kExp, exp, 1) X(kLog, log, 1) X(kSqrt, sqrt, 1) X(kRsqrt, rsqrt, 1) X(kSin, sin, 1) X(kCos, cos, 1) \
  X(kExp2, exp2, 1) X(kLog2, log2, 1) X(kExpm1, expm1, 1) X(kLog1p, log1p, 1) X(kPow, pow, 2) \
  X(kUniform, uniform, 3)
// clang-format on

enum class Op : std::uint8_t {
  // Leaves. `slot` is a position in the Problem's list of that kind.
  kAccumulator,
  kInput,  ///< Widened without loss to the node's type.
  kScalar,
  kIndex,  ///< i64.
  kConstant,

  kCast,  ///< Rounds and saturates to `storage`, then widens to the node's type.

  // Only a GPU's planner writes these, so that a kernel moves both parts of a complex number at once.
  kPart,     ///< Of a complex input: the real one if `slot` is 0, and else the imaginary one.
  kComplex,  ///< Of its two parts. It is always a result.

  // Reductions of the first argument over `reduced`. NaN propagates.
  kReduceSum,
  kReduceMax,
  kReduceMin,
  /// The sum of exp(x - shift). The second argument is the kReduceMax of the same x over the same modes;
  /// shift is that maximum, or 0 where it is infinite.
  kReduceSumExp,
  /// The sum of (x - mean)^2. The second argument is the kReduceSum of the same x over the same modes.
  kReduceSquaredDeviation,
  /// A selection: the `slot` greatest values along one mode, the greatest first. NaN is the greatest, and of equal ones
  /// the first. It is always a result, and its output has so many elements in a row wherever it would have one.
  kReduceTop,
  /// The positions of those values, stored likewise to the next output. Its second argument is that kReduceTop.
  kReduceTopPositions,

#define EINFUSE_ENUMERATOR(enumerator, function, arguments) enumerator,
  EINFUSE_POINTWISE_OPS(EINFUSE_ENUMERATOR)
#undef EINFUSE_ENUMERATOR
};

constexpr bool is_leaf(Op op) { return op < Op::kCast; }
constexpr bool is_reduction(Op op) { return op >= Op::kReduceSum && op <= Op::kReduceTopPositions; }
constexpr bool is_decoding(Op op) { return op >= Op::kDecodeU4 && op <= Op::kDecodeE8m0; }
constexpr bool is_selection(Op op) { return op == Op::kReduceTop || op == Op::kReduceTopPositions; }

/// The name of a pointwise operation's function; empty for other operations.
constexpr std::string_view function_of(Op op) {
  switch (op) {
#define EINFUSE_CASE(enumerator, function, arguments) \
  case Op::enumerator:                                \
    return #function;
    EINFUSE_POINTWISE_OPS(EINFUSE_CASE)
#undef EINFUSE_CASE
    default:
      return {};
  }
}

/// A number of any computing type: bool, i32 and i64 use `integer`; f32 and f64 use `real`.
struct Number {
  double real = 0;
  std::int64_t integer = 0;
};

struct Node {
  Op op = Op::kConstant;
  DType type = DType::kF32;      ///< A computing type: bool, i32, i64, f32 or f64.
  std::vector<int> arguments{};  ///< Earlier nodes.
  ModeSet modes = 0;             ///< The modes along which the value may vary.
  ModeSet reduced = 0;           ///< Reductions only. The argument may be constant along some; they still count.
  int slot = 0;
  DType storage = DType::kF32;  ///< kCast only: any real type.
  Number value{};               ///< kConstant only.
};

struct Graph {
  std::vector<Node> nodes;   ///< In order of evaluation; each is needed by a result.
  std::vector<int> results;  ///< The node stored to each output, converted as kCast would.

  int add(Node node) {
    nodes.push_back(std::move(node));
    return static_cast<int>(nodes.size()) - 1;
  }
};

}  // namespace einfuse
