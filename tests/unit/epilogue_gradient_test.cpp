// Gradients against central differences, and PyTorch's conventions where there is no derivative.
#include <map>
#include <random>

#include "api/gradient.hpp"
#include "api_support.hpp"
#include "core/text.hpp"
#include "epilogue/functions.hpp"
#include "epilogue/lexer.hpp"

namespace einfuse::test {
namespace {

using testing::ElementsAre;

/// An epilogue over one operand, which is the array named "acc".
template <class T>
struct Trial {
  std::string spec;
  std::string epilogue;
  std::map<std::string, Dense<T>> arrays;

  Call call() {
    std::vector<Input> inputs;
    for (auto& [name, array] : arrays) {
      if (name != "acc") inputs.push_back({name, array.view()});
    }
    return Call::einsum(spec, {arrays.at("acc").view()}, {.epilogue = epilogue, .inputs = inputs});
  }

  std::map<std::string, std::vector<T>> gradients(std::vector<Dense<T>> upstream) {
    api::GradientRequest request;
    std::map<std::string, std::vector<T>> found;
    for (const auto& [name, array] : arrays) {
      found[name].resize(array.values.size());
      if (name != "acc") request.inputs.push_back(name);
    }
    const api::Gradient gradient = api::gradient_of(call(), request);
    if (gradient.accumulator_gradient_is_upstream >= 0)
      found["acc"] = upstream[gradient.accumulator_gradient_is_upstream].values;
    if (gradient.epilogue.empty()) return found;

    Trial backward{spec, gradient.epilogue, {{"acc", arrays.at("acc")}}};
    if (!gradient.needs_accumulator) backward.arrays["acc"] = {arrays.at("acc").extents};
    for (const std::string& name : gradient.forward_inputs) backward.arrays[name] = arrays.at(name);
    for (std::size_t i = 0; i < upstream.size(); ++i) {
      if (!gradient.upstream_names[i].empty()) backward.arrays[gradient.upstream_names[i]] = upstream[i];
    }
    const std::vector<Dense<T>> results = results_of<T>(backward.call());
    auto result = results.begin();
    if (gradient.has_accumulator_gradient) found["acc"] = (result++)->values;
    for (const auto& input : gradient.inputs) add_along(input.axes, *result++, found[input.name]);
    return found;
  }

