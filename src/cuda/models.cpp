#include <algorithm>
#include <array>
#include <cctype>

#include "core/text.hpp"
#include "cuda/devices.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cuda {
namespace {

struct Model {
  std::string_view short_name;
  std::string_view name;
  int capability;
  int multiprocessors;
  int shared_kibibytes;
  int l2_mebibytes;
  double gigabytes_per_second;
  double megahertz;
  /// Resident clusters of 1 to 8 blocks. They are typical: chips of one model have different units disabled.
  std::array<int, 8> clusters;
};

constexpr auto kModels = std::to_array<Model>({
    {"a100", "NVIDIA A100-SXM4-80GB", 80, 108, 163, 40, 2039, 1410, {}},
    {"a10", "NVIDIA A10", 86, 72, 99, 6, 600, 1695, {}},
    {"rtx3090", "NVIDIA GeForce RTX 3090", 86, 82, 99, 6, 936, 1695, {}},
    {"l4", "NVIDIA L4", 89, 58, 99, 48, 300, 2040, {}},
    {"l40s", "NVIDIA L40S", 89, 142, 99, 96, 864, 2520, {}},
    {"rtx4090", "NVIDIA GeForce RTX 4090", 89, 128, 99, 72, 1008, 2520, {}},
    {"h100", "NVIDIA H100 80GB HBM3", 90, 132, 227, 50, 3352, 1980, {132, 66, 39, 30, 22, 17, 15, 15}},
    {"h100-pcie", "NVIDIA H100 PCIe", 90, 114, 227, 50, 2039, 1755, {114, 57, 27, 27, 13, 13, 13, 13}},
    {"h200", "NVIDIA H200", 90, 132, 227, 60, 4814, 1980, {132, 66, 39, 30, 22, 17, 15, 15}},
    {"b200", "NVIDIA B200", 100, 148, 227, 126, 7672, 1965, {148, 74, 33, 33, 15, 15, 15, 15}},
    {"rtx5090", "NVIDIA GeForce RTX 5090", 120, 170, 99, 96, 1792, 2407, {170, 85, 41, 41, 19, 19, 19, 19}},
});

Gpu described(const Model& model) {
  Gpu gpu{.name = std::string(model.name),
          .capability = model.capability,
          .multiprocessors = model.multiprocessors,
          .shared_bytes_per_block = model.shared_kibibytes << 10,
          .l2_bytes = std::int64_t{model.l2_mebibytes} << 20,
          .memory_bytes_per_second = model.gigabytes_per_second * 1e9,
          .clock_hertz = model.megahertz * 1e6};
  std::ranges::copy(model.clusters, gpu.resident_clusters.begin() + 1);
  return gpu;
}

}  // namespace

Gpu named_gpu(std::string_view model) {
  const auto same_letter = [](unsigned char given, char known) { return std::tolower(given) == known; };
  for (const Model& known : kModels) {
    if (std::ranges::equal(model, known.short_name, same_letter)) return described(known);
  }
  throw ValueError(concat("unknown GPU model \"", model, "\". The models are ", join(gpu_models(), ", "), "."));
}

std::vector<std::string> gpu_models() {
  std::vector<std::string> names;
  names.reserve(kModels.size());
  for (const Model& model : kModels) names.emplace_back(model.short_name);
  return names;
}

}  // namespace einfuse::cuda
