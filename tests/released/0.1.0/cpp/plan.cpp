// <einfuse/plan.hpp>
#include <einfuse/plan.hpp>

#include <memory>

#include "support.hpp"

namespace ef = einfuse;

using Results = std::vector<ef::ResultType>;

auto whole(auto& matrix) { return ef::view(matrix.values.data(), {matrix.rows, matrix.columns}); }

/// Calls are described without data, and for a GPU that need not be there.
void check_results() {
  const auto described = [](Extents extents, ef::DType type = ef::DType::kF16) {
    return ef::ConstView{.type = type, .device = ef::Device::cuda(0), .extents = std::move(extents)};
  };
  const ef::ConstView x = described({5, 4}), w = described({7, 4}), b = described({4, 7});
  const ef::ConstView gamma = described({7}), w1 = described({3, 7}), target = described({5}, ef::DType::kI64);
  const ef::ResultType full{.type = ef::DType::kF16, .extents = {5, 7}}, second{ef::DType::kF16, {5, 3}};
  const ef::ResultType wide{ef::DType::kF32, {5, 7}}, row{ef::DType::kF32, {5}};
  const ef::Settings to_f32{.out_types = {ef::DType::kF32}};
  CHECK(full != wide && full.type == ef::DType::kF16 && full.extents == Extents{5, 7});

  CHECK(ef::Call::einsum("mk,nk->mn", {x, w}).results() == Results{full});
  CHECK(ef::Call::einsum("mk,nk->mn", {x, w}, {.epilogue = "acc, sum(acc, n)"}).results() == Results{full, row});
  CHECK(ef::Call::gemm(x, b).results() == Results{full});
  CHECK(ef::Call::gemm(x, b, {.settings = to_f32}).results() == Results{wide});
  CHECK(ef::Call::linear(x, w).results() == Results{full});
  CHECK(ef::Call::linear(x, w, {.settings = to_f32}).results() == Results{wide});
  CHECK(ef::Call::gemm_softmax(x, b).results() == Results{full});
  CHECK(ef::Call::gemm_softmax(x, b, {.return_stats = true}).results() == Results{full, row, row});
  CHECK(ef::Call::linear_layernorm(x, w, gamma).results() == Results{full});
  CHECK(ef::Call::linear_layernorm(x, w, gamma, {.return_prenorm = true}).results() == Results{full, full});
  CHECK(ef::Call::linear_layernorm_linear(x, w, gamma, w1).results() == Results{second});
  CHECK(ef::Call::linear_layernorm_linear(x, w, gamma, w1, {.return_normalized = true}).results() ==
        Results{second, full});
  CHECK(ef::Call::linear_cross_entropy(x, w, target).results() == Results{ef::ResultType{}});
  CHECK(ef::Call::linear_cross_entropy(x, w, target, {.reduction = ef::Reduction::kNone}).results() == Results{row});
}

void check_plan() {
  const Matrix a = sample(5, 4, 1), other = sample(5, 4, 2), b = sample(4, 7, 3);
  const auto scaled = [&](const Matrix& left, double alpha) {
    return ef::Call::gemm(whole(left), whole(b), {.alpha = alpha});
  };
  const auto expected = [&](const Matrix& left, double alpha) {
    const Matrix acc = product(left, b);
    return tabulate(5, 7, [&](int i, int j) { return alpha * acc(i, j); });
  };
  Matrix y{5, 7}, z{5, 7};
  const ef::Call call = scaled(a, 3);
  call.run({ef::view(y.values.data(), call.results()[0].extents)});
  CHECK(is_close(y, expected(a, 3)));

  const ef::Plan plan(scaled(a, 1), {whole(y)});
  const std::string explanation = plan.explain();
  const std::int64_t bytes = plan.workspace_bytes();
  CHECK(!explanation.empty() && bytes >= 0);
  const std::unique_ptr<void, void (*)(void*)> workspace(std::aligned_alloc(256, (bytes / 256 + 1) * 256), std::free);
  const std::vector<ef::Plan> copies(2, plan);
  copies[1].run(scaled(other, 2), {whole(z)}, workspace.get());
  CHECK(is_close(z, expected(other, 2)));
  if (bytes == 0) {
    plan.run(scaled(other, -1), {whole(z)});
    CHECK(is_close(z, expected(other, -1)));
  }

  const Matrix taller = sample(6, 4, 4);
  CHECK(throws<std::exception>([&] { plan.run(scaled(taller, 1), {whole(y)}, workspace.get()); }));
  CHECK(is_close(y, expected(a, 3)));
}

int main() {
  check_results();
  check_plan();
  return exit_status();
}
