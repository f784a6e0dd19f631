// <einfuse/options.hpp>: the default of every field. einfuse.cpp gives each field a value.
#include <einfuse/options.hpp>

#include "support.hpp"

namespace ef = einfuse;

template <class Options>
Options defaults() {
  Options options;
  CHECK(options.settings == ef::Settings{} && options.stream == nullptr);
  return options;
}

int main() {
  const ef::Settings settings;
  CHECK(settings.precision == ef::Precision::kHighest && !settings.batch_invariant);
  CHECK(settings.out_types.empty() && settings.options.empty());
  CHECK(settings != ef::Settings{.options = "swap=1"});
  CHECK(ef::Settings{ef::Precision::kFast, true, {ef::DType::kF16}, "swap=1"} ==
        ef::Settings{.precision = ef::Precision::kFast,
                     .batch_invariant = true,
                     .out_types = {ef::DType::kF16},
                     .options = "swap=1"});

  const auto einsum = defaults<ef::EinsumOptions>();
  CHECK(einsum.epilogue.empty() && einsum.inputs.empty());

  const auto gemm = defaults<ef::GemmOptions>();
  CHECK(!gemm.c && !gemm.alpha && !gemm.beta && gemm.activation.empty());

  const auto linear = defaults<ef::LinearOptions>();
  CHECK(!linear.bias && linear.activation.empty() && !linear.residual);

  const auto softmax = defaults<ef::GemmSoftmaxOptions>();
  CHECK(!softmax.c && !softmax.alpha && !softmax.beta && !softmax.return_logits && !softmax.return_stats);

  const auto norm = defaults<ef::LinearLayerNormOptions>();
  CHECK(!norm.beta && !norm.bias && !norm.residual && norm.eps == 1e-5 && !norm.rms);
  CHECK(!norm.return_prenorm && !norm.return_stats);

  const auto chain = defaults<ef::LinearLayerNormLinearOptions>();
  CHECK(!chain.beta && !chain.bias0 && !chain.residual && chain.eps == 1e-5 && !chain.rms && !chain.bias1);
  CHECK(chain.activation.empty() && !chain.return_normalized && !chain.return_prenorm && !chain.return_stats);

  const auto loss = defaults<ef::LinearCrossEntropyOptions>();
  CHECK(!loss.bias && loss.ignore_index == -100 && loss.reduction == ef::Reduction::kMean && !loss.return_logsumexp);
  return exit_status();
}
