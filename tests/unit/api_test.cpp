// The public calls: their arguments, plans, and the rules on memory.
#include <cmath>
#include <thread>

#include "api/prepared.hpp"
#include "api_support.hpp"

namespace einfuse::test {
namespace {

using enum DType;
using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsNan;
using testing::Pointwise;

class Api : public testing::Test {
 protected:
  // a @ b is {{4, 5}, {10, 11}}.
  Dense<double> a{{2, 3}, {1, 2, 3, 4, 5, 6}};
  Dense<double> b{{3, 2}, {1, 0, 0, 1, 1, 1}};
  Dense<double> weight{{2, 3}, {1, 0, 1, 0, 1, 1}};
  Dense<double> c{{2, 2}, {1, 2, 3, 4}};
  Dense<double> out{{2, 2}};
};

TEST_F(Api, APlanTakesNewNumbersOfAnyValue) {
  const auto call = [&](Value alpha, Value beta) {
    return Call::gemm(a.view(), b.view(), {.c = c.view(), .alpha = alpha, .beta = beta});
  };
  const Plan plan(call(1, 0), {out.view()});
  ASSERT_EQ(plan.workspace_bytes(), 0);
  plan.run(call(0.5, 2), {out.view()});
  EXPECT_THAT(out.values, ElementsAre(4, 6.5, 11, 13.5));
  a.values[0] = NAN;
  plan.run(call(0, 1), {out.view()});
  EXPECT_EQ(out.values, c.values);
  EXPECT_THAT(error_of<TypeError>([&] { plan.run(call(Complex(0, 1), 1), {out.view()}); }),
              HasSubstr("alpha is a complex number"));
}

TEST_F(Api, APlanRefusesEveryOtherChange) {
  const Call call = Call::gemm(a.view(), b.view());
  const Plan plan(call, {out.view()});
  const auto refusal = [&](const Call& other, const View& output) {
    return error_of([&] { plan.run(other, {output}); });
  };
  EXPECT_THAT(refusal(Call::gemm(a.view(), b.view(), {.alpha = 2}), out.view()), HasSubstr("other options"));
  EXPECT_THAT(refusal(Call::gemm(a.view(), b.view(), {.activation = "relu"}), out.view()), HasSubstr("other options"));
  EXPECT_THAT(refusal(Call::linear(a.view(), weight.view()), out.view()), HasSubstr("made for gemm"));
  View transposed = out.view();
  transposed.strides = {1, 2};
  EXPECT_THAT(refusal(call, transposed), HasSubstr("output 0 is f64 2x2 with strides (1, 2)"));
  EXPECT_THAT(refusal(call, view(&a.values[1], {2, 2})), HasSubstr("aligned to 8 bytes, but the plan was made for 16"));
  EXPECT_THAT(refusal(call, view<double>(nullptr, {2, 2})), HasSubstr("is null"));
  EXPECT_THAT(out.values, Each(-127));
}

// Such a product asks for the CPU's tallest blocks, whose bounds the sanitizer build asserts.
TEST_F(Api, AHugeProductIsPlannedWithoutData) {
  const Call call = Call::gemm(shaped({1 << 22, 4096}), shaped({4096, 1 << 20}));
  EXPECT_EQ(Plan(call, api::dense_outputs(call)).workspace_bytes(), 0);
}

TEST_F(Api, APlanChecksItsWorkspace) {
  const Call call = Call::einsum("ij,jk,kl", {a.view(), b.view(), c.view()});
  const Plan plan(call, {out.view()});
  alignas(256) std::array<double, 512> workspace{};
  ASSERT_LE(plan.workspace_bytes(), sizeof(workspace));
  EXPECT_THAT(error_of([&] { plan.run(call, {out.view()}); }), HasSubstr("the workspace is null"));
  EXPECT_THAT(error_of([&] { plan.run(call, {out.view()}, &workspace[1]); }), HasSubstr("misaligned"));
  EXPECT_THAT(error_of([&] { plan.run(call, {view(workspace.data(), {2, 2})}, workspace.data()); }),
              HasSubstr("may overlap output 0"));
  plan.run(call, {out.view()}, workspace.data());
  EXPECT_THAT(out.values, ElementsAre(19, 28, 43, 64));
}

TEST_F(Api, AnOutputMayReplaceOnlyAnInputThatIsReadAtItsOwnCoordinates) {
  const auto into_c = [&](const std::string& epilogue, const std::vector<View>& outputs) {
    return error_of(
        [&] { einsum("mk,kn", {a.view(), b.view()}, outputs, {.epilogue = epilogue, .inputs = {{"c", c.view()}}}); });
  };
  for (const std::string epilogue :
       {"acc + c[n, m]", "acc + c[m, n] + c[n, m]", "acc + c[m, n][n=0]", "acc + c[m, m]"}) {
    EXPECT_THAT(into_c(epilogue, {c.view()}), HasSubstr("output 0 may overlap c")) << epilogue;
  }
  EXPECT_THAT(into_c("acc, c[m, n]", {out.view(), out.view()}), HasSubstr("output 1 may overlap output 0"));
  EXPECT_THAT(error_of([&] { gemm(c.view(), c.view(), c.view()); }), HasSubstr("output 0 may overlap a"));
  EXPECT_THAT(error_of([&] {
                einsum("mk,kn", {a.view(), b.view()}, {view(c.values.data(), {2}), out.view()},
                       {"sum(acc, m), acc + v[n]", {{"v", view(c.values.data(), {2})}}});
              }),
              HasSubstr("output 0 may overlap v"));
  EXPECT_THAT(c.values, ElementsAre(1, 2, 3, 4));
  EXPECT_EQ(into_c("acc + c[m, n]", {c.view()}), "no error");
  EXPECT_THAT(c.values, ElementsAre(5, 7, 13, 15));
}

TEST_F(Api, OutputsMustFitTheResults) {
  const auto into = [&](const View& output) { return error_of<Error>([&] { gemm(a.view(), b.view(), output); }); };
  EXPECT_THAT(into(view(out.values.data(), {4})), HasSubstr("gemm: output 0 is 4, but the result is 2x2"));
  EXPECT_THAT(into({out.values.data(), kF64, {}, {2, 2}, {1, 1}}), HasSubstr("may overlap itself"));
  EXPECT_THAT(into(view(out.values.data(), {2, 2}, Device::cuda(1))), HasSubstr("is on cuda:1"));
  EXPECT_THAT(error_of<TypeError>([&] { einsum("mn", {c.view()}, {out.view()}, {"f16(acc)"}); }),
              HasSubstr("result 0 is f16 by its cast, but output 0 is f64"));
  EXPECT_THAT(error_of<TypeError>([&] { einsum("mn", {c.view()}, {out.view()}, {.settings = {.out_types = {kF32}}}); }),
              HasSubstr("must agree"));
  EXPECT_THAT(error_of<TypeError>([&] { einsum("mn", {c.view()}, {out.view()}, {"acc * 1j"}); }),
              HasSubstr("is complex"));
}

TEST_F(Api, NamedCallsExplainBadArguments) {
  EXPECT_THAT(error_of([&] { Call::gemm(shaped({3, 1}), shaped({4, 5})); }),
              HasSubstr("1 in a (3x1) but 4 in b (4x5)"));
  EXPECT_THAT(error_of([&] { Call::gemm(a.view(), b.view(), {.beta = 1}); }), HasSubstr("c, which is not given"));
  EXPECT_THAT(error_of([&] { Call::linear(a.view(), b.view()); }), HasSubstr("A weight is (out, in)"));
  EXPECT_THAT(error_of([&] { Call::linear(a.view(), weight.view(), {.activation = "1+"}); }),
              HasSubstr("Choose from relu, gelu"));
  EXPECT_THAT(error_of([&] { linear(a.view(), weight.view(), out.view(), {.bias = shaped({3})}); }),
              HasSubstr("linear: dimension 0 of bias (3) is 3"));
  EXPECT_THAT(error_of<TypeError>([&] { Call::linear_cross_entropy(a.view(), weight.view(), shaped({2})); }),
              HasSubstr("integer classes"));
}

TEST_F(Api, OneTypeForAllResultsSparesTheStatistics) {
  const Call call =
      Call::gemm_softmax(shaped({2, 3}, kF16), shaped({3, 4}, kF16),
                         {.return_logits = true, .return_stats = true, .settings = {.out_types = {kBF16}}});
  EXPECT_THAT(call.results(), ElementsAre(ResultType{kBF16, {2, 4}}, ResultType{kBF16, {2, 4}}, ResultType{kF32, {2}},
                                          ResultType{kF32, {2}}));
}

TEST_F(Api, TheLayerNormChainGivesItsResultsInOrder) {
  Dense<double> gamma{{2}, {2, 3}};
  for (const bool normalized : {false, true}) {
    const auto results = results_of(Call::linear_layernorm_linear(
        a.view(), weight.view(), gamma.view(), c.view(),
        {.eps = 0, .return_normalized = normalized, .return_prenorm = true, .return_stats = true}));
    std::vector<std::vector<double>> expected{{4, 6, 4, 6}, {4, 5, 10, 11}, {4.5, 10.5}, {2, 2}};
    if (normalized) expected.insert(expected.begin() + 1, {-2, 3, -2, 3});
    ASSERT_EQ(results.size(), expected.size());
    for (std::size_t i = 0; i < results.size(); ++i)
      EXPECT_THAT(results[i].values, Pointwise(DoubleNear(1e-14), expected[i]));
  }
}

TEST_F(Api, CrossEntropySkipsIgnoredRowsAndMarksBadOnes) {
  const auto loss = [&](std::vector<std::int64_t> classes, Reduction reduction) {
    const Call call =
        Call::linear_cross_entropy(a.view(), weight.view(), view(classes.data(), {2}), {.reduction = reduction});
    return results_of(call).at(0).values;
  };
  const double low = std::log1p(std::exp(-1.0));
  EXPECT_THAT(loss({0, 1}, Reduction::kSum), ElementsAre(DoubleNear(1 + 2 * low, 1e-14)));
  EXPECT_THAT(loss({-100, 1}, Reduction::kMean), ElementsAre(DoubleNear(low, 1e-14)));
  EXPECT_THAT(loss({-100, 2}, Reduction::kNone), ElementsAre(0, IsNan()));
  EXPECT_THAT(loss({-100, -100}, Reduction::kMean), ElementsAre(IsNan()));
}

TEST_F(Api, OptionsAreKeysWithValues) {
  EXPECT_EQ(cuda::Options::parse(" tile = 128x64 ,stages=3").text(), "stages=3,tile=128x64");
  EXPECT_THAT(error_of([] { cuda::Options::parse("fast"); }), HasSubstr("key=value"));
  EXPECT_THAT(error_of([] { cuda::Options::parse("a=1,a=2"); }), HasSubstr("given twice"));
}

TEST_F(Api, TheCacheIsBoundedAndTellsSettingsApart) {
  const auto plan_for = [](std::int64_t length, const Settings& settings = {}) {
    const Call call = Call::einsum("n", {shaped({length})}, {.settings = settings});
    return api::cached_plan(call, api::dense_outputs(call));
  };
  const std::weak_ptr first = plan_for(1);
  EXPECT_EQ(plan_for(1), first.lock());
  EXPECT_NE(plan_for(1, {.options = "stages=2"}), first.lock());
  EXPECT_NE(plan_for(1, {.batch_invariant = true}), first.lock());
  for (int length = 2; length < 1030; ++length) plan_for(length);
  EXPECT_TRUE(first.expired());
}

TEST_F(Api, ThreadsShareTheCache) {
  std::vector<Dense<double>> outputs(4, out);
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < std::ssize(outputs); ++i) {
      threads.emplace_back([&, i] {
        for (int run = 0; run < 50; ++run) gemm(a.view(), b.view(), outputs[i].view(), {.alpha = i});
      });
    }
  }
  for (int i = 0; i < std::ssize(outputs); ++i)
    EXPECT_THAT(outputs[i].values, ElementsAre(4 * i, 5 * i, 10 * i, 11 * i));
}

TEST_F(Api, TheHeadersVersionIsTheBuilds) { EXPECT_EQ(kVersion, EINFUSE_VERSION); }

}  // namespace
}  // namespace einfuse::test
