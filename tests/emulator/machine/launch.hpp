// Runs one kernel to its end.
#pragma once

#include <string>

#include "emulator.hpp"
#include "machine/global_memory.hpp"

namespace einfuse::emulator {

struct Launch {
  std::string name = "kernel";
  Kernel kernel{};
  const void* parameter = nullptr;
  const GlobalMemory* memory = nullptr;
  u32 blocks = 1;
  int threads = 32;
  int cluster = 1;
  int shared_bytes = 0;
  bool dependent = false;

  int capability = 90;
  Completion completion = Completion::kMixed;
  u64 seed = 1;
};

/// Clusters run one after another, in an order that the seed decides; launches from several host threads take turns.
/// Throws Fault.
void run(const Launch& launch);

}  // namespace einfuse::emulator
