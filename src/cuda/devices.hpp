// The GPUs of this machine, and models that can be named without one.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <span>
#include "cuda/jit/kernel.hpp"
#include "cuda/types/gpu.hpp"

namespace einfuse::cuda {

/// 0 if there is no GPU or no usable driver.
int device_count();
/// Why device_count() is 0 and what to install; empty if it is not.
std::string why_no_device();
/// The CUDA version that the driver supports, such as "13.0".
std::string driver_version();

/// Throws DeviceError if there is no such GPU.
Gpu describe_device(int device);

/// Throws a DeviceError that says which GPUs work, if this one is too old.
void require_supported(const Gpu& gpu);

/// An empty kernel: `describe_device` asks the driver how many clusters of it fit. Only for GPUs that have clusters.
KernelSource occupancy_probe(const Gpu& gpu);

/// How many clusters of so many blocks fit into groups of multiprocessors, none of which a cluster spans.
int clusters_in(std::span<const int> groups, int blocks);

/// A model by its short name, such as "h100". Throws ValueError, listing the names, for another name.
Gpu named_gpu(std::string_view model);
std::vector<std::string> gpu_models();

}  // namespace einfuse::cuda
