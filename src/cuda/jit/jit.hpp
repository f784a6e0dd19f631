// Turns kernel source into a cubin: from memory, from the disk cache, or with NVRTC. None of it needs a GPU.
#pragma once

#include <cstdint>

#include "cuda/jit/kernel.hpp"

namespace einfuse::cuda {

/// The result lives as long as the process. Threads compile different kernels side by side, and one that asks for a
/// cached kernel never waits for them. Throws DeviceError, with NVRTC's log, if the source does not compile.
const Cubin& cubin_for(const KernelSource& source);

/// How the calls of cubin_for in this process were served.
struct CacheCounters {
  std::int64_t memory_hits = 0;
  std::int64_t disk_hits = 0;
  std::int64_t compilations = 0;
  double compile_seconds = 0;  ///< Summed over threads.
};
CacheCounters cache_counters();

}  // namespace einfuse::cuda
