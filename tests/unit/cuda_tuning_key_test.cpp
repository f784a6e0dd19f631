// Tuning files that version 0.1.0 wrote keep serving. No digest in this file may ever change.
#include <gmock/gmock.h>

#include "api/prepared.hpp"
#include "cuda/backend.hpp"
#include "cuda/devices.hpp"
#include "cuda/tuning/lookup.hpp"
#include "cuda_support.hpp"

namespace einfuse::cuda {
namespace {

using enum DType;
using testing::AllOf;
using testing::HasSubstr;

ConstView array(DType type, std::vector<std::int64_t> extents) {
  return {.type = type, .device = Device::cuda(), .extents = std::move(extents)};
}

Call fused(const std::string& epilogue, std::vector<Input> inputs = {}, DType type = kBF16, Settings settings = {}) {
  return Call::einsum("mk,nk->mn", {array(type, {256, 64}), array(type, {384, 64})},
                      {.epilogue = epilogue, .inputs = std::move(inputs), .settings = std::move(settings)});
}

/// Every named call, and every kind of node.
std::vector<Call> varied_calls() {
  const ConstView x = array(kF16, {4, 64, 96});
  const ConstView square = array(kF16, {96, 96});
  const ConstView row = array(kF16, {96});
  return {
      Call::gemm(x, square, {.c = x, .alpha = 2.0, .beta = 3.0, .activation = "gelu"}),
      Call::linear(x, square, {.bias = row, .activation = "silu", .residual = x}),
      Call::gemm_softmax(x, square, {.return_logits = true, .return_stats = true}),
      Call::linear_layernorm(x, square, row, {.beta = row, .bias = row, .return_prenorm = true, .return_stats = true}),
      Call::linear_layernorm_linear(x, square, row, square, {.residual = x, .rms = true, .activation = "relu"}),
      Call::linear_cross_entropy(x, square, array(kI64, {4, 64}), {.bias = row, .return_logsumexp = true}),
      fused("where(index(n) <= index(m) & ~(acc == s), i8(round(acc * 2)), -min(acc, n))", {{"s", 0.5}}),
      fused("log_softmax(hardswish(tanh(erf(softplus(sin(acc) / cos(acc))))), n), mean(acc, m), logsumexp(acc)"),
      fused("clamp(leaky_relu(gelu_tanh(acc), 0.1), sqrt(abs(acc)), sigmoid(acc)) != 0 | acc < 1"),
      fused("acc", {}, kF32, {.precision = Precision::kTf32}),
      fused("acc", {}, kE4M3, {.precision = Precision::kFast}),
      fused("exp(acc)", {}, kC64),
      Call::einsum("ab,bc,cd->ad", {array(kF64, {32, 512}), array(kF64, {512, 48}), array(kF64, {48, 640})}),
  };
}

Program program_of(const Call& call) { return api::program_of(call, api::dense_outputs(call)); }

TEST(ReleasedTuning, EveryKindOfCallKeepsItsKey) {
  std::vector<std::string> digests;
  for (const Call& call : varied_calls()) digests.push_back(tuning_key(program_of(call), named_gpu("h100")).second);
  EXPECT_THAT(digests,
              testing::ElementsAreArray({"2d8483368a3a6814", "f2500a6fdb34e711", "7ec795227732695d", "e599339074bf8a00",
                                         "81a52918915c836b", "19a296a265ae6bec", "13c20ece01b94b42", "2205620d44ef5bc2",
                                         "cfae61c3f14519a3", "e8b6bb8cc7c8773b", "22ed19877d2b57da", "4f5e29a0e4e2095d",
                                         "d3200680e3c85151"}));
}

TEST(ReleasedTuning, ItsWinnersAreFoundAndPlanned) {
  const Variable file("EINFUSE_TUNING_FILE", RELEASED_TUNING_FILE);
  const auto plan_of = [](const Call& call) {
    const Steps steps = preferred_plan(program_of(call), named_gpu("h100"), {});
    EXPECT_THAT(steps.warnings, testing::IsEmpty());
    return explain(steps);
  };
  EXPECT_THAT(
      plan_of(Call::einsum("mk,nk->mn", {array(kBF16, {8192, 8192}), array(kBF16, {2048, 8192})},
                           {.epilogue = "h = acc + r[m,n]; return rms_norm(h, n) * g[n], h",
                            .inputs = {{"r", array(kBF16, {8192, 2048})}, {"g", array(kBF16, {2048})}}})),
      AllOf(HasSubstr("tuned: swap=1,tile=128x144,"), HasSubstr("tile 128x144x"), HasSubstr("operands swapped")));
  EXPECT_THAT(plan_of(Call::einsum("mk,nk->mn", {array(kBF16, {2304, 9216}), array(kBF16, {2304, 9216})})),
              AllOf(HasSubstr("tuned: cluster=1x2,swap=0,tile=192x112,"), HasSubstr("tile 192x112x"),
                    HasSubstr("cluster 1x2"), testing::Not(HasSubstr("swapped"))));
  EXPECT_THAT(plan_of(Call::einsum("mk,gnk->mgn", {array(kBF16, {256, 4096}), array(kBF16, {2, 14336, 4096})},
                                   {.epilogue = "silu(acc[g=0]) * acc[g=1]"})),
              AllOf(HasSubstr("tuned: swap=0,tile=128x112,"), HasSubstr("tile 128x112x"), HasSubstr("2 accumulators")));
}

}  // namespace
}  // namespace einfuse::cuda
