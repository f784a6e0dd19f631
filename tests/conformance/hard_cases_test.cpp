// Kinds of fault that users have met in other libraries, each cut down to a small input.
#include <array>
#include <cmath>
#include <numeric>

#include "conformance/harness/case.hpp"

namespace einfuse::conformance {
namespace {

Call call_gemm(const Views& v) {
  return Call::gemm(v.operands[0], v.operands[1],
                    {.c = v.array("c"), .alpha = v.value("alpha"), .beta = v.value("beta"), .settings = v.settings});
}

/// A row of f32 results whose `acc` is exactly `numbers`.
Case row_of(const std::vector<double>& numbers, const std::string& epilogue) {
  return {.spec = "mk,kn->mn",
          .extents = mnk(2, std::ssize(numbers), 1),
          .type = kF32,
          .operands = {{.values = listed({1})}, {.values = listed(numbers)}},
          .epilogue = epilogue};
}

/// The expected value is `numbers` along n, give or take `error`.
void expect_row(Case& test, const std::vector<double>& numbers, double error) {
  test.results.resize(1);
  test.results[0].modes = "mn";
  test.expected = [=](const Terms& t) {
    Field row = t.index('n');
    for (std::size_t i = 0; i < numbers.size(); ++i) row.real[i] = {numbers[i] - error, numbers[i] + error};
    return row;
  };
}

CONFORMANCE(HardCases, IgnoredOperandDoesNotLeak) {
  const Values nan = listed({std::nan("")});
  Case test{.spec = "mk,kn->mn",
            .extents = mnk(70, 40, 24),
            .inputs = {{.name = "c", .modes = "mn", .values = nan}},
            .scalars = {{"alpha", 1.0}, {"beta", 0.0}},
            .call = call_gemm};
  check(test);
  test.operands = {{.values = nan}};
  test.inputs = {{"c", "mn"}};
  test.scalars = {{"alpha", 0.0}, {"beta", 2.0}};
  test.expected = [](const Terms& t) { return 2 * t["c"]; };
  check(test);
}

CONFORMANCE(HardCases, EmptyContraction) {
  Case test{.spec = "bmk,bkn->bmn", .extents = {{'b', 3}, {'m', 2}, {'n', 3}, {'k', 0}}};
  check(test);
  test.epilogue = "acc + bias[n]";
  test.inputs = {{"bias", "n"}};
  test.expected = [](const Terms& t) { return t.acc + t["bias"]; };
  check(test);
}

CONFORMANCE(HardCases, EmptyResult) {
  check({.extents = mnk(0, 8, 8)});
  check({.extents = mnk(8, 0, 8)});
}

CONFORMANCE(HardCases, OddSizes) {
  check({.extents = mnk(1, 105, 107),
         .values = listed({1}),
         .epilogue = "relu(acc + bias[n])",
         .inputs = {{.name = "bias", .modes = "n", .values = listed({0})}},
         .results = {{.modes = "mn"}},
         .expected = [](const Terms&) { return Field(107); }});
}

CONFORMANCE(HardCases, OddAddresses, .variants = 4, .emulated = 2) {
  Case test{.extents = mnk(128, 128, 128),
            .operands = {{}, {}},
            .epilogue = "acc + bias[n]",
            .inputs = {{"bias", "n"}},
            .results = {{}},
            .expected = [](const Terms& t) { return t.acc + t["bias"]; }};
  std::array{&test.results.front(), &test.operands.front(), &test.inputs.front(), &test.operands.back()}
      .at(variant)
      ->layout = {.offset = 1};
  check(test);
}

CONFORMANCE(HardCases, NeighboursSurvive) {
  check({.extents = mnk(70, 470, 32), .results = {{.layout = Layout{.padding = 42}}}});
}

CONFORMANCE(HardCases, ZeroStrides) {
  check({.spec = "mn,ln->ml",
         .extents = {{'m', 1}, {'l', 4}, {'n', 100}},
         .type = kF64,
         .values = listed({1}),
         .operands = {{.layout = Layout{.repeated = "m"}}},
         .results = {{.modes = "ml"}},
         .expected = [](const Terms&) { return Field(100); }});
}

CONFORMANCE(HardCases, BroadcastBatch) {
  check({.spec = "...ij,...jk->...ik",
         .meaning = "bij,bjk->bik",
         .extents = {{'b', 2}, {'i', 3}, {'j', 4}, {'k', 5}},
         .values = listed({1}),
         .operands = {{.ones = "b"}},
         .results = {{.modes = "bik"}},
         .expected = [](const Terms&) { return Field(4); }});
}

CONFORMANCE(HardCases, NoSilentTf32, .variants = 2, .emulated = 2) {
  constexpr int kSize = 46;
  std::vector<double> identity(kSize + 1);
  identity[0] = 1;
  // The second run uses all 24 bits.
  for (const double first : {0.0, 0x1p24 - kSize * kSize}) {
    std::vector<double> numbers(std::size_t{kSize} * kSize);
    std::iota(numbers.begin(), numbers.end(), first);
    check({.spec = "mk,kn->mn",
           .extents = mnk(kSize, kSize, kSize),
           .type = kF32,
           .operands = {{.values = listed(identity)}, {.values = listed(numbers)}},
           .options = variant == 0 ? "" : "family=sm90"});
  }
}

CONFORMANCE(HardCases, SmallIntegerShapes) {
  check({.extents = mnk(17, 16, 16), .type = kI8, .values = integers(-128, 127), .results = {{.type = kI32}}});
}

CONFORMANCE(HardCases, RoundingAndSaturation, .variants = 2) {
  Case test = row_of({2.5, 3.5, -2.7, 300, -300}, variant == 0 ? "i8(acc)" : "u8(acc)");
  test.results = {{.type = variant == 0 ? kI8 : kU8}};
  expect_row(test, variant == 0 ? std::vector<double>{2, 4, -3, 127, -128} : std::vector<double>{2, 4, 0, 255, 0}, 0);
  check(test);
}

CONFORMANCE(HardCases, EpilogueSeesTheWholeSum) {
  const std::int64_t half = sized(1024, 8192);
  std::vector<double> halves(half, -64.0 / static_cast<double>(half));
  halves.resize(2 * half, 96.0 / static_cast<double>(half));
  check({.extents = mnk(64, 64, 2 * half),
         .operands = {{.values = listed(halves)}, {.values = listed({1})}},
         .epilogue = "gelu(acc)",
         .results = {{.modes = "mn"}},
         .expected = [](const Terms&) { return Field(32); }});
}

CONFORMANCE(HardCases, WhichGelu, .variants = 2) {
  Case test = row_of({-13.24, 40, -2.7}, variant == 0 ? "gelu_tanh(acc)" : "gelu(acc)");
  expect_row(test, {0, 40, variant == 0 ? -0.0088876 : -0.0093608}, 1e-6);
  check(test);
}

CONFORMANCE(HardCases, VarianceDoesNotCancel) {
  Case test = row_of({40000, 40001, 40002, 40003}, "layer_norm(acc, n)");
  expect_row(test, {-1.341635, -0.447212, 0.447212, 1.341635}, 2e-6);
  check(test);
}

}  // namespace
}  // namespace einfuse::conformance
