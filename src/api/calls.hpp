// The forms of the named calls that only the bindings offer.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "einfuse/plan.hpp"

namespace einfuse::api {

/// A zero factor ignores what it multiplies, NaN included, unless it is being learnt: then it needs its gradient at
/// zero.
struct LearntFactors {
  bool alpha = false;
  bool beta = false;
};

/// The arguments of the language's function of that name.
struct Dropout {
  Value probability;
  Value seed;
};

struct NormExtras {
  std::optional<ConstView> gamma{};  ///< Without it the norm has no scale.
  std::optional<ConstView> eps{};    ///< A 0-d array in place of the number.
  std::optional<Dropout> dropout{};  ///< Of the product with its bias.
  /// In its place, for a process that has only some of the rows: that value is multiplied by `scale` where this mask
  /// holds, and is 0 elsewhere.
  std::optional<ConstView> keep{};
  std::optional<Value> scale{};
};

/// The fastest way to the loss's gradients takes each row's logsumexp as two terms: a small excess, and a finite shift.
/// Their sum would lose the excess beside a large shift.
enum class LogSumExpTerms : std::uint8_t { kNone, kKept, kReturned };

// As Call's functions of these names.
Call gemm(const ConstView& a, const ConstView& b, const GemmOptions& options, LearntFactors learnt);
Call gemm_softmax(const ConstView& a, const ConstView& b, const GemmSoftmaxOptions& options, LearntFactors learnt);
Call linear_layernorm(const ConstView& x, const ConstView& weight, const LinearLayerNormOptions& options,
                      const NormExtras& extras);
Call linear_layernorm_linear(const ConstView& x, const ConstView& w0, const ConstView& w1,
                             const LinearLayerNormLinearOptions& options, const NormExtras& extras);
Call linear_cross_entropy(const ConstView& x, const ConstView& weight, const ConstView& target,
                          const LinearCrossEntropyOptions& options, LogSumExpTerms terms);

/// Its arguments are named after it, as `up_weight` and `up_bias` are.
struct Projection {
  ConstView weight;
  std::optional<ConstView> bias{};
};

struct FeedForwardOptions {
  std::optional<Projection> gate{};
  std::string activation{};
  bool transposed = false;           ///< The weights are (in, out).
  std::optional<Dropout> dropout{};  ///< Of the result.
  Settings settings{};
  void* stream = nullptr;
};

/// down(activation(up(x))), or with a gate down(activation(gate(x)) * up(x)). It runs only as a Routine.
Call feed_forward(const ConstView& x, const Projection& up, const Projection& down, const FeedForwardOptions& options);

}  // namespace einfuse::api
