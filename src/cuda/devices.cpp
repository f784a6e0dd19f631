#include "cuda/devices.hpp"

#include <array>

#include "core/text.hpp"
#include "cuda/driver/context.hpp"
#include "cuda/driver/once_map.hpp"
#include "cuda/jit/jit.hpp"
#include "cuda/kernels.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cuda {
namespace {

constexpr int kOldestCapability = 80;

int attribute(int device, abi::DeviceAttribute which) {
  int value = 0;
  check(driver().device_get_attribute(&value, which, device), "reading the GPU's properties");
  return value;
}

/// Null where the probe can neither be found in a cache nor compiled.
abi::Function load_probe(const PrimaryContext& context, const Gpu& gpu) {
  const KernelSource source = occupancy_probe(gpu);
  try {
    if (context.calls().compile == nullptr) cubin_for(source);
  } catch (const DeviceError&) {
    return nullptr;
  }
  const Step step{.name = source.name,
                  .source = source.text,
                  .architecture = source.architecture,
                  .shared_bytes = gpu.shared_bytes_per_block};
  return load_kernels(context, {&step, 1}).front();
}

/// 0 if the driver refuses clusters of this size.
int ask_resident_clusters(const PrimaryContext& context, abi::Function probe, const Gpu& gpu, unsigned blocks) {
  const abi::LaunchAttribute cluster{abi::LaunchAttribute::Id::kClusterDimension, {blocks, 1, 1}};
  const abi::LaunchConfig config{.grid = {blocks * gpu.multiprocessors, 1, 1},
                                 .block = {128, 1, 1},
                                 .shared_bytes = static_cast<unsigned>(gpu.shared_bytes_per_block),
                                 .attributes = &cluster,
                                 .attribute_count = 1};
  const ContextScope scope(context);
  const RelaxedCapture relaxed(context.calls());
  int count = 0;
  return scope->max_active_clusters(&count, probe, &config) == abi::kSuccess ? count : 0;
}

/// As if the multiprocessors came in groups of 16.
int estimate_resident_clusters(const Gpu& gpu, int blocks) {
  constexpr int kGroup = 16;
  std::vector<int> groups(gpu.multiprocessors / kGroup, kGroup);
  groups.push_back(gpu.multiprocessors % kGroup);
  return clusters_in(groups, blocks);
}

void count_resident_clusters(int device, Gpu& gpu) {
  const PrimaryContext& context = primary_context(device);
  abi::Function probe = load_probe(context, gpu);
  gpu.resident_clusters[1] = gpu.multiprocessors;
  for (int blocks = 2; blocks < gpu.resident_clusters.size(); ++blocks) {
    gpu.resident_clusters[blocks] =
        probe != nullptr ? ask_resident_clusters(context, probe, gpu, blocks) : estimate_resident_clusters(gpu, blocks);
  }
}

Gpu query(int device) {
  using enum abi::DeviceAttribute;
  std::array<char, 256> name{};
  check(driver().device_get_name(name.data(), name.size() - 1, device), "reading the GPU's name");
  // Memory moves data on both edges of its clock.
  const double transfers_per_second = 2e3 * attribute(device, kMemoryClockKilohertz);
  Gpu gpu{.name = name.data(),
          .capability = 10 * attribute(device, kCapabilityMajor) + attribute(device, kCapabilityMinor),
          .multiprocessors = attribute(device, kMultiprocessors),
          .shared_bytes_per_block = attribute(device, kSharedBytesPerBlockOptIn),
          .l2_bytes = attribute(device, kL2Bytes),
          .memory_bytes_per_second = transfers_per_second * attribute(device, kMemoryBusBits) / 8,
          .clock_hertz = 1e3 * attribute(device, kClockKilohertz)};
  // Drivers of integrated GPUs report 0 for these. The defaults are typical of such chips.
  constexpr double kDefaultHertz = 1.3e9;
  constexpr double kDefaultBytesPerClock = 10;  // For each multiprocessor.
  if (gpu.clock_hertz <= 0) gpu.clock_hertz = kDefaultHertz;
  if (gpu.memory_bytes_per_second <= 0) {
    gpu.memory_bytes_per_second = kDefaultBytesPerClock * gpu.multiprocessors * gpu.clock_hertz;
  }
  if (attribute(device, kClusterLaunch) != 0) count_resident_clusters(device, gpu);
  return gpu;
}

}  // namespace

int device_count() {
  try {
    int count = 0;
    return driver().device_get_count(&count) == abi::kSuccess ? count : 0;
  } catch (const DeviceError&) {
    return 0;
  }
}

std::string why_no_device() {
  try {
    require_device(0);
    return {};
  } catch (const DeviceError& error) {
    return error.what();
  }
}

std::string driver_version() {
  int version = 0;
  check(driver().get_version(&version), "reading the driver's version");
  return version_text(version);
}

Gpu describe_device(int device) {
  static auto& gpus = *new OnceMap<DeviceKey, Gpu>;
  require_device(device);
  const Driver& calls = driver();
  if (calls.describe != nullptr) return calls.describe(device);
  return gpus.get({&calls, device}, [&] { return query(device); });
}

void require_supported(const Gpu& gpu) {
  if (gpu.capability >= kOldestCapability) return;
  throw DeviceError(concat(gpu.name, " is an sm_", gpu.capability, " GPU, but einfuse needs sm_", kOldestCapability,
                           " (Ampere) or later. Use a newer GPU, or arrays on the CPU."));
}

KernelSource occupancy_probe(const Gpu& gpu) {
  return {"occupancy_probe", "extern \"C\" __global__ void occupancy_probe() {}\n", concat("sm_", gpu.capability)};
}

}  // namespace einfuse::cuda
