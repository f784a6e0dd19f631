// Declares tests once and registers them with GoogleTest for each back end, as "backend/Suite.Name/variant".
#pragma once

#include <cstdint>
#include <string>

#include "einfuse/types.hpp"

namespace einfuse::conformance {

struct Backend {
  std::string name;
  Device device;
  bool emulated = false;      ///< Kernels are slow to compile and to run, and there are no real streams.
  bool prints_plans = false;  ///< Every variant's cases are planned for each GPU model, and do not run.
};

/// Called by main, before RUN_ALL_TESTS. A GPU's tests are skipped if the driver finds none when they run.
void register_tests(const Backend& backend);

/// That of the running test.
const Backend& backend();
inline bool on_gpu() { return backend().device.kind == Device::Kind::kCuda; }
inline std::int64_t sized(std::int64_t emulated, std::int64_t native) { return backend().emulated ? emulated : native; }

/// Fails the running test, which goes on.
void fail(const std::string& message);
inline void expect(bool condition, const std::string& message) {
  if (!condition) fail(message);
}
void skip(const std::string& reason);

/// Each variant is a test of its own, so that shards balance; it should compile no more than a few kernels.
struct Reach {
  int variants = 1;
  int emulated = 1;  ///< The emulator runs so many of the first variants.
  bool cpu = true;
};

bool declare_test(const char* suite, const char* name, Reach reach, void (*body)(int variant), const char* file,
                  int line);

}  // namespace einfuse::conformance

/// Starts a test, whose body sees `int variant`. Fields of Reach may follow the name.
#define CONFORMANCE(suite, name, ...)                                                                      \
  void suite##name(int variant);                                                                           \
  const bool k##suite##name =                                                                              \
      ::einfuse::conformance::declare_test(#suite, #name, {__VA_ARGS__}, suite##name, __FILE__, __LINE__); \
  void suite##name([[maybe_unused]] int variant)