  static void add_along(const std::vector<int>& axes, const Dense<T>& result, std::vector<T>& total) {
    for (std::int64_t i = 0; i < std::ssize(result.values); ++i) {
      std::int64_t place = 0;
      for (const int axis : axes) {
        const std::int64_t stride = elements_of({result.extents.begin() + axis + 1, result.extents.end()});
        place = place * result.extents[axis] + i / stride % result.extents[axis];
      }
      total.at(place) += result.values[i];
    }
  }
};

template <class T>
Dense<T> random_array(const Extents& extents, std::mt19937& random) {
  std::uniform_real_distribution<double> uniform(-2, 2);
  Dense<T> array{extents};
  for (T& value : array.values) {
    value = uniform(random);
    if constexpr (std::same_as<T, Complex>) value.imag(uniform(random));
  }
  return array;
}

template <class T = double>
void expect_differences_agree(const std::string& epilogue, std::map<std::string, Extents> shapes = {},
                              const std::string& spec = "mgn->mgn") {
  SCOPED_TRACE(epilogue);
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  shapes["acc"] = {3, 2, 3};
  Trial<T> trial{spec, epilogue};
  for (const auto& [name, extents] : shapes) trial.arrays[name] = random_array<T>(extents, random);
  std::vector<Dense<T>> upstream;
  for (const ResultType& result : trial.call().results()) upstream.push_back(random_array<T>(result.extents, random));
  const auto loss_after = [&](T& element, T step) {
    const T saved = std::exchange(element, element + step);
    const std::vector<Dense<T>> results = results_of<T>(trial.call());
    element = saved;
    double loss = 0;
    for (std::size_t i = 0; i < results.size(); ++i) {
      for (std::size_t j = 0; j < results[i].values.size(); ++j)
        loss += std::real(std::conj(upstream[i].values[j]) * results[i].values[j]);
    }
    return loss;
  };
  constexpr double kStep = 1e-6;
  for (const auto& [name, found] : trial.gradients(upstream)) {
    ASSERT_EQ(found.size(), trial.arrays[name].values.size()) << name;
    for (std::size_t i = 0; i < found.size(); ++i) {
      T& element = trial.arrays[name].values[i];
      const auto slope = [&](T step) { return (loss_after(element, step) - loss_after(element, -step)) / (2 * kStep); };
      T expected = slope(kStep);
      if constexpr (std::same_as<T, Complex>) expected.imag(slope({0, kStep}));
      ASSERT_LE(std::abs(found[i] - expected), 1e-6 * (1 + std::abs(expected))) << name << " at " << i;
    }
  }
}

TEST(Gradient, OfEveryFunctionOfOneValue) {
  for (const epilogue::Function& function : epilogue::functions()) {
    const std::string name(function.name);
    if (function.arity != 1 || !epilogue::is_name(name) || name.starts_with('_')) continue;
    // These have no gradient to compare.
    if (name == "detach" || function.typing == epilogue::Typing::kPosition) continue;
    // These take a seed or a count, and have tests of their own.
    if (function.typing == epilogue::Typing::kSeeded || function.modes == epilogue::Modes::kRank) continue;
    const std::string modes = function.modes == epilogue::Modes::kNone ? ")" : ", m, n)";
    const bool needs_positive = name == "log" || name == "log2" || name == "log1p" || name.ends_with("sqrt");
    expect_differences_agree(concat(name, needs_positive ? "(acc + 2.5" : "(2 * acc", modes));
    if (function.takes_complex) expect_differences_agree<Complex>(concat(name, "(acc", modes));
  }
}

TEST(Gradient, OfFunctionsOfSeveralValues) {
  for (const std::string text : {"acc * b[n] - c[g, m]", "b[n] / (acc + 3) + c[g, m]",
                                 "leaky_relu(acc, b[n]) * c[g, m]", "minimum(acc, b[n]) * maximum(c[g, m], acc)",
                                 "clamp(acc, b[n], c[g, m])", "pow(acc + 3, b[n]) * pow(c[g, m], 3)",
                                 "c[g, m] * b[n] * acc * argmax(acc, n)", "where(acc > 0, b[n], f64(c[g, m]) * acc)"}) {
    expect_differences_agree(text, {{"b", {3}}, {"c", {2, 3}}});
  }
  expect_differences_agree<Complex>("acc * b[n] / (c[g, m] + 3) + real(b[m]) * 2j", {{"b", {3}}, {"c", {2, 3}}});
  expect_differences_agree("layer_norm(acc, n, eps=e * e), rms_norm(acc, g, eps=e + 3)", {{"e", {}}});
  expect_differences_agree("softmax(where(index(m) == 1, -inf, acc), n, empty=e)", {{"e", {}}});
}

TEST(Gradient, ThroughSlicesBroadcastsAndSeveralResults) {
  expect_differences_agree("h = acc + b[g, n]; return silu(h[g=0]) * h[g=1], h, sum(h), h", {{"b", {2, 3}}});
  expect_differences_agree("sum(acc, n) + sum(v[m], g, n) * v[n] * _v1[n, m, g]", {{"v", {3}}, {"_v1", {3, 3, 2}}});
  expect_differences_agree("mean(acc * c[..., n], ...) + sum(sum(c[...]))", {{"c", {3, 1, 3}}}, "...n->...n");
}

TEST(Gradient, OfInputsThatAreReadAlongADiagonal) {
  expect_differences_agree("acc * c[n, n] + c[m, n] * c[m, m]", {{"c", {3, 3}}});
  expect_differences_agree("sum(acc * c[n, g, m, n], m)", {{"c", {3, 2, 1, 3}}});
  expect_differences_agree<Complex>("acc * c[m, m, m]", {{"c", {3, 3, 3}}});
}

std::vector<double> gradient_at(const std::vector<double>& points, const std::string& epilogue) {
  Trial<double> trial{"n", epilogue, {{"acc", {{std::ssize(points)}, points}}}};
  const Extents extents = trial.call().results().at(0).extents;
  return trial.gradients({{extents, std::vector(elements_of(extents), 1.0)}}).at("acc");
}

TEST(Gradient, FollowsPyTorchAtKinksAndTies) {
  EXPECT_THAT(gradient_at({-1, 0, 1}, "relu(acc)"), ElementsAre(0, 0, 1));
  EXPECT_THAT(gradient_at({-1, 0, 1}, "abs(acc)"), ElementsAre(-1, 0, 1));
  EXPECT_THAT(gradient_at({-1, 0, 1}, "leaky_relu(acc, 0.25)"), ElementsAre(0.25, 0.25, 1));
  EXPECT_THAT(gradient_at({-1, 0, 1}, "maximum(acc, 0)"), ElementsAre(0, 0.5, 1));
  EXPECT_THAT(gradient_at({-1, 0, 1}, "clamp(acc, 0, 1)"), ElementsAre(0, 1, 1));
  EXPECT_THAT(gradient_at({2, 0, 2}, "max(acc, n)"), ElementsAre(0.5, 0, 0.5));
  EXPECT_THAT(gradient_at({0.3}, "2 * f16(acc) + round(acc) + i8(acc)"), ElementsAre(2));
}

TEST(Gradient, OfARealResultIsRealEvenIfItIsStoredAsComplex) {
  const Call call = Call::einsum("n", {shaped({2})}, {.settings = {.out_types = {DType::kC64}}});
  const api::Gradient gradient = api::gradient_of(call, {});
  ASSERT_TRUE(gradient.has_accumulator_gradient);
  const Call backward = Call::einsum("n", {shaped({2})},
                                     {gradient.epilogue, {{gradient.upstream_names.at(0), shaped({2}, DType::kC64)}}});
  EXPECT_THAT(backward.results(), ElementsAre(ResultType{DType::kF32, {2}}));
}

TEST(Gradient, ReadsNoMoreThanItNeeds) {
  const Call call = Call::einsum("mk,nk->mn", {shaped({2, 3}), shaped({4, 3})},
                                 {.epilogue = "acc + bias[n], acc > 0", .inputs = {{"bias", shaped({4})}}});
  const api::Gradient gradient = api::gradient_of(call, {.inputs = {"bias"}});
  EXPECT_EQ(gradient.accumulator_gradient_is_upstream, 0);
  EXPECT_FALSE(gradient.needs_accumulator);
  EXPECT_THAT(gradient.forward_inputs, ElementsAre());
  EXPECT_EQ(gradient.upstream_names.at(1), "");
  EXPECT_EQ(api::gradient_of(call, {}).epilogue, "");
}

}  // namespace
}  // namespace einfuse::test
