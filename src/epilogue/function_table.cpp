#include "epilogue/function_table.hpp"

namespace einfuse::epilogue {
namespace {

using enum Formula;
using enum Modes;
using enum Typing;

// Gradients follow PyTorch: conjugated derivatives, its side of each kink, and even shares among ties.
constexpr std::string_view kTiedGradient = "where($0 == $y, $g / sum($0 == $y, $m), 0)";

// clang-format off
constexpr auto kFunctions = std::to_array<Function>({
    {.name = "+", .arity = 2, .typing = kArithmetic, .op = Op::kAdd, .takes_complex = true, .gradients = {"$g", "$g"}},
    {.name = "-", .arity = 2, .typing = kArithmetic, .op = Op::kSubtract, .takes_complex = true,
     .gradients = {"$g", "-$g"}},
    {.name = "*", .arity = 2, .typing = kArithmetic, .op = Op::kMultiply, .takes_complex = true,
     .gradients = {"$g * conj($1)", "$g * conj($0)"}},
    {.name = "/", .arity = 2, .op = Op::kDivide, .takes_complex = true,
     .gradients = {"$g / conj($1)", "-$g * conj($y / $1)"}},
    {.name = "-", .typing = kArithmetic, .op = Op::kNegate, .takes_complex = true, .gradients = {"-$g"}},

    {.name = "<", .arity = 2, .typing = kComparison, .op = Op::kLess},
    {.name = "<=", .arity = 2, .typing = kComparison, .op = Op::kLessEqual},
    {.name = ">", .arity = 2, .typing = kComparison, .op = Op::kLess, .formula = kSwappedOp},
    {.name = ">=", .arity = 2, .typing = kComparison, .op = Op::kLessEqual, .formula = kSwappedOp},
    {.name = "==", .arity = 2, .typing = kComparison, .op = Op::kEqual, .takes_complex = true},
    {.name = "!=", .arity = 2, .typing = kComparison, .op = Op::kNotEqual, .takes_complex = true},
    {.name = "&", .arity = 2, .typing = kLogic, .op = Op::kAnd},
    {.name = "|", .arity = 2, .typing = kLogic, .op = Op::kOr},
    {.name = "~", .typing = kLogic, .op = Op::kNot},
    {.name = "where", .arity = 3, .typing = kChoice, .op = Op::kWhere, .takes_complex = true,
     .gradients = {"", "where($0, $g, 0)", "where($0, 0, $g)"}},

    {.name = "relu", .typing = kNumeric, .op = Op::kRelu, .gradients = {"where($0 <= 0, 0, $g)"}},
    {.name = "gelu", .op = Op::kGelu,
     .gradients = {"$g * (0.5 + 0.5 * erf($0 * 0.7071067811865476) + $0 * 0.3989422804014327 * exp(-0.5 * $0 * $0))"}},
    // gelu_tanh is x * s, with s the sigmoid of a cubic.
    {.name = "gelu_tanh", .op = Op::kGeluTanh,
     .gradients = {"$g * sigmoid($0 * (1.5957691216057308 + 0.07135481627260025 * ($0 * $0))) * (1 + $0 * "
                   "(1 - sigmoid($0 * (1.5957691216057308 + 0.07135481627260025 * ($0 * $0)))) * "
                   "(1.5957691216057308 + 0.21406444881780073 * ($0 * $0)))"}},
    {.name = "silu", .op = Op::kSilu, .gradients = {"$g * sigmoid($0) * (1 + $0 * (1 - sigmoid($0)))"}},
    {.name = "quick_gelu", .formula = kQuickGelu,
     .gradients = {"$g * sigmoid(1.702 * $0) * (1 + 1.702 * $0 * (1 - sigmoid(1.702 * $0)))"}},
    {.name = "squared_relu", .formula = kSquaredRelu, .gradients = {"where($0 <= 0, 0, 2 * $g * $0)"}},
    {.name = "hardswish", .op = Op::kHardswish,
     .gradients = {"where($0 <= -3, 0, where($0 < 3, $g * ($0 * 0.3333333333333333 + 0.5), $g))"}},
    {.name = "sigmoid", .op = Op::kSigmoid, .takes_complex = true, .gradients = {"$g * conj($y * (1 - $y))"}},
    {.name = "tanh", .op = Op::kTanh, .takes_complex = true, .gradients = {"$g * conj(1 - $y * $y)"}},
    {.name = "softplus", .op = Op::kSoftplus, .gradients = {"$g * sigmoid($0)"}},
    {.name = "erf", .op = Op::kErf, .gradients = {"$g * 1.1283791670955126 * exp(-$0 * $0)"}},
    {.name = "exp", .op = Op::kExp, .takes_complex = true, .gradients = {"$g * conj($y)"}},
    {.name = "log", .op = Op::kLog, .takes_complex = true, .gradients = {"$g / conj($0)"}},
    {.name = "exp2", .op = Op::kExp2, .gradients = {"$g * $y * 0.6931471805599453"}},
    {.name = "log2", .op = Op::kLog2, .gradients = {"$g / ($0 * 0.6931471805599453)"}},
    {.name = "expm1", .op = Op::kExpm1, .gradients = {"$g * exp($0)"}},
    {.name = "log1p", .op = Op::kLog1p, .gradients = {"$g / (1 + $0)"}},
    {.name = "sqrt", .op = Op::kSqrt, .takes_complex = true, .gradients = {"$g / conj(2 * $y)"}},
    {.name = "rsqrt", .op = Op::kRsqrt, .takes_complex = true, .gradients = {"-0.5 * $g * conj($y * $y * $y)"}},
    {.name = "sin", .op = Op::kSin, .takes_complex = true, .gradients = {"$g * conj(cos($0))"}},
    {.name = "cos", .op = Op::kCos, .takes_complex = true, .gradients = {"-$g * conj(sin($0))"}},
    {.name = "abs", .typing = kPart, .op = Op::kAbs, .takes_complex = true,
     .gradients = {"where($0 > 0, $g, where($0 < 0, -$g, 0))"}, .complex_gradient = "where($y == 0, 0, $g * $0 / $y)"},
    {.name = "round", .typing = kNumeric, .op = Op::kRound},
    {.name = "floor", .typing = kNumeric, .formula = kFloor},
    {.name = "ceil", .typing = kNumeric, .formula = kCeil},
    {.name = "sign", .typing = kNumeric, .formula = kSign},
    {.name = "detach", .typing = kSame, .formula = kIdentity, .takes_complex = true},
    {.name = "conj", .typing = kSame, .formula = kConj, .takes_complex = true, .gradients = {"conj($g)"}},
    {.name = "real", .typing = kPart, .formula = kReal, .takes_complex = true, .gradients = {"$g"}},
    {.name = "imag", .typing = kPart, .formula = kImag, .takes_complex = true, .complex_gradient = "$g * 1j"},

    {.name = "pow", .arity = 2, .op = Op::kPow, .formula = kPower,
     .gradients = {"where($1 == 0, 0, $g * ($1 * pow($0, $1 - 1)))", "where($0 == 0 & $1 >= 0, 0, $g * $y * log($0))"}},
    {.name = "leaky_relu", .arity = 2, .formula = kLeakyRelu,
     .gradients = {"where($0 > 0, $g, $g * $1)", "where($0 > 0, 0, $g * $0)"}},
    {.name = "minimum", .arity = 2, .typing = kNumeric, .op = Op::kMinimum,
     .gradients = {"where($0 > $1, 0, where($0 == $1, 0.5 * $g, $g))",
                   "where($0 < $1, 0, where($0 == $1, 0.5 * $g, $g))"}},
    {.name = "maximum", .arity = 2, .typing = kNumeric, .op = Op::kMaximum,
     .gradients = {"where($0 < $1, 0, where($0 == $1, 0.5 * $g, $g))",
                   "where($0 > $1, 0, where($0 == $1, 0.5 * $g, $g))"}},
    {.name = "clamp", .arity = 3, .typing = kNumeric, .formula = kClamp,
     .gradients = {"where($0 >= $1 & $0 <= $2, $g, 0)", "where($0 < $1 & $1 < $2, $g, 0)",
                   "where($0 > $2 | $2 < $1, $g, 0)"}},

    {.name = "uniform", .typing = kSeeded, .formula = kUniform},
    {.name = "dropout", .arity = 3, .typing = kSeeded, .formula = kDropout,
     .gradients = {"dropout(broadcast($g, $m), $1, $2)"}},
    // As if all modes but the last were one, so that a kernel may treat them so.
    {.name = "_flat_dropout", .arity = 3, .typing = kSeeded, .formula = kFlatDropout,
     .gradients = {"_flat_dropout(broadcast($g, $m), $1, $2)"}},

    {.name = "broadcast", .typing = kSame, .formula = kBroadcast, .modes = kKeep, .takes_complex = true,
     .gradients = {"$g"}},
    {.name = "sum", .typing = kArithmetic, .op = Op::kReduceSum, .modes = kDrop, .takes_complex = true,
     .gradients = {"$g"}},
    {.name = "mean", .formula = kMean, .modes = kDrop, .takes_complex = true, .gradients = {"$g / extent($m)"}},
    {.name = "max", .typing = kNumeric, .op = Op::kReduceMax, .modes = kDrop, .gradients = {kTiedGradient}},
    {.name = "min", .typing = kNumeric, .op = Op::kReduceMin, .modes = kDrop, .gradients = {kTiedGradient}},
    {.name = "argmax", .typing = kPosition, .op = Op::kReduceMax, .formula = kFirstExtremum, .modes = kDrop},
    {.name = "argmin", .typing = kPosition, .op = Op::kReduceMin, .formula = kFirstExtremum, .modes = kDrop},
    {.name = "topk", .typing = kNumeric, .op = Op::kReduceTop, .modes = kRank,
     .gradients = {"where(index($m) == argtopk($0, $m, k=$k), $g, 0)"}},
    {.name = "argtopk", .typing = kPosition, .op = Op::kReduceTopPositions, .modes = kRank},
    {.name = "logsumexp", .formula = kLogSumExp, .modes = kDrop,
     .gradients = {"where($y == inf & $0 < inf, 0, $g * softmax($0, $m))"}},
    {.name = "_sum_exp", .op = Op::kReduceSumExp, .modes = kDrop,
     .gradients = {"$g * where(abs(max($0, $m)) == inf, exp($0), "
                   "exp($0 - max($0, $m)) - where($0 == max($0, $m), $y / sum($0 == max($0, $m), $m), 0))"}},
    {.name = "_variance", .formula = kVariance, .modes = kDrop,
     .gradients = {"$g * 2 * ($0 - mean($0, $m)) / extent($m)"}},

    {.name = "softmax", .formula = kSoftmax, .modes = kKeep, .gradients = {"$y * ($g - sum($g * $y, $m))"},
     .expansion = "exp($0 - max($0, $m)) * (1 / (_sum_exp($0, $m) + (max($0, $m) - max($0, $m))))"},
    {.name = "softmax", .formula = kSoftmax, .modes = kKeep, .keyword = "empty",
     .gradients = {"where(max($0, $m) == -inf, 0, $y * ($g - sum($g * $y, $m)))", "where(max($0, $m) == -inf, $g, 0)"},
     .expansion = "where(max($0, $m) == -inf, $1, "
                  "exp($0 - max($0, $m)) * (1 / (_sum_exp($0, $m) + (max($0, $m) - max($0, $m)))))"},
    {.name = "log_softmax", .formula = kLogSoftmax, .modes = kKeep, .gradients = {"$g - exp($y) * sum($g, $m)"},
     .expansion = "$0 - max($0, $m) - log(_sum_exp($0, $m) + (max($0, $m) - max($0, $m)))"},
    {.name = "layer_norm", .formula = kLayerNorm, .modes = kKeep, .keyword = "eps",
     .gradients = {"($g - mean($g, $m) - $y * mean($g * $y, $m)) * "
                   "rsqrt(mean(($0 - mean($0, $m)) * ($0 - mean($0, $m)), $m) + $1)",
                   "-0.5 * $g * $y / (mean(($0 - mean($0, $m)) * ($0 - mean($0, $m)), $m) + $1)"},
     .expansion = "($0 - where(max($0, $m) == min($0, $m), max($0, $m), mean($0, $m))) * "
                  "rsqrt(_variance($0, $m) + $1)"},
    {.name = "rms_norm", .formula = kRmsNorm, .modes = kKeep, .keyword = "eps",
     .gradients = {"($g - $y * mean($g * $y, $m)) * rsqrt(mean($0 * $0, $m) + $1)",
                   "-0.5 * $g * $y / (mean($0 * $0, $m) + $1)"},
     .expansion = "$0 * rsqrt(mean($0 * $0, $m) + $1)"},
});
// clang-format on

}  // namespace

std::span<const Function> functions() { return kFunctions; }

const Function* find_function(std::string_view name, std::size_t arity) {
  const Function* found = nullptr;
  for (const Function& function : kFunctions) {
    if (function.name != name) continue;
    if (function.arity + (function.keyword.empty() ? 0U : 1U) == arity) return &function;
    found = &function;
  }
  return found;
}

}  // namespace einfuse::epilogue
