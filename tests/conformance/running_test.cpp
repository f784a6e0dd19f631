// Streams, graphs, threads, caches and repeatability.
#include <algorithm>
#include <array>

#include "conformance/harness/threads.hpp"
#include "conformance/harness/trial.hpp"
#include "cuda/devices.hpp"
#include "cuda/driver/driver.hpp"
#include "cuda/driver/stream.hpp"
#include "cuda/jit/jit.hpp"

namespace einfuse::conformance {
namespace {

Case biased(const Extents& extents, Values values = {}) {
  return {.extents = extents,
          .values = std::move(values),
          .epilogue = "acc + bias[n]",
          .inputs = {{"bias", "n"}},
          .expected = [](const Terms& t) { return t.acc + t["bias"]; }};
}

/// One kernel; stream-K, whose blocks arrive in any order; packs into workspace; a split K; a row reduction.
Case workload(int number) {
  // The emulator's blocks arrive in order. Only with two segments does the last take the way that stores no sums.
  Case test = biased(std::array{mnk(200, 136, 72), mnk(sized(120, 888), 72, sized(1000, 3280)), mnk(131, 77, 45),
                                mnk(40, 72, sized(1024, 8192)), mnk(72, 3000, 40)}
                         .at(number),
                     reals());
  if (number == 1) test.options = "family=sm90,schedule=pingpong,tile=128x80,swap=0,cluster=1x1,stream=tail";
  if (number == 4) {
    test.epilogue = "softmax(acc + bias[n], n)";
    test.expected = [](const Terms& t) { return stored_softmax(kF16, t.acc + t["bias"], "n"); };
  }
  return test;
}
constexpr int kWorkloads = 5;

CONFORMANCE(Running, PlanTakesNewDataAndRepeatsItsBits, .variants = kWorkloads, .emulated = 4) {
  Trial trial(workload(variant));
  trial.run();
  trial.verify();
  const std::vector<std::byte> first = trial.result().bytes;
  for (const int seed : {2, 1, 1}) {
    trial.reseed(seed);
    trial.run();
    trial.verify();
    expect((trial.result().bytes == first) == (seed == 1), "the bits do not follow the data\n" + trial.describe());
  }
}

CONFORMANCE(Running, OneShotCall, .variants = kWorkloads, .emulated = 3) {
  Trial trial(workload(variant));
  trial.call().run(trial.outputs());
  trial.verify();
}

CONFORMANCE(Running, GraphReplaySeesNewInputs, .variants = kWorkloads, .emulated = 0, .cpu = false) {
  Trial trial(workload(variant));
  trial.call().run(trial.outputs());
  trial.verify();
  trial.prepare();
  const cuda::Stream stream(backend().device.index);
  const cuda::CapturedGraph one_shot(stream, [&] { trial.call(stream.handle()).run(trial.outputs()); });
  const cuda::CapturedGraph planned(stream, [&] { trial.run(stream.handle()); });
  std::uint64_t seed = 1;
  for (const cuda::CapturedGraph* graph : {&one_shot, &planned, &one_shot}) {
    trial.reseed(++seed);
    graph->launch(stream);
    trial.verify();
  }
}

CONFORMANCE(Running, FirstCallIsCaptured, .emulated = 0, .cpu = false) {
  Trial trial(biased(mnk(133, 79, 47)));
  const cuda::Stream stream(backend().device.index);
  const cuda::CapturedGraph graph(stream, [&] { trial.call(stream.handle()).run(trial.outputs()); });
  graph.launch(stream);
  trial.verify();
}

// Each run reads what the one before it wrote, so a kernel that starts too early gives another sum.
CONFORMANCE(Running, BackToBackRunsAreOrdered, .variants = 2, .emulated = 2) {
  const int runs = static_cast<int>(sized(3, 50));
  Trial trial({.extents = variant == 0 ? mnk(sized(136, 520), 136, 72) : mnk(131, 77, 45),
               .epilogue = "acc + c[m,n]",
               .inputs = {{"c", "mn", kF32}},
               .results = {{"c"}},
               .expected = [&](const Terms& t) { return runs * t.acc + t["c"]; }});
  for (int run = 0; run < runs; ++run) trial.run();
  trial.verify();
}

CONFORMANCE(Running, NewThread) {
  Trial trial(workload(1));
  on_threads(1, [&](int) { trial.call().run(trial.outputs()); });
  trial.verify();
}

CONFORMANCE(Running, ThreadsShareKernels, .emulated = 0) {
  constexpr int kThreads = 8;
  std::deque<Trial> trials;
  for (int i = 0; i < kThreads; ++i) trials.emplace_back(biased(mnk(130 + 24 * i, 136 + 8 * i, i % 2 == 0 ? 72 : 45)));
  on_threads(kThreads, [&](int i) {
    std::optional<cuda::Stream> stream;
    if (on_gpu()) stream.emplace(backend().device.index);
    for (int run = 0; run < (on_gpu() ? 200 : 10); ++run) {
      trials[i].call(stream ? stream->handle() : nullptr).run(trials[i].outputs());
    }
    if (stream) stream->synchronize();
  });
  for (Trial& trial : trials) trial.verify();
}

CONFORMANCE(Running, OtherDevice, .emulated = 0, .cpu = false) {
  if (cuda::device_count() < 2) return skip("needs two GPUs");
  cuda::abi::Context first = nullptr;
  cuda::check(cuda::driver().primary_context_retain(&first, 0), "retaining a context");
  cuda::check(cuda::driver().context_push(first), "making a context current");
  Trial trial(workload(1), Device::cuda(1));
  trial.call().run(trial.outputs());
  trial.verify();
  cuda::abi::Context current = nullptr;
  cuda::check(cuda::driver().context_pop(&current), "popping the context");
  expect(current == first, "the current device has changed");
}

CONFORMANCE(Running, AllRowCountsTakeAHandfulOfKernels, .emulated = 0, .cpu = false) {
  constexpr std::int64_t kRows = 8192;
  constexpr std::int64_t kHandful = 12;
  Trial trial(biased(mnk(kRows, 256, 128)));
  const auto kernels = [] { return cache_counters().compilations + cache_counters().disk_hits; };
  const std::int64_t before = kernels();
  Views views = trial.views();
  View output = trial.outputs()[0];
  // Planning is slow in an unoptimised build. Each step is shorter than the tiles that suit so many rows.
  const auto step = [](std::int64_t rows) { return std::min<std::int64_t>(1 + rows / 64 * 2, 61); };
  for (std::int64_t rows = kRows; rows > 0; rows -= step(rows)) {
    views.operands[0].extents[0] = output.extents[0] = rows;
    linear(views.operands[0], views.operands[1], output, {.bias = views.array("bias"), .settings = views.settings});
  }
  trial.verify();
  expect(kernels() - before <= kHandful, concat(kernels() - before, " kernels were compiled or read"));
}

// The first rows of A hold the same numbers whatever M is.
CONFORMANCE(Running, BatchInvariance, .variants = 5, .emulated = 1) {
  const bool row_fusion = variant >= 3;
  Case test = biased(mnk(0, variant == 4 ? 3000 : 136, row_fusion ? 72 : sized(520, 2056)), reals());
  test.type = std::array{kF16, kBF16, kF32, kF16, kF16}.at(variant);
  test.results = {{.type = kF32}};
  test.batch_invariant = true;
  if (row_fusion) {
    test.epilogue = "layer_norm(acc + bias[n], n)";
    test.expected = [](const Terms& t) { return layer_norm(t.acc + t["bias"], "n"); };
  }
  std::vector<std::int64_t> row_counts{1, 2, 7, 16, 33, 64, 65, 129};
  if (!backend().emulated && variant != 4) row_counts.insert(row_counts.end(), {300, 700});
  check_rows_keep_their_bits(test, row_counts);
}

CONFORMANCE(Running, RefusedCallWritesNothing) {
  Resident square(Array::dense(kF32, {16, 16}), backend().device);
  square.host().randomize(1, 1, 2, false);
  square.upload();
  const std::vector<std::byte> before = square.host().bytes;
  const View whole = square.view();
  const View transposed{whole.data, kF32, whole.device, {16, 16}, {1, 16}};
  Resident other(Array::dense(kF32, {16, 16}), backend().device);
  const std::array<std::function<void()>, 3> overlapping{
      [&] { gemm(whole, other.view(), whole); }, [&] { gemm(other.view(), other.view(), whole, {.c = transposed}); },
      [&] { gemm(other.view(), other.view(), {whole.data, kF32, whole.device, {16, 16}, {8, 1}}); }};
  for (const auto& call : overlapping) {
    try {
      call();
      fail("an overlap was not refused");
    } catch (const ValueError&) {
      expect(square.download().bytes == before, "a refused call wrote its output");
    }
  }
}

}  // namespace
}  // namespace einfuse::conformance
