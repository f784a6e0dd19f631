// Runs the conformance suite on the CPU and on the first GPU.
#include <gtest/gtest.h>

#include "conformance/harness/registry.hpp"

int main(int argc, char** argv) {
  using einfuse::Device;
  testing::InitGoogleTest(&argc, argv);
  einfuse::conformance::register_tests({.name = "cpu", .device = Device::cpu()});
  einfuse::conformance::register_tests({.name = "cuda", .device = Device::cuda()});
  return RUN_ALL_TESTS();
}
