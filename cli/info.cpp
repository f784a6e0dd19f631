// `einfuse info` and `einfuse cache`.
#include <filesystem>

#include "cli/commands.hpp"
#include "core/text.hpp"
#include "cuda/devices.hpp"
#include "cuda/jit/disk_cache.hpp"
#include "cuda/jit/jit.hpp"
#include "cuda/jit/nvrtc.hpp"
#include "cuda/tuning/file.hpp"
#include "einfuse/version.hpp"

namespace einfuse::cli {
namespace {

Report describe_gpu(int index) {
  Report report;
  report.add("device", concat("cuda:", index));
  try {
    const cuda::Gpu gpu = cuda::describe_device(index);
    return report.add("name", gpu.name)
        .add("capability", concat(gpu.capability / 10, ".", gpu.capability % 10))
        .add("multiprocessors", gpu.multiprocessors);
  } catch (const DeviceError& error) {
    return report.add("error", error.what());
  }
}

}  // namespace

Report info_command() {
  std::vector<Report> gpus;
  gpus.reserve(cuda::device_count());
  for (int index = 0; index < cuda::device_count(); ++index) gpus.push_back(describe_gpu(index));
  Report report;
  report.add("version", std::string(kVersion)).add("default_device", gpus.empty() ? "cpu" : "cuda:0").add("gpus", gpus);
  report.add("driver", gpus.empty() ? cuda::why_no_device() : "CUDA " + cuda::driver_version());
  try {
    report.add("compiler", concat("NVRTC ", cuda::nvrtc().version, " (", cuda::nvrtc().path, ")"));
  } catch (const DeviceError& error) {
    report.add("compiler", error.what());
  }
  const cuda::TuningFile file = cuda::TuningFile::from_environment();
  const cuda::TuningFile::Contents tuning = file.read();
  report.add("compiling_allowed", cuda::compiling_allowed())
      .add("cache_directory", cuda::DiskCache::from_environment().directory())
      .add("tuning_file", file.path())
      .add("tuning_entries", std::ssize(tuning.entries));
  return tuning.faults.empty() ? report : report.add("tuning_faults", tuning.faults);
}

Report cache_command(const std::string& action) {
  const cuda::DiskCache cache = cuda::DiskCache::from_environment();
  Report report;
  report.add("directory", cache.directory());
  if (action == "clear") return report.add("removed", cache.clear());
  std::vector<Report> kernels;
  for (const cuda::DiskCache::Entry& entry : cache.list()) {
    kernels.push_back(Report()
                          .add("file", std::filesystem::path(entry.path).filename().string())
                          .add("bytes", entry.bytes)
                          .add("compiler", entry.compiler)
                          .add("usable", entry.usable));
  }
  report.add("entries", std::ssize(kernels)).add("bytes", cache.size_bytes()).add("limit_bytes", cache.limit_bytes());
  return action == "list" ? report.add("kernels", kernels) : report;
}

}  // namespace einfuse::cli
