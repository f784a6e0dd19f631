// The optional arguments of each call, made for designated initialisers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "einfuse/types.hpp"
#include "einfuse/view.hpp"

namespace einfuse {

/// What every call takes.
struct Settings {
  Precision precision = Precision::kHighest;
  /// A row's bits do not depend on how many other rows or batches the call has.
  bool batch_invariant = false;
  /// Empty, one type for all results (row statistics aside), or one per result. Outputs must agree.
  std::vector<DType> out_types{};
  /// "key=value,key=value": choices forced on the GPU planner. The CPU ignores them.
  std::string options{};

  bool operator==(const Settings&) const = default;
};

// In each struct below, `stream` is a cudaStream_t, which the CPU ignores, and `activation` is empty or names a
// one-argument function of the epilogue language.

struct EinsumOptions {
  std::string epilogue{};  ///< Empty means "acc".
  std::vector<Input> inputs{};
  Settings settings{};
  void* stream = nullptr;
  /// The order of the products, as NumPy and opt_einsum write it: each step takes the values at these positions out of
  /// a list, which starts as the operands, and appends their product. Empty leaves the order to the library.
  std::vector<std::vector<int>> path{};
};

/// `alpha` and `beta` are numbers or 0-d arrays. One that is left out is 1, and costs no multiplication.
struct GemmOptions {
  std::optional<ConstView> c{};
  std::optional<Value> alpha{};
  std::optional<Value> beta{};
  std::string activation{};
  Settings settings{};
  void* stream = nullptr;
};

struct LinearOptions {
  std::optional<ConstView> bias{};
  std::string activation{};
  std::optional<ConstView> residual{};
  Settings settings{};
  void* stream = nullptr;
};

struct MixtureOfExpertsOptions {
  std::string activation = "silu";
  Settings settings{};
  void* stream = nullptr;
};

/// Results: the probabilities; the logits; each row's maximum and each row's sum of exp(logit - maximum).
struct GemmSoftmaxOptions {
  std::optional<ConstView> c{};
  std::optional<Value> alpha{};
  std::optional<Value> beta{};
  bool return_logits = false;
  bool return_stats = false;
  Settings settings{};
  void* stream = nullptr;
};

/// Results: the normalised values; the values before the norm; each row's mean (0 under `rms`) and each row's
/// reciprocal deviation.
struct LinearLayerNormOptions {
  std::optional<ConstView> beta{};
  std::optional<ConstView> bias{};
  std::optional<ConstView> residual{};
  double eps = 1e-5;
  bool rms = false;
  bool return_prenorm = false;
  bool return_stats = false;
  Settings settings{};
  void* stream = nullptr;
};

/// Results: the second product's; then those of LinearLayerNormOptions that the flags ask for.
struct LinearLayerNormLinearOptions {
  std::optional<ConstView> beta{};
  std::optional<ConstView> bias0{};
  std::optional<ConstView> residual{};
  double eps = 1e-5;
  bool rms = false;
  std::optional<ConstView> bias1{};
  std::string activation{};
  bool return_normalized = false;
  bool return_prenorm = false;
  bool return_stats = false;
  Settings settings{};
  void* stream = nullptr;
};

enum class Reduction : std::uint8_t { kNone, kMean, kSum };

/// Results: the loss; each row's logsumexp, which a backward pass needs.
struct LinearCrossEntropyOptions {
  std::optional<ConstView> bias{};
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::kMean;
  bool return_logsumexp = false;
  Settings settings{};
  void* stream = nullptr;
  /// The logits are divided by the temperature, and then capped as `softcap * tanh(x / softcap)`.
  std::optional<double> softcap{};
  double temperature = 1;
  double label_smoothing = 0;
  double z_loss = 0;  ///< Each counted row adds this times its squared logsumexp.
  std::optional<ConstView> weight_by_class{};
};

}  // namespace einfuse
