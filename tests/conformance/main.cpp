// Runs the conformance suite on the CPU and on the first GPU. EINFUSE_TEST_SIZES=emulated gives the GPU the
// emulator's cases, and EINFUSE_TEST_PRINT=plans prints their plans instead.
#include <gtest/gtest.h>

#include "conformance/harness/registry.hpp"
#include "cuda/jit/system.hpp"

int main(int argc, char** argv) {
  using einfuse::Device;
  testing::InitGoogleTest(&argc, argv);
  if (einfuse::cuda::environment("EINFUSE_TEST_PRINT") == "plans") {
    einfuse::conformance::register_tests(
        {.name = "plans", .device = Device::cpu(), .emulated = true, .prints_plans = true});
    return RUN_ALL_TESTS();
  }
  einfuse::conformance::register_tests({.name = "cpu", .device = Device::cpu()});
  const bool as_emulated = einfuse::cuda::environment("EINFUSE_TEST_SIZES") == "emulated";
  einfuse::conformance::register_tests({.name = "cuda", .device = Device::cuda(), .emulated = as_emulated});
  return RUN_ALL_TESTS();
}
