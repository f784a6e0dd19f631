// A linear layer with bias and ReLU: once in one line, then as a plan that runs on new inputs.
//
// The arrays here are in host memory. For a GPU, give ef::view device pointers and ef::Device::cuda(), set `.stream`
// in the options, and allocate the workspace on the device.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <einfuse/einfuse.hpp>
#include <memory>
#include <vector>

namespace ef = einfuse;

namespace {

constexpr int kTokens = 48;
constexpr int kInputs = 96;
constexpr int kOutputs = 80;

std::vector<float> small_integers(int count, int period) {
  std::vector<float> numbers(count);
  for (int i = 0; i < count; ++i) numbers[i] = static_cast<float>(i * 3 % period) - 3;
  return numbers;
}

}  // namespace

int main() try {
  const std::vector<float> w = small_integers(kOutputs * kInputs, 7);
  const std::vector<float> bias = small_integers(kOutputs, 5);
  std::vector<float> y(std::size_t{kTokens} * kOutputs);
  const ef::View output = ef::view(y.data(), {kTokens, kOutputs});

  const auto layer = [&](const std::vector<float>& x, double scale) {
    return ef::Call::einsum("mk,nk->mn",
                            {ef::view(x.data(), {kTokens, kInputs}), ef::view(w.data(), {kOutputs, kInputs})},
                            {.epilogue = "relu(scale * acc + bias[n])",
                             .inputs = {{"scale", scale}, {"bias", ef::view(bias.data(), {kOutputs})}}});
  };
  const auto matches_plain_loops = [&](const std::vector<float>& x, float scale) {
    for (int m = 0; m < kTokens; ++m) {
      for (int n = 0; n < kOutputs; ++n) {
        float sum = 0;
        for (int k = 0; k < kInputs; ++k) sum += x[m * kInputs + k] * w[n * kInputs + k];
        if (y[m * kOutputs + n] != std::max(scale * sum + bias[n], 0.0F)) return false;
      }
    }
    return true;
  };

  const std::vector<float> first = small_integers(kTokens * kInputs, 11);
  layer(first, 0.5).run({output});
  bool right = matches_plain_loops(first, 0.5);

  // A plan fixes types and shapes. Running it never compiles, allocates device memory or synchronises.
  const ef::Plan plan(layer(first, 0.5), {output});
  std::puts(plan.explain().c_str());
  const std::unique_ptr<void, void (*)(void*)> workspace(
      std::aligned_alloc(256, (plan.workspace_bytes() / 256 + 1) * 256), std::free);
  const std::vector<float> second = small_integers(kTokens * kInputs, 8);
  plan.run(layer(second, 2), {output}, workspace.get());
  right = right && matches_plain_loops(second, 2);

  std::puts(right ? "Both results are right." : "A result is wrong.");
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const ef::Error& error) {
  std::puts(error.what());
  return EXIT_FAILURE;
}
