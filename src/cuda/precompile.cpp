#include "cuda/precompile.hpp"

#include <mutex>
#include <utility>
#include <vector>

#include "core/text.hpp"
#include "cuda/devices.hpp"
#include "cuda/jit/disk_cache.hpp"
#include "cuda/jit/jit.hpp"
#include "cuda/jit/parallel.hpp"
#include "cuda/kernels.hpp"
#include "cuda/tuning/lookup.hpp"

namespace einfuse::cuda {

Precompiler::Precompiler(Gpu gpu) : gpu_(std::move(gpu)) {
  require_supported(gpu_);
  if (gpu_.resident_clusters[1] > 0) kernels_.insert(occupancy_probe(gpu_));
}

void Precompiler::add(Program program, const Overrides& overrides) {
  const Steps steps = preferred_plan(std::move(program), gpu_, overrides);
  for (const Step& step : steps.steps) kernels_.insert(source_of(step));
  warnings_.insert(steps.warnings.begin(), steps.warnings.end());
}

int Precompiler::compile(const Progress& progress) const {
  const DiskCache disk = DiskCache::from_environment();
  if (disk.directory().empty()) throw DeviceError("there is no home directory for the cache. Set EINFUSE_CACHE_DIR.");

  const std::vector<KernelSource> kernels(kernels_.begin(), kernels_.end());
  std::mutex mutex;
  int done = 0;
  int added = 0;
  for_each_in_parallel(kernels.size(), [&](std::size_t index) {
    const KernelSource& kernel = kernels[index];
    const bool missing = !disk.load(kernel);
    // A kernel that is only in this process's memory is not stored by cubin_for.
    if (missing) disk.store(kernel, cubin_for(kernel));
    const std::scoped_lock lock(mutex);
    added += missing ? 1 : 0;
    if (progress) progress(++done, kernel_count(), kernel);
  });

  for (const KernelSource& kernel : kernels) {
    if (disk.load(kernel)) continue;
    throw DeviceError(concat("the cache in \"", disk.directory(), "\" cannot keep kernel ", kernel.name,
                             ". Check that it is writable, that its disk has room, and that EINFUSE_CACHE_MEGABYTES (",
                             disk.limit_bytes() >> 20, ") is large enough."));
  }
  return added;
}

}  // namespace einfuse::cuda
