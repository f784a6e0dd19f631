// <einfuse/einfuse.hpp>: every call, with no option and with all of them, against plain loops.
#include <einfuse/einfuse.hpp>

#include <algorithm>
#include <complex>

#include "support.hpp"

namespace ef = einfuse;

// This header brings those of the cache and the version with it.
static_assert(!ef::kVersion.empty() && ef::CacheCounters{}.compilations == 0);

constexpr int kM = 5, kN = 7, kK = 4, kP = 3;

const Matrix x = sample(kM, kK, 1), w = sample(kN, kK, 2), b = transposed(w), c = sample(kM, kN, 3);
const Matrix bias = sample(1, kN, 4), scale = sample(1, kN, 5), shift = sample(1, kN, 6);
const Matrix w1 = sample(kP, kN, 7), bias1 = sample(1, kP, 8);
const Matrix acc = product(x, b);
const ef::Settings settings{
    .precision = ef::Precision::kTf32, .batch_invariant = true, .out_types = {ef::DType::kF64}, .options = "swap=0"};

auto whole(auto& matrix) { return ef::view(matrix.values.data(), {matrix.rows, matrix.columns}); }
auto flat(auto& matrix) { return ef::view(matrix.values.data(), {matrix.rows * matrix.columns}); }
Matrix each(auto element) { return tabulate(kM, kN, element); }
double relu(double value) { return std::max(value, 0.0); }

void check_einsum() {
  Matrix y{kM, kN}, sums{kM, 1};
  ef::einsum("mk,nk->mn", {whole(x), whole(w)}, {whole(y)});
  CHECK(is_close(y, acc));

  const std::string spec = "mk,nk->mn";
  ef::einsum(spec, std::vector<ef::ConstView>{whole(x), whole(w)}, std::vector<ef::View>{whole(y), flat(sums)},
             {.epilogue = "h = where(on, count * s * acc, 0) + bias[n]; return relu(h), sum(h, n)",
              .inputs = {{"bias", flat(bias)}, {"s", 0.25}, {"count", 3}, {"on", true}},
              .settings = settings,
              .stream = nullptr});
  const Matrix h = each([](int i, int j) { return 0.75 * acc(i, j) + bias(0, j); });
  CHECK(is_close(y, each([&](int i, int j) { return relu(h(i, j)); })));
  CHECK(is_close(sums, row_sums(h, h)));
}

void check_types_and_strides() {
  // These are the bits of 1, 2 and 3 in bf16.
  std::vector<std::uint16_t> narrow{0x3f80, 0x4000, 0x4040};
  const ef::View forward{narrow.data(), ef::DType::kBF16, ef::Device::cpu(), {3}};
  const ef::ConstView backward{&narrow[2], ef::DType::kBF16, ef::Device::cpu(), {3}, {-1}};
  float dot = 0;
  ef::einsum("k,k->", {forward, backward}, {ef::view(&dot, {})});
  CHECK(dot == 10);

  std::complex<double> z(1, 2), square;
  ef::einsum("k,k", {ef::view(&z, {1}), ef::view(&z, {1})}, {ef::view(&square, {})},
             {"s * acc", {{"s", std::complex(0.0, 1.0)}}});
  CHECK(square == std::complex(-4.0, -3.0));
}

void check_gemm() {
  Matrix y{kM, kN};
  ef::gemm(whole(x), whole(b), whole(y));
  CHECK(is_close(y, acc));

  const double beta = -2;
  ef::gemm(whole(x), whole(b), whole(y),
           {.c = whole(c),
            .alpha = 0.5,
            .beta = ef::view(&beta, {}),
            .activation = "relu",
            .settings = settings,
            .stream = nullptr});
  CHECK(is_close(y, each([](int i, int j) { return relu(0.5 * acc(i, j) - 2 * c(i, j)); })));

  y = c;
  ef::gemm(whole(x), whole(b), whole(y), {.c = whole(y)});
  CHECK(is_close(y, each([](int i, int j) { return acc(i, j) + c(i, j); })));
}

