// The values of what the front end writes out in simpler operations.
#include <cmath>
#include <limits>

#include "api_support.hpp"

namespace einfuse::test {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::IsNan;
using testing::Pointwise;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class Result = double, class T>
std::vector<Result> evaluate(const std::string& spec, Dense<T> operand, const std::string& epilogue) {
  return results_of<Result>(Call::einsum(spec, {operand.view()}, {.epilogue = epilogue})).at(0).values;
}

TEST(Operators, BindAsDocumented) {
  const Dense<double> x{{3}, {-1, 2, 5}};
  EXPECT_THAT(evaluate("n", x, "10 - acc - 1 + 8 / 2 / 2 * -acc"), ElementsAre(12, 3, -6));
  EXPECT_THAT(evaluate("n", x, "where(acc < 0 | acc > 1 & ~(acc >= 5), 1, 0)"), ElementsAre(1, 1, 0));
  EXPECT_THAT(evaluate("n", x, "index(n) / 2 + extent(n)"), ElementsAre(3, 3.5, 4));
}

TEST(Integers, HaveSixtyFourBitMeaning) {
  const Dense<std::int8_t> x{{2}, {127, -128}};
  EXPECT_THAT(evaluate<std::int64_t>("n", x, "acc * 2000000000 + 1"), ElementsAre(254000000001, -255999999999));
  EXPECT_THAT(evaluate<std::int32_t>("n", x, "acc * 2000000000"), ElementsAre(INT32_MAX, INT32_MIN));
}

TEST(Casts, AWideOneKeepsAllDigits) {
  EXPECT_THAT(evaluate("n", Dense<float>{{1}, {1}}, "f64(acc) * 0.1"), ElementsAre(0.1));
  EXPECT_THAT(evaluate("n", Dense<double>{{1}, {0.1}}, "f32(acc) + 0"), ElementsAre(double{0.1F}));
}

TEST(Slices, LeaveEveryOtherUseOfTheModeUnchanged) {
  const Dense<double> x{{2, 3, 2}, {1, 2, 4, 3, 0, -2, 7, 5, -1, 6, 2.5, 8}};
  for (const std::string text :
       {"sum(acc, g)", "max(acc, g, n)", "min(acc, g)", "mean(acc, m, g)", "logsumexp(acc, g, n)", "softmax(acc, g)",
        "log_softmax(acc, g, n)", "softmax(acc, n)", "layer_norm(acc, g, n)", "rms_norm(acc, g)", "acc * index(g)",
        "sum(index(m), g, n) + acc"}) {
    EXPECT_THAT(evaluate("mgn->mgn", x, text + " + 0 * sum(acc[g=1])"),
                Pointwise(DoubleNear(1e-13), evaluate("mgn->mgn", x, text)))
        << text;
  }
}

TEST(Slices, KeepTheDigitsOfAWideInput) {
  Dense<float> x{{2}, {1, 1}};
  Dense<double> wide{{2}, {0.3, 0.1}};
  for (const std::string text : {"f64(acc) * c[g=1]", "broadcast(c[g=1], g)", "f64(broadcast(c[g=1], g)) * acc"}) {
    const Call call = Call::einsum("g", {x.view()}, {.epilogue = text, .inputs = {{"c", wide.view()}}});
    EXPECT_THAT(results_of(call).at(0).values, ElementsAre(0.1, 0.1)) << text;
  }
}

TEST(Slices, RotatePairs) {
  const Dense<double> x{{2, 2}, {1, 2, 3, 4}};
  EXPECT_THAT(evaluate("np", x, "where(index(p) == 0, -acc[p=1], acc[p=0])"), ElementsAre(-2, 1, -4, 3));
}

TEST(Functions, RoundAndTakeSigns) {
  const Dense<double> x{{7}, {-2.5, -0.5, 0, 0.5, 1.5, 0x1p52 + 1, -kInfinity}};
  EXPECT_THAT(evaluate("n", x, "floor(acc)"), ElementsAre(-3, -1, 0, 0, 1, 0x1p52 + 1, -kInfinity));
  EXPECT_THAT(evaluate("n", x, "ceil(acc)"), ElementsAre(-2, 0, 0, 1, 2, 0x1p52 + 1, -kInfinity));
  EXPECT_THAT(evaluate("n", x, "sign(detach(acc))"), ElementsAre(-1, -1, 0, 1, 1, 1, -1));
  const Dense<std::int64_t> whole{{2}, {INT64_MIN, INT64_MAX}};
  EXPECT_THAT(evaluate<std::int64_t>("n", whole, "floor(ceil(acc))"), ElementsAre(INT64_MIN, INT64_MAX));
}

TEST(Positions, GoToTheFirstTieAndToNaN) {
  constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
  const Dense<double> x{{4, 3}, {1, 5, 5, 9, kNaN, kNaN, -kInfinity, -kInfinity, -kInfinity, 2, 0, 0}};
  // A slice unrolls the mode.
  for (const std::string value : {"acc", "where(index(n) == 0, acc[n=0], acc)"}) {
    EXPECT_THAT(evaluate<std::int64_t>("mn", x, "argmax(" + value + ", n)"), ElementsAre(1, 1, 0, 0));
    EXPECT_THAT(evaluate<std::int64_t>("mn", x, "argmin(" + value + ", n)"), ElementsAre(0, 1, 0, 1));
  }
  EXPECT_THAT(evaluate<std::int64_t>("n", Dense<std::int8_t>{{3}, {1, 7, 7}}, "argmax(acc)"), ElementsAre(1));
  EXPECT_THAT(evaluate<std::int64_t>("mn", Dense<double>{{2, 1}, {3, kNaN}}, "argmax(acc, n)"), ElementsAre(0, 0));
  EXPECT_THAT(evaluate<std::int64_t>("mn", Dense<double>{{1, 0}}, "argmax(acc, n)"), ElementsAre(-1));
}

TEST(Reductions, OverNothingGiveTheirIdentities) {
  const Dense<double> empty{{1, 0}};
  EXPECT_THAT(evaluate("mn", empty, "sum(acc, n)"), ElementsAre(0));
  EXPECT_THAT(evaluate("mn", empty, "max(acc, n)"), ElementsAre(-kInfinity));
  EXPECT_THAT(evaluate("mn", empty, "min(acc, n)"), ElementsAre(kInfinity));
  EXPECT_THAT(evaluate("mn", empty, "logsumexp(acc, n)"), ElementsAre(-kInfinity));
  EXPECT_THAT(evaluate("mn", empty, "mean(acc, n)"), ElementsAre(IsNan()));
  EXPECT_THAT(evaluate("mn->m", empty, "acc + 1"), ElementsAre(1));
}

TEST(Reductions, HandleInfiniteRowsOfEveryLength) {
  for (const int length : {1, 2}) {
    Dense<double> x{{2, length}, std::vector(length, -kInfinity)};
    x.values.resize(2 * x.values.size(), kInfinity);
    EXPECT_THAT(evaluate("mn", x, "logsumexp(acc, n)"), ElementsAre(-kInfinity, kInfinity));
    EXPECT_THAT(evaluate("mn", x, "softmax(acc, n)"), Each(IsNan()));
    EXPECT_EQ(evaluate("mn", x, "softmax(acc, n, empty=0)")[0], 0);
  }
}

TEST(Softmax, OneInfiniteLogitMakesItsWholeRowNan) {
  const Dense<double> x{{2, 2}, {0, kInfinity, 3, 3}};
  EXPECT_THAT(evaluate("mn", x, "softmax(acc, n)"), ElementsAre(IsNan(), IsNan(), 0.5, 0.5));
  EXPECT_THAT(evaluate("mn", x, "log_softmax(acc, n)[m=0]"), Each(IsNan()));
}

TEST(Limits, TheDeepestEpilogueRuns) {
  std::string text = "acc";
  for (int depth = 1; depth < 256; ++depth) text += " + 1";
  EXPECT_THAT(evaluate("n", Dense<double>{{1}, {1}}, text), ElementsAre(256));
}

TEST(LayerNorm, GivesZeroForAConstantRowWhateverEps) {
  for (const int length : {1, 7, 768, 5001}) {
    const Dense<float> x{{length}, std::vector(length, 100.1F)};
    EXPECT_THAT(evaluate<float>("n", x, "layer_norm(acc, n, eps=1e-20)"), Each(0)) << length;
  }
}

TEST(ComplexFunctions, AgreeWithTheStandardLibrary) {
  Dense<Complex> z{{0}};
  for (const double real : {-30.0, -2.0, -0.3, 0.0, 1e-9, 0.7, 4.0}) {
    for (const double imag : {-5.0, -0.3, -0.0, 0.0, 1e-7, 0.7, 2.0}) {
      if (real != 0 || imag != 0) z.values.emplace_back(real, imag);
    }
  }
  z.extents = {std::ssize(z.values)};
  const Complex w(2, -3);
  const std::vector<std::pair<std::string, std::function<Complex(Complex)>>> rows{
      {"exp(acc)", [](Complex x) { return std::exp(x); }},
      {"log(acc)", [](Complex x) { return std::log(x); }},
      {"sqrt(acc)", [](Complex x) { return std::sqrt(x); }},
      {"rsqrt(acc)", [](Complex x) { return 1.0 / std::sqrt(x); }},
      {"sin(acc)", [](Complex x) { return std::sin(x); }},
      {"cos(acc)", [](Complex x) { return std::cos(x); }},
      {"tanh(acc)", [](Complex x) { return std::tanh(x); }},
      {"sigmoid(acc)", [](Complex x) { return 1.0 / (1.0 + std::exp(-x)); }},
      {"abs(acc * 1e200)", [](Complex x) { return std::abs(x * 1e200); }},
      {"(2 - 3j) / (acc * 1e200)", [&](Complex x) { return w / (x * 1e200); }},
      {"conj(acc) * (2 - 3j) - imag(acc)", [&](Complex x) { return std::conj(x) * w - x.imag(); }},
      {"where(acc == 0.7 + 2j, 1, -acc)", [](Complex x) { return x == Complex(0.7, 2) ? 1 : -x; }},
  };
  for (const auto& [text, reference] : rows) {
    const std::vector<Complex> found = evaluate<Complex>("n", z, text);
    for (std::size_t i = 0; i < found.size(); ++i) {
      const Complex expected = reference(z.values[i]);
      EXPECT_LE(std::abs(found[i] - expected), 1e-14 * std::abs(expected)) << text << " at " << z.values[i];
    }
  }
}

}  // namespace
}  // namespace einfuse::test
