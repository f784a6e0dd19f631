// Fills the disk cache ahead of time. It needs NVRTC but no GPU.
#pragma once

#include <functional>
#include <set>
#include <string>

#include "cuda/jit/kernel.hpp"
#include "cuda/plan/planner.hpp"

namespace einfuse::cuda {

/// Collects the distinct kernels that programs need on one GPU, then compiles them.
class Precompiler {
 public:
  /// Is told of each finished kernel, by one thread at a time.
  using Progress = std::function<void(int done, int total, const KernelSource& kernel)>;

  explicit Precompiler(Gpu gpu);

  /// Only plans, so it is cheap enough to call for every extent of a range.
  void add(Program program, const Overrides& overrides = {});
  /// Those of all the plans so far.
  [[nodiscard]] const std::set<std::string>& warnings() const { return warnings_; }
  [[nodiscard]] int kernel_count() const { return static_cast<int>(kernels_.size()); }

  /// Compiles, in parallel, what the disk cache lacks, and returns how many kernels that was. Throws DeviceError
  /// unless the disk cache holds them all at the end.
  int compile(const Progress& progress = {}) const;

 private:
  Gpu gpu_;
  std::set<KernelSource> kernels_;
  std::set<std::string> warnings_;
};

}  // namespace einfuse::cuda