void check_linear() {
  Matrix y{kM, kN};
  ef::linear(whole(x), whole(w), whole(y));
  CHECK(is_close(y, acc));

  ef::linear(whole(x), whole(w), whole(y),
             {.bias = flat(bias), .activation = "tanh", .residual = whole(c), .settings = settings, .stream = nullptr});
  CHECK(is_close(y, each([](int i, int j) { return std::tanh(acc(i, j) + bias(0, j)) + c(i, j); })));
}

Matrix sums_of_exponentials(const Matrix& logits) {
  return row_sums(logits, [&](int i, int j) { return std::exp(logits(i, j)); });
}

Matrix softmax(const Matrix& logits) {
  const Matrix sums = sums_of_exponentials(logits);
  return each([&](int i, int j) { return std::exp(logits(i, j)) / sums(i, 0); });
}

void check_softmax() {
  Matrix y{kM, kN}, logits{kM, kN}, maxima{kM, 1}, sums{kM, 1};
  ef::gemm_softmax(whole(x), whole(b), {whole(y)});
  CHECK(is_close(y, softmax(acc)));

  ef::gemm_softmax(whole(x), whole(b), {whole(y), whole(logits), flat(maxima), flat(sums)},
                   {.c = whole(c),
                    .alpha = 0.5,
                    .beta = 2,
                    .return_logits = true,
                    .return_stats = true,
                    .settings = settings,
                    .stream = nullptr});
  const Matrix h = each([](int i, int j) { return 0.5 * acc(i, j) + 2 * c(i, j); });
  const Matrix largest = tabulate(
      kM, 1, [&](int i, int) { return *std::max_element(h.values.begin() + i * kN, h.values.begin() + (i + 1) * kN); });
  CHECK(is_close(y, softmax(h)));
  CHECK(is_close(logits, h));
  CHECK(is_close(maxima, largest));
  CHECK(is_close(sums, row_sums(h, [&](int i, int j) { return std::exp(h(i, j) - largest(i, 0)); })));
}

struct Norm {
  Matrix values, means, reciprocal_deviations;
};

Norm norm_of(const Matrix& h, double eps, bool rms, bool shifted) {
  const Matrix means = row_sums(h, [&](int i, int j) { return rms ? 0 : h(i, j) / kN; });
  const Matrix variances = row_sums(h, [&](int i, int j) { return std::pow(h(i, j) - means(i, 0), 2) / kN; });
  const Matrix factors = tabulate(kM, 1, [&](int i, int) { return 1 / std::sqrt(variances(i, 0) + eps); });
  const auto value = [&](int i, int j) {
    return (h(i, j) - means(i, 0)) * factors(i, 0) * scale(0, j) + (shifted ? shift(0, j) : 0);
  };
  return {each(value), means, factors};
}

void check_norms_without_options() {
  const Matrix expected = norm_of(acc, 1e-5, false, false).values;
  Matrix y{kM, kN}, z{kM, kP};
  ef::linear_layernorm(whole(x), whole(w), flat(scale), {whole(y)});
  CHECK(is_close(y, expected));
  ef::linear_layernorm_linear(whole(x), whole(w), flat(scale), whole(w1), {whole(z)});
  CHECK(is_close(z, product(expected, transposed(w1))));
}

