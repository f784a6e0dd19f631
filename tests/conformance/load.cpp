// The life of a server. A program of its own, since it measures the memory of a device that nothing else may use.
#include <malloc.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <fstream>

#include "conformance/harness/threads.hpp"
#include "conformance/harness/trial.hpp"
#include "cuda/driver/stream.hpp"
#include "cuda/jit/system.hpp"

namespace einfuse::conformance {
namespace {

constexpr std::int64_t kMebibyte = 1 << 20;

void report(const std::string& line) { std::puts(concat("             ", line).c_str()); }

/// Real numbers, so that another order of summation gives other bits.
Case biased(const Extents& extents, DType type, std::string options = "") {
  return {.extents = extents,
          .type = type,
          .values = reals(),
          .epilogue = "acc + bias[n]",
          .inputs = {{"bias", "n"}},
          .expected = [](const Terms& t) { return t.acc + t["bias"]; },
          .options = std::move(options)};
}

std::deque<Trial> mixed_trials() {
  const std::int64_t rows = on_gpu() ? 1000 : 40;
  Case softmax_rows = biased(mnk(rows, 520, 72), kF16);
  softmax_rows.epilogue = "softmax(acc + bias[n], n)";
  softmax_rows.expected = [](const Terms& t) { return stored_softmax(kF16, t.acc + t["bias"], "n"); };
  Case normalized_rows = biased(mnk(rows, 768, 64), kBF16);
  normalized_rows.epilogue = "layer_norm(acc + bias[n], n)";
  normalized_rows.expected = [](const Terms& t) { return layer_norm(t.acc + t["bias"], "n"); };
  std::deque<Trial> trials;
  // On an H100, the first product's clusters share operands, and the second's share K.
  for (const Case& test : {biased(mnk(rows, 520, 136), kF16), biased(mnk(40, 520, 2048), kBF16),
                           biased(mnk(rows + 1, 77, 45), kF16, "pack=ab"), biased(mnk(40, 72, 4096), kBF16, "split=4"),
                           softmax_rows, normalized_rows, biased(mnk(rows, 72, 40), kF64)}) {
    trials.emplace_back(test);
  }
  return trials;
}

/// Calls every trial with outputs of its own until the time is up, and returns how many calls that was.
std::int64_t serve(std::deque<Trial>& trials, int thread, std::chrono::steady_clock::time_point end) {
  constexpr int kQueuedRounds = 8;
  std::optional<cuda::Stream> stream;
  if (on_gpu()) stream.emplace(backend().device.index);
  std::deque<Resident> outputs;
  for (Trial& trial : trials) outputs.emplace_back(trial.result(), backend().device);
  std::int64_t calls = 0;
  do {
    for (Resident& output : outputs) {
      output.host().fill(-127);  // As a trial leaves the margins of its result.
      output.upload();
    }
    for (std::size_t i = 0; i < trials.size() * (on_gpu() ? kQueuedRounds : 1); ++i, ++calls) {
      const std::size_t number = (i + thread) % trials.size();
      trials[number].call(stream ? stream->handle() : nullptr).run({outputs[number].view()});
    }
    if (stream) stream->synchronize();
    for (std::size_t i = 0; i < trials.size(); ++i) {
      if (outputs[i].download().bytes == trials[i].result().bytes) continue;
      fail(concat("thread ", thread, " got other bits after ", calls, " calls\n", trials[i].describe()));
      return calls;
    }
  } while (std::chrono::steady_clock::now() < end);
  return calls;
}

CONFORMANCE(Load, EightThreadsRepeatTheirBits) {
  const std::string setting = cuda::environment("EINFUSE_LOAD_SECONDS");
  const std::chrono::seconds duration(setting.empty() ? 3 : std::stoi(setting));
  std::deque<Trial> trials = mixed_trials();
  for (Trial& trial : trials) {
    trial.run();
    trial.verify();
  }
  std::atomic<std::int64_t> calls = 0;
  const auto end = std::chrono::steady_clock::now() + duration;
  on_threads(8, [&](int thread) { calls += serve(trials, thread, end); });
  report(concat(calls.load(), " calls in ", duration.count(), " s"));
}

struct Usage {
  std::int64_t heap_bytes = 0;
  std::int64_t resident_bytes = 0;
  std::int64_t device_bytes = 0;
};

Usage usage() {
  Usage now;
  if (on_gpu()) {
    cuda::synchronize(backend().device.index);
    const cuda::MemoryInfo memory = cuda::memory_info(backend().device.index);
    now.device_bytes = memory.total_bytes - memory.free_bytes;
  }
  const struct mallinfo2 heap = mallinfo2();
  now.heap_bytes = static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
  std::int64_t mapped_pages = 0;
  std::int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  now.resident_bytes = resident_pages * sysconf(_SC_PAGESIZE);
  return now;
}

// A pass has twice as many shapes as the cache has plans, so each pass plans them all again.
CONFORMANCE(Load, ChangingShapesKeepMemoryFlat) {
  constexpr std::int64_t kRowCounts = 1000;
  const int passes = on_gpu() ? 5 : 2;
  const int repeats = on_gpu() ? 10 : 1;
  const std::int64_t most_rows = on_gpu() ? 2 * kRowCounts : kRowCounts;
  const std::int64_t columns = on_gpu() ? 256 : 2;
  std::deque<Trial> trials;
  trials.emplace_back(biased(mnk(most_rows, columns, on_gpu() ? 64 : 2), kF16));
  trials.emplace_back(biased(mnk(most_rows, columns, on_gpu() ? 512 : 3), kF16, "split=2"));
  std::int64_t calls = 0;
  Usage warm;
  for (int pass = 0; pass < passes; ++pass) {
    for (std::int64_t rows = most_rows - kRowCounts + 1; rows <= most_rows; ++rows) {
      for (Trial& trial : trials) {
        Views views = trial.views();
        View output = trial.outputs()[0];
        views.operands[0].extents[0] = output.extents[0] = rows;
        for (int repeat = 0; repeat < repeats; ++repeat, ++calls) {
          linear(views.operands[0], views.operands[1], output,
                 {.bias = views.array("bias"), .settings = views.settings});
        }
      }
    }
    if (pass == 0) warm = usage();
  }
  const Usage last = usage();
  report(concat(calls, " calls, ", cache_counters().compilations, " compilations so far"));
  const auto expect_flat = [&](const char* what, std::int64_t Usage::* bytes, std::int64_t allowed_bytes) {
    const std::string growth = concat(what, " grew by ", last.*bytes - warm.*bytes, " bytes after the first pass");
    report(growth);
    expect(last.*bytes - warm.*bytes <= allowed_bytes, growth);
  };
  expect_flat("the heap", &Usage::heap_bytes, 2 * kMebibyte);
  expect_flat("resident memory", &Usage::resident_bytes, 32 * kMebibyte);
  expect_flat("device memory", &Usage::device_bytes, 32 * kMebibyte);
  for (Trial& trial : trials) trial.verify();
}

// What passes between the two products takes 512 GiB on a GPU, and more than the address space on the CPU.
CONFORMANCE(Load, OutOfMemoryIsAnErrorAndWorkGoesOn) {
  const std::int64_t rows = on_gpu() ? 1 << 20 : 1 << 24;
  const std::int64_t hidden = on_gpu() ? 1 << 18 : 1 << 24;
  const std::int64_t width = on_gpu() ? 8 : 1;
  const auto zeros = [](const Shape& extents) { return Resident(Array::dense(kF16, extents), backend().device); };
  Resident x = zeros({rows, width});
  Resident first = zeros({hidden, width});
  Resident gamma = zeros({hidden});
  Resident second = zeros({width, hidden});
  Resident output = zeros({rows, width});
  output.host().dirty();
  output.upload();
  const std::vector<std::byte> untouched = output.host().bytes;
  const Call call = Call::linear_layernorm_linear(x.view(), first.view(), gamma.view(), second.view());
  const Plan loads_the_kernels(call, {output.view()});
  const Usage before = usage();
  try {
    call.run({output.view()});
    fail("the call found the memory");
  } catch (const DeviceError& error) {
    report(error.what());
    expect(std::string_view(error.what()).find("memory") != std::string_view::npos, error.what());
  }
  const std::int64_t kept_bytes = usage().device_bytes - before.device_bytes;
  expect(kept_bytes <= 64 * kMebibyte, concat("the failed call kept ", kept_bytes, " bytes of device memory"));
  expect(output.download().bytes == untouched, "the failed call wrote its output");

  Trial next(biased(mnk(40, 72, 4096), kBF16, "split=4"));
  next.call().run(next.outputs());
  next.verify();
}

}  // namespace
}  // namespace einfuse::conformance
