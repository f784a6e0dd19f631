// The workspace of large calls.
#include <gtest/gtest.h>

#include "api/prepared.hpp"
#include "cuda/devices.hpp"
#include "cuda/plan/search/planner.hpp"

namespace einfuse::cuda {
namespace {

constexpr std::int64_t kGibibyte = 1 << 30;

Steps plan_of(const std::string& spec, DType type, const std::vector<std::vector<std::int64_t>>& shapes,
              const std::string& epilogue = "", std::string_view options = "") {
  std::vector<ConstView> operands;
  operands.reserve(shapes.size());
  for (const auto& extents : shapes) operands.push_back({.type = type, .device = Device::cuda(), .extents = extents});
  const Call call = Call::einsum(spec, operands, {.epilogue = epilogue});
  return plan(api::program_of(call, api::dense_outputs(call)), named_gpu("h100"), Options::parse(options));
}

TEST(Workspace, OfALongSumIsAQuarterOfItsArraysAtMost) {
  constexpr std::int64_t kRows = 4'000'000;
  const Steps steps = plan_of("km,kn->mn", DType::kF32, {{kRows, 1024}, {kRows, 1024}});
  EXPECT_LE(steps.buffers.workspace_bytes(), (2 * kRows + 1024) * 1024);
  EXPECT_LT(steps.steps.size(), 80);
}

TEST(Workspace, HoldsNoProductThatMergesInParts) {
  constexpr std::int64_t kRows = 8192;
  constexpr std::int64_t kClasses = 151936;
  const double bare = plan_of("mk,nk->mn", DType::kBF16, {{kRows, 4096}, {kClasses, 4096}}).estimated_seconds;
  for (const std::string epilogue :
       {"argmax(acc, n)", "argmin(abs(acc), n), min(abs(acc), n)", "-sum(softmax(acc, n) * log_softmax(acc, n), n)",
        "logsumexp(acc, n) - sum(softmax(acc, n) * acc, n), sum(where(index(n) == index(m), acc, 0), n)",
        "l = acc - logsumexp(acc, n); -sum(exp(l) * l, n)", "p = softmax(acc, n); -sum(p * log(p), n)",
        "l = log_softmax(acc, n); return sum(where(index(n) == index(m), l, 0), n), -sum(exp(l) * l, n)",
        "topk(acc, n, k=8), argtopk(acc, n, k=8)", "topk(acc, n, k=8) - logsumexp(acc, n)"}) {
    const Steps steps = plan_of("mk,nk->mn", DType::kBF16, {{kRows, 4096}, {kClasses, 4096}}, epilogue);
    EXPECT_LT(steps.buffers.workspace_bytes(), kRows * kClasses * 2 / 20) << epilogue;
    EXPECT_LT(steps.estimated_seconds, 1.25 * bare) << epilogue;
  }
}

TEST(Workspace, HoldsNoProductThatCanRunAgain) {
  constexpr std::int64_t kRows = 32768;
  for (const std::string epilogue :
       {"sum(logsumexp(acc, n)) + sum(logsumexp(acc, m))", "sum(abs(acc - mean(acc, n)), n)",
        "p = softmax(acc, n); -sum(where(p > 0, p * log(p), 0), n)"}) {
    const Steps steps = plan_of("mk,nk->mn", DType::kBF16, {{kRows, 512}, {kRows, 512}}, epilogue);
    EXPECT_LT(steps.buffers.workspace_bytes(), kRows * kRows * 2 / 20) << epilogue;
    EXPECT_LE(steps.steps.size(), 8) << epilogue;
  }
}

TEST(Workspace, HoldsAnyOtherProductInSlabs) {
  const Steps steps =
      plan_of("mk,nk->mn", DType::kBF16, {{8192, 4096}, {151936, 4096}}, "topk(softmax(acc, n), n, k=50)");
  EXPECT_LE(steps.buffers.workspace_bytes(), kGibibyte);
  EXPECT_LE(steps.steps.size(), 3 * 12 + 1);  // A product and two passes for each slab, which holds two f32 arrays.
  EXPECT_GT(steps.buffers.workspace_bytes(), kGibibyte / 2);
}

// Thin slabs would each cut their operands into limbs again, or do without tensor cores.
TEST(Workspace, CostsLargeProductsInLimbsLittleTime) {
  const auto seconds_per_term = [](DType type, std::int64_t m, std::int64_t n, std::int64_t k, const char* epilogue) {
    const Steps steps = plan_of("mk,nk->mn", type, {{m, k}, {n, k}}, epilogue);
    EXPECT_TRUE(type == DType::kC64 || steps.buffers.workspace_bytes() <= kGibibyte) << m;
    return steps.estimated_seconds / static_cast<double>(m * n * k * (type == DType::kC64 ? 4 : 1));
  };
  const double whole = seconds_per_term(DType::kF32, 4096, 4096, 4096, "");
  EXPECT_LT(seconds_per_term(DType::kF32, 16384, 16384, 16384, ""), 1.25 * whole);
  EXPECT_LT(seconds_per_term(DType::kC64, 16384, 16384, 16384, ""), 1.25 * whole);
  EXPECT_LT(seconds_per_term(DType::kF32, 8192, 151936, 4096, "logsumexp(acc, n)"), 1.6 * whole);
}

TEST(Workspace, IsBoundedWhereEveryModeIsReduced) {
  for (const std::string epilogue : {"softmax(acc, m) * softmax(acc, n)", "layer_norm(layer_norm(acc, m), n)"}) {
    const Steps steps = plan_of("mk,nk->mn", DType::kBF16, {{40000, 512}, {40000, 512}}, epilogue);
    EXPECT_LE(steps.buffers.workspace_bytes(), kGibibyte) << epilogue;
  }
}

// The pack of B lies along a reduced mode, and along one that batch invariance keeps whole.
TEST(Workspace, IsNotCutForSmallSavings) {
  const auto matrix = [](std::int64_t rows) {
    return ConstView{.type = DType::kF16, .device = Device::cuda(), .extents = {rows, 8191}};
  };
  const Call call = Call::einsum("mk,nk->mn", {matrix(4096), matrix(151936)},
                                 {.epilogue = "logsumexp(acc, n)", .settings = {.batch_invariant = true}});
  const Steps steps =
      plan(api::program_of(call, api::dense_outputs(call)), named_gpu("h100"), Options::parse("pack=ab"));
  EXPECT_GT(steps.buffers.workspace_bytes(), kGibibyte);
  EXPECT_LE(steps.steps.size(), 5);
}

// As the conformance suite runs them.
TEST(Workspace, KeepsToItsOption) {
  EXPECT_LE(plan_of("km,kn->mn", DType::kF16, {{1500, 24}, {1500, 40}}, "", "pack=ab,workspace=60000")
                .buffers.workspace_bytes(),
            60000);
  EXPECT_LE(
      plan_of("mk,gnk->mgn", DType::kF16, {{90, 330}, {2, 40, 330}}, "acc[g=0] * acc[g=1]", "pack=ab,workspace=36000")
          .buffers.workspace_bytes(),
      36000);
}

}  // namespace
}  // namespace einfuse::cuda