void check_norms(bool rms, bool with_second_product) {
  const Matrix h = each([](int i, int j) { return acc(i, j) + bias(0, j) + c(i, j); });
  const Norm expected = norm_of(h, 0.125, rms, true);
  Matrix z{kM, kP}, y{kM, kN}, prenorm{kM, kN}, means{kM, 1}, factors{kM, 1};
  if (with_second_product) {
    ef::linear_layernorm_linear(whole(x), whole(w), flat(scale), whole(w1),
                                {whole(z), whole(y), whole(prenorm), flat(means), flat(factors)},
                                {.beta = flat(shift),
                                 .bias0 = flat(bias),
                                 .residual = whole(c),
                                 .eps = 0.125,
                                 .rms = rms,
                                 .bias1 = flat(bias1),
                                 .activation = "relu",
                                 .return_normalized = true,
                                 .return_prenorm = true,
                                 .return_stats = true,
                                 .settings = settings,
                                 .stream = nullptr});
    const Matrix second = product(expected.values, transposed(w1));
    CHECK(is_close(z, tabulate(kM, kP, [&](int i, int j) { return relu(second(i, j) + bias1(0, j)); })));
  } else {
    ef::linear_layernorm(whole(x), whole(w), flat(scale), {whole(y), whole(prenorm), flat(means), flat(factors)},
                         {.beta = flat(shift),
                          .bias = flat(bias),
                          .residual = whole(c),
                          .eps = 0.125,
                          .rms = rms,
                          .return_prenorm = true,
                          .return_stats = true,
                          .settings = settings,
                          .stream = nullptr});
  }
  CHECK(is_close(y, expected.values));
  CHECK(is_close(prenorm, h));
  CHECK(is_close(means, expected.means));
  CHECK(is_close(factors, expected.reciprocal_deviations));
}

void check_cross_entropy() {
  const std::vector<std::int64_t> classes{0, 6, 2, 3, 2};
  const ef::ConstView target = ef::view(classes.data(), {kM});
  const auto losses_of = [&](const Matrix& logits, int ignored) {
    const Matrix chances = softmax(logits);
    return tabulate(1, kM, [&](int, int i) { return classes[i] == ignored ? 0 : -std::log(chances(i, classes[i])); });
  };
  const auto total = [](const Matrix& losses, int count) {
    return row_sums(losses, [&](int, int i) { return losses(0, i) / count; });
  };
  Matrix loss{1, 1};
  const ef::View scalar = ef::view(loss.values.data(), {});
  ef::linear_cross_entropy(whole(x), whole(w), target, {scalar});
  CHECK(is_close(loss, total(losses_of(acc, -100), kM)));
  ef::linear_cross_entropy(whole(x), whole(w), target, {scalar},
                           {.ignore_index = 2, .reduction = ef::Reduction::kMean});
  CHECK(is_close(loss, total(losses_of(acc, 2), kM - 2)));
  ef::linear_cross_entropy(whole(x), whole(w), target, {scalar}, {.reduction = ef::Reduction::kSum});
  CHECK(is_close(loss, total(losses_of(acc, -100), 1)));

  Matrix losses{1, kM}, logsumexp{kM, 1};
  ef::linear_cross_entropy(whole(x), whole(w), target, {flat(losses), flat(logsumexp)},
                           {.bias = flat(bias),
                            .ignore_index = 3,
                            .reduction = ef::Reduction::kNone,
                            .return_logsumexp = true,
                            .settings = settings,
                            .stream = nullptr});
  const Matrix logits = each([](int i, int j) { return acc(i, j) + bias(0, j); });
  const Matrix sums = sums_of_exponentials(logits);
  CHECK(is_close(losses, losses_of(logits, 3)));
  CHECK(is_close(logsumexp, tabulate(kM, 1, [&](int i, int) { return std::log(sums(i, 0)); })));
}

void check_refusals() {
  Matrix y = c;
  CHECK(throws<ef::ValueError>([&] { ef::einsum("mk,nk->mn", {whole(x), whole(b)}, {whole(y)}); }));
  CHECK(throws<ef::ValueError>([&] { ef::linear(whole(x), whole(w), whole(y), {.activation = "no_such_function"}); }));
  CHECK(throws<ef::TypeError>(
      [&] { ef::linear(whole(x), whole(w), whole(y), {.settings = {.out_types = {ef::DType::kF16}}}); }));
  CHECK(is_close(y, c));
}

int main() {
  check_einsum();
  check_types_and_strides();
  check_gemm();
  check_linear();
  check_softmax();
  check_norms_without_options();
  for (const bool rms : {false, true}) {
    for (const bool with_second_product : {false, true}) check_norms(rms, with_second_product);
  }
  check_cross_entropy();
  check_refusals();
  return exit_status();
}
