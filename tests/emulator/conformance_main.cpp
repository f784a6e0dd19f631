// Runs the conformance suite on the emulator.
#include <gtest/gtest.h>

#include <cstdio>

#include "conformance/harness/registry.hpp"
#include "emulator.hpp"

namespace {

/// A test draws the same schedules alone as it does in any shard.
class Reseed : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& test) override {
    einfuse::emulator::Settings settings = einfuse::emulator::Settings::from_environment();
    for (const char letter : std::string_view(test.name())) settings.seed = settings.seed * 31 + letter;
    einfuse::emulator::install(settings);
  }
};

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  try {
    einfuse::emulator::install();
  } catch (const einfuse::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
  testing::UnitTest::GetInstance()->listeners().Append(new Reseed);
  einfuse::conformance::register_tests({.name = "emulator", .device = einfuse::Device::cuda(), .emulated = true});
  return RUN_ALL_TESTS();
}
