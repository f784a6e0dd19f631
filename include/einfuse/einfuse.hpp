// einfuse: a tensor contraction and the work that follows it, as one operation.
// Each call writes the outputs that it is given; Call::results() says what they must look like.
#pragma once

#include <string_view>
#include <vector>

#include "einfuse/cache.hpp"
#include "einfuse/error.hpp"
#include "einfuse/options.hpp"
#include "einfuse/plan.hpp"
#include "einfuse/types.hpp"
#include "einfuse/version.hpp"
#include "einfuse/view.hpp"

namespace einfuse {

/// NumPy's einsum, then the epilogue over its result.
inline void einsum(std::string_view spec, const std::vector<ConstView>& operands, const std::vector<View>& outputs,
                   const EinsumOptions& options = {}) {
  Call::einsum(spec, operands, options).run(outputs);
}

/// activation(alpha * a @ b + beta * c). Batch dimensions and `c` broadcast.
inline void gemm(const ConstView& a, const ConstView& b, const View& output, const GemmOptions& options = {}) {
  Call::gemm(a, b, options).run({output});
}

/// activation(x @ weight.T + bias) + residual.
inline void linear(const ConstView& x, const ConstView& weight, const View& output, const LinearOptions& options = {}) {
  Call::linear(x, weight, options).run({output});
}

/// The softmax of alpha * a @ b + beta * c over its last dimension.
inline void gemm_softmax(const ConstView& a, const ConstView& b, const std::vector<View>& outputs,
                         const GemmSoftmaxOptions& options = {}) {
  Call::gemm_softmax(a, b, options).run(outputs);
}

/// norm(x @ weight.T + bias + residual) * gamma + beta.
inline void linear_layernorm(const ConstView& x, const ConstView& weight, const ConstView& gamma,
                             const std::vector<View>& outputs, const LinearLayerNormOptions& options = {}) {
  Call::linear_layernorm(x, weight, gamma, options).run(outputs);
}

/// linear_layernorm with `w0`, then linear with `w1`.
inline void linear_layernorm_linear(const ConstView& x, const ConstView& w0, const ConstView& gamma,
                                    const ConstView& w1, const std::vector<View>& outputs,
                                    const LinearLayerNormLinearOptions& options = {}) {
  Call::linear_layernorm_linear(x, w0, gamma, w1, options).run(outputs);
}

/// The cross-entropy of x @ weight.T + bias against integer classes, with no logits in memory.
inline void linear_cross_entropy(const ConstView& x, const ConstView& weight, const ConstView& target,
                                 const std::vector<View>& outputs, const LinearCrossEntropyOptions& options = {}) {
  Call::linear_cross_entropy(x, weight, target, options).run(outputs);
}

/// For each token, the weighted sum of the gated feed-forward layers of its chosen experts. `x` is (tokens, K),
/// `gate_up` is (E, 2N, K) with the gate's rows first, `down` is (E, K, N), and `experts` and `weights` are (tokens,
/// choices).
inline void mixture_of_experts(const ConstView& x, const ConstView& gate_up, const ConstView& down,
                               const ConstView& experts, const ConstView& weights, const View& output,
                               const MixtureOfExpertsOptions& options = {}) {
  Call::mixture_of_experts(x, gate_up, down, experts, weights, options).run({output});
}

}  // namespace einfuse
