// <einfuse/cache.hpp>. It needs NVRTC, but no GPU.
#include <einfuse/cache.hpp>

#include "support.hpp"

namespace ef = einfuse;

int main() {
  const Scratch scratch;
  const ef::CacheCounters given{.memory_hits = 1, .disk_hits = 2, .compilations = 3, .compile_seconds = 0.5};
  CHECK(given.memory_hits == 1 && given.disk_hits == 2 && given.compilations == 3 && given.compile_seconds == 0.5);
  const ef::CacheCounters at_start = ef::cache_counters();
  CHECK(at_start.memory_hits == 0 && at_start.disk_hits == 0);
  CHECK(at_start.compilations == 0 && at_start.compile_seconds == 0);

  const ef::ConstView x{.type = ef::DType::kF32, .extents = {1000}};
  const ef::Call call = ef::Call::einsum("m->m", {x}, {.epilogue = "relu(acc)"});
  ef::Precompiler precompiler("a100");
  precompiler.add(call);
  precompiler.add(call, {ef::View{.type = ef::DType::kF32, .extents = {1000}}});

  ef::allow_compiling(false);
  CHECK(throws<std::exception>([&] { precompiler.compile(); }));
  setenv("EINFUSE_COMPILE", "never", 1);
  ef::allow_compiling(std::nullopt);
  CHECK(throws<std::exception>([&] { precompiler.compile(); }));
  CHECK(ef::cache_counters().compilations == 0);

  ef::allow_compiling(true);
  int last_done = 0, last_total = -1;
  const ef::Precompiler::Progress progress = [&](int done, int total) {
    last_done = done;
    last_total = total;
  };
  const int compiled = precompiler.compile(progress);
  CHECK(compiled > 0 && last_done == last_total && last_total >= compiled);
  CHECK(ef::cache_counters().compilations > 0 && ef::cache_counters().compile_seconds > 0);
  CHECK(!std::filesystem::is_empty(scratch.directory()));
  CHECK(std::as_const(precompiler).compile() == 0);

  CHECK(throws<std::exception>([] { const ef::Precompiler unknown("no-such-model"); }));
  return exit_status();
}
