// gemm, linear and the row fusions built on the epilogue language.
#include <array>
#include <cmath>

#include "conformance/harness/trial.hpp"
#include "reference/contraction.hpp"

namespace einfuse::conformance {
namespace {

CONFORMANCE(NamedCalls, Gemm, .variants = 3, .emulated = 0) {
  check({.spec = "bmk,kn->bmn",
         .extents = {{'b', 2}, {'m', 70}, {'n', 40}, {'k', 24}},
         .type = kF32,
         .values = reals(),
         .inputs = {{"c", std::array{"mn", "n", "bmn"}.at(variant)}, {"beta", ""}},
         .scalars = {{"alpha", 1.5}},
         .expected = [](const Terms& t) { return hardswish(t["alpha"] * t.acc + t["beta"] * t["c"]); },
         .call =
             [](const Views& v) {
               return Call::gemm(v.operands[0], v.operands[1],
                                 {v.array("c"), v.value("alpha"), v.value("beta"), "hardswish", v.settings});
             },
         .precision = Precision::kTf32});
}

CONFORMANCE(NamedCalls, Linear, .emulated = 0) {
  check({.spec = "bmk,nk->bmn",
         .extents = {{'b', 2}, {'m', 70}, {'n', 40}, {'k', 24}},
         .type = kBF16,
         .values = reals(),
         .inputs = {{"bias", "n"}, {"residual", "bmn"}},
         .expected = [](const Terms& t) { return silu(t.acc + t["bias"]) + t["residual"]; },
         .call =
             [](const Views& v) {
               return Call::linear(v.operands[0], v.operands[1],
                                   {v.array("bias"), "silu", v.array("residual"), v.settings});
             }});
}

CONFORMANCE(NamedCalls, GemmSoftmax, .variants = 3) {
  const std::int64_t columns = std::array{24, 777, 8200}.at(variant);
  check({.spec = "bmk,bkn->bmn",
         .extents = {{'b', 3}, {'m', 16}, {'n', columns}, {'k', 64}},
         .values = reals(),
         .operands = {{}, {.layout = Layout{.order = "bnk"}}},
         .inputs = {{"c", "bmn"}},
         .scalars = {{"alpha", 0.5}, {"beta", 2.0}},
         .results = {{}, {}, {.type = kF32}, {.type = kF32}},
         .expected =
             [&](const Terms& t) {
               const Field logits = t["alpha"] * t.acc + t["beta"] * t["c"];
               return Results{stored_softmax(kF16, logits, "n"), logits, max(logits, "n"), softmax_sum(logits, "n")};
             },
         .call =
             [](const Views& v) {
               return Call::gemm_softmax(v.operands[0], v.operands[1],
                                         {.c = v.array("c"),
                                          .alpha = v.value("alpha"),
                                          .beta = v.value("beta"),
                                          .return_logits = true,
                                          .return_stats = true,
                                          .settings = v.settings});
             }});
}

/// The normalised values, the values before the norm, the mean and the reciprocal deviation.
Results norm_results(const Terms& t, bool rms) {
  const Field h = t.acc + t["bias"] + t["residual"];
  const Field scale = rms ? rsqrt(mean(h * h, "n") + 1e-5) : reciprocal_deviation(h, "n");
  const Field center = rms ? 0 * scale : mean(h, "n");
  return {(h - center) * scale * t["gamma"] + t["beta"], h, center, scale};
}

Case norm_case(std::int64_t hidden, DType type) {
  return {.extents = {{'m', 70}, {'n', hidden}, {'k', 40}, {'p', 72}},
          .type = type,
          .values = reals(),
          .inputs = {{"gamma", "n"}, {"beta", "n"}, {"bias", "n"}, {"residual", "mn"}}};
}

CONFORMANCE(NamedCalls, LinearLayerNorm, .variants = 4) {
  const bool rms = variant % 2 == 1;
  Case test = norm_case(std::array{96, 768, 4104, 77}.at(variant), variant < 2 ? kF16 : kBF16);
  test.results = {{}, {}, {.type = kF32}, {.type = kF32}};
  test.expected = [&](const Terms& t) { return norm_results(t, rms); };
  test.call = [&](const Views& v) {
    return Call::linear_layernorm(v.operands[0], v.operands[1], *v.array("gamma"),
                                  {.beta = v.array("beta"),
                                   .bias = v.array("bias"),
                                   .residual = v.array("residual"),
                                   .rms = rms,
                                   .return_prenorm = true,
                                   .return_stats = true,
                                   .settings = v.settings});
  };
  check(test);
}

Case chain_case(std::int64_t hidden, DType type, bool rms, bool all_results) {
  Case test = norm_case(hidden, type);
  const double weight = 1 / std::sqrt(static_cast<double>(hidden));
  test.inputs.push_back({.name = "w1", .modes = "pn", .values = reals(-weight, weight)});
  test.inputs.push_back({"bias1", "p"});
  test.results = {{.modes = "mp"}};
  if (all_results) test.results.insert(test.results.end(), {{}, {}, {.type = kF32}, {.type = kF32}});
  test.expected = [=](const Terms& t) {
    Results results = norm_results(t, rms);
    const Field output = gelu(contract(maybe_rounded(type, results.fields[0]), t["w1"], "mp", type) + t["bias1"]);
    results.fields.insert(results.fields.begin(), output);
    results.fields.resize(all_results ? 5 : 1);
    return results;
  };
  test.call = [=](const Views& v) {
    return Call::linear_layernorm_linear(v.operands[0], v.operands[1], *v.array("gamma"), *v.array("w1"),
                                         {.beta = v.array("beta"),
                                          .bias0 = v.array("bias"),
                                          .residual = v.array("residual"),
                                          .rms = rms,
                                          .bias1 = v.array("bias1"),
                                          .activation = "gelu",
                                          .return_normalized = all_results,
                                          .return_prenorm = all_results,
                                          .return_stats = all_results,
                                          .settings = v.settings});
  };
  return test;
}

CONFORMANCE(NamedCalls, LinearLayerNormLinear, .variants = 5) {
  check(chain_case(std::array{96, 768, 4104, 77, 256}.at(variant),
                   std::array{kF16, kBF16, kF16, kBF16, kF32}.at(variant), variant == 3, variant % 2 == 1));
}

CONFORMANCE(NamedCalls, LargeRowMeanCostsNoAccuracy, .variants = 6, .emulated = 0) {
  Case test = chain_case(std::array{128, 768, 4096}.at(variant / 2), variant % 2 == 0 ? kF16 : kBF16, false, false);
  // The products, of numbers from [-1, 1], and the residual give each row this deviation.
  const double deviation = std::sqrt(static_cast<double>(test.extents['k']) / 9 + 1.0 / 3);
  std::array<double, 2> errors{};
  for (int large = 0; large < 2; ++large) {
    test.inputs[2].values = listed({large * 100 * deviation});
    Trial trial(test);
    trial.run();
    trial.verify();
    errors.at(large) = trial.verdict().rms_error;
  }
  expect(errors[1] <= 2 * errors[0], concat("the RMS error grows from ", errors[0], " to ", errors[1]));
}

// The second product takes the rows' statistics. Its error is that of the plain route, at a large mean too.
CONFORMANCE(NamedCalls, FoldedNorm, .variants = 4, .emulated = 4, .cpu = false) {
  const bool rms = variant == 3;
  Case test = chain_case(variant == 2 ? sized(203, 4099) : sized(256, 4096), kBF16, rms, false);
  if (variant == 1) test.inputs[2].values = listed({1000});
  std::array<double, 2> errors{};
  for (const int folds : {0, 1}) {
    test.options = concat("fold=", folds, variant == 0 && folds == 1 ? ",reduce=parts" : "");
    test.explained = folds == 1 && !rms ? "map: reduce" : "";
    Trial trial(test);
    trial.run();
    trial.verify();
    errors.at(folds) = trial.verdict().rms_error;
  }
  expect(errors[1] != errors[0] && errors[1] <= 1.2 * errors[0],
         concat("the RMS error goes from ", errors[0], " to ", errors[1]));
}

CONFORMANCE(NamedCalls, ConstantRowsGiveBeta, .variants = 3, .emulated = 0) {
  for (const double constant : {0.0, 3.0, 0.1, -1234.567}) {
    check({.extents = mnk(40, std::array{77, 768, 5000}.at(variant), 16),
           .operands = {{.values = listed({0})}},
           .inputs = {{"gamma", "n"}, {"beta", "n"}, {.name = "bias", .modes = "n", .values = listed({constant})}},
           .results = {{.modes = "mn"}},
           .expected = [](const Terms& t) { return t["beta"]; },
           .call =
               [](const Views& v) {
                 return Call::linear_layernorm(
                     v.operands[0], v.operands[1], *v.array("gamma"),
                     {.beta = v.array("beta"), .bias = v.array("bias"), .eps = 1e-12, .settings = v.settings});
               }});
  }
}

Case cross_entropy_case(std::int64_t classes, Reduction reduction, const std::vector<double>& targets) {
  return {
      .extents = mnk(37, classes, 24),
      .values = reals(),
      .inputs = {{"bias", "n"}, {.name = "target", .modes = "m", .type = kI64, .values = listed(targets)}},
      .results = {{.type = kF32}, {.type = kF32}},
      .expected =
          [=](const Terms& t) {
            const Field logits = t.acc + t["bias"];
            const Field hit = equal(t.index('n'), t["target"]);
            const Field counted = ~equal(t["target"], -100);
            const Field picked = where(max(hit, "n"), sum(where(hit, logits, 0), "n"), std::nan(""));
            Field loss = where(counted, logsumexp(logits, "n") - picked, 0);
            if (reduction != Reduction::kNone) loss = sum(loss, "m");
            if (reduction == Reduction::kMean) loss = loss / sum(counted, "m");
            return Results{loss, logsumexp(logits, "n")};
          },
      .call =
          [=](const Views& v) {
            return Call::linear_cross_entropy(
                v.operands[0], v.operands[1], *v.array("target"),
                {.bias = v.array("bias"), .reduction = reduction, .return_logsumexp = true, .settings = v.settings});
          }};
}

CONFORMANCE(NamedCalls, CrossEntropy, .variants = 4) {
  const std::int64_t classes = std::array<std::int64_t, 4>{sized(300, 1000), 15, 50257, 128}.at(variant);
  const Reduction reduction =
      std::array{Reduction::kNone, Reduction::kMean, Reduction::kMean, Reduction::kSum}.at(variant);
  const auto last = static_cast<double>(classes - 1);
  check(cross_entropy_case(classes, reduction, {0, last, -100, 7, last - 3}));
  check(cross_entropy_case(classes, reduction, {3, last + 1, -1, 0x1p32 + 1, -100}));
  check(cross_entropy_case(classes, reduction, {-100}));
}

}  // namespace
}  // namespace einfuse::conformance
