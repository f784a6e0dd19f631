// The operator table: every operator and function of the language, with its typing, meaning and derivatives.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "epilogue/graph.hpp"

namespace einfuse::epilogue {

/// The type to which the arguments convert, beyond promoting to one type, and the type of the value.
enum class Typing : std::uint8_t {
  kSame,        ///< No further conversion.
  kNumeric,     ///< Booleans become integers.
  kArithmetic,  ///< Booleans and integers become i64.
  kFloating,    ///< Booleans and integers become real.
  kPart,        ///< As kArithmetic; the value is not complex.
  kComparison,  ///< As kNumeric; the value is boolean.
  kPosition,    ///< As kNumeric; the value is i64.
  kSeeded,      ///< As kFloating, but the last argument is an integer seed.
  kLogic,       ///< Booleans only.
  kChoice,      ///< A boolean, then as kSame.
};

/// What a function does with the modes that are named after its argument.
enum class Modes : std::uint8_t {
  kNone,
  kDrop,
  kKeep,
  kRank,  ///< Trades one for a Ranked mode.
};

/// How a function is written in terms of Op.
enum class Formula : std::uint8_t {
  kOp,
  kSwappedOp,
  kQuickGelu,
  kSquaredRelu,
  kLeakyRelu,
  kClamp,
  kFloor,
  kCeil,
  kSign,
  kPower,
  kIdentity,
  kConj,
  kReal,
  kImag,
  kBroadcast,
  kMean,
  kVariance,
  kLogSumExp,
  kFirstExtremum,
  kSoftmax,
  kLogSoftmax,
  kLayerNorm,
  kRmsNorm,
  kUniform,
  kDropout,
  kFlatDropout,
};

struct Function {
  std::string_view name;  ///< With a leading underscore, for the named calls only.
  int arity = 1;          ///< Modes and the keyword do not count.
  Typing typing = Typing::kFloating;
  Op op = Op::kConstant;
  Formula formula = Formula::kOp;
  Modes modes = Modes::kNone;
  bool takes_complex = false;
  std::string_view keyword{};  ///< An optional scalar, which becomes the second argument.

  /// Each argument's gradient as epilogue text, before the sum over the modes that it lacks; empty where it is zero.
  /// $0, $1 and $2 are the arguments, $y the value, $g the value's gradient and $m the modes. $k is a count of ranks.
  std::array<std::string_view, 3> gradients{};
  std::string_view complex_gradient{};  ///< Where a complex first argument needs another formula.
  /// For a function that keeps the modes that it reduces: the same value in terms of functions that drop them.
  std::string_view expansion{};
};

std::span<const Function> functions();

/// The function of that name and arity, or else of that name, or else null.
const Function* find_function(std::string_view name, std::size_t arity);

}  // namespace einfuse::epilogue
