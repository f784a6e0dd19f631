// Control over the GPU kernels that einfuse compiles at run time. docs/deployment.md describes the cache.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "einfuse/plan.hpp"

namespace einfuse {

/// Fills the disk cache with the kernels that calls need on a GPU. It needs NVRTC, but no GPU and no data.
class Precompiler {
 public:
  /// Is called after each kernel, by one thread at a time.
  using Progress = std::function<void(int done, int total)>;

  /// `gpu` is a model, such as "h100", or a GPU of this machine, such as "cuda:0".
  explicit Precompiler(std::string_view gpu);
  Precompiler(const Precompiler&) = delete;
  Precompiler& operator=(const Precompiler&) = delete;
  ~Precompiler();

  /// Only plans, so it is cheap enough for every extent of a range. The views' device does not matter, and addresses
  /// count only for their alignment. No outputs means dense, aligned ones.
  void add(const Call& call, const std::vector<View>& outputs = {});

  /// Compiles, in parallel, the kernels that the disk cache lacks, and returns how many. Throws DeviceError unless the
  /// cache holds them all at the end.
  int compile(const Progress& progress = {}) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Whether a call may compile a kernel that no cache has. With no value, the default, it may unless EINFUSE_COMPILE
/// is "never".
void allow_compiling(std::optional<bool> allowed);

/// How this process came by its kernels. A kernel that is already loaded on the GPU counts nowhere.
struct CacheCounters {
  std::int64_t memory_hits = 0;
  std::int64_t disk_hits = 0;
  std::int64_t compilations = 0;
  double compile_seconds = 0;  ///< Summed over threads.
};
CacheCounters cache_counters();

}  // namespace einfuse
