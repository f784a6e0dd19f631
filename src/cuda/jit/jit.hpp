// Turns kernel source into a cubin: from memory, from the disk cache, or with NVRTC. None of it needs a GPU.
#pragma once

#include <cstdint>
#include <optional>

#include "cuda/jit/kernel.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cuda {

/// A kernel is in neither cache, and compiling is forbidden.
class KernelNotCached : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

/// The result lives as long as the process. Threads compile different kernels side by side, and one that asks for a
/// cached kernel never waits for them. Throws DeviceError, with NVRTC's log, if the source does not compile.
const Cubin& cubin_for(const KernelSource& source);

/// Whether `cubin_for` would find the kernel in memory or on disk.
bool is_cached(const KernelSource& source);

/// Whether `cubin_for` may compile. With no value, the default, it may unless EINFUSE_COMPILE is "never".
void allow_compiling(std::optional<bool> allowed);
bool compiling_allowed();

/// How the requests for cubins in this process were served.
struct CacheCounters {
  std::int64_t memory_hits = 0;
  std::int64_t disk_hits = 0;
  std::int64_t compilations = 0;
  double compile_seconds = 0;  ///< Summed over threads.
};
CacheCounters cache_counters();

}  // namespace einfuse::cuda
