#include "cuda/plan/kernel/shared_layout.hpp"

#include <algorithm>

#include "core/integers.hpp"

namespace einfuse::cuda {
namespace {

constexpr std::size_t kMostDimensions = 5;
constexpr int kLongestBox = 256;
constexpr int kAddressUnit = 16;
constexpr int kSharedAlignment = 128;
constexpr std::int64_t kStrideLimit = std::int64_t{1} << 40;
constexpr std::int64_t kCoordinateLimit = std::int64_t{1} << 31;

/// Cuts the last axis of the box in two, and moves the outer part to the axes that copies step along.
void halve(std::vector<Axis>& box, std::vector<Axis>& steps) {
  Axis& last = box.back();
  last.extent /= 2;
  steps.push_back({.mode = last.mode, .unit = last.extent, .extent = 2, .pitch = last.extent * last.pitch});
}

int count_of(const std::vector<Axis>& axes) {
  int count = 1;
  for (const Axis& axis : axes) count *= axis.extent;
  return count;
}

}  // namespace

SharedLayout lay_out_panels(const Box& along, const Box& across, int element_bytes, int line_bytes, int spare_lines) {
  const int line = line_bytes / element_bytes;
  SharedLayout layout;
  layout.axes.reserve(1 + across.size() + along.size());
  layout.axes.push_back({.mode = along[0].mode, .extent = line, .pitch = element_bytes});
  int pitch = line_bytes;
  const auto add = [&](int mode, int unit, int extent) {
    if (extent > 1) layout.axes.push_back({.mode = mode, .unit = unit, .extent = extent, .pitch = pitch});
    pitch *= extent;
  };
  for (const auto& [mode, size] : across) add(mode, 1, size);
  pitch += spare_lines * line_bytes;
  add(along[0].mode, line, along[0].size / line);
  for (std::size_t i = 1; i < along.size(); ++i) add(along[i].mode, 1, along[i].size);
  if (line_bytes == 32 || line_bytes == 64 || line_bytes == 128) layout.swizzle = line_bytes;
  return layout;
}

bool tma_addresses(const Tensor& tensor, const std::vector<int>& modes, int line_mode, const Problem& problem,
                   const Buffers& buffers) {
  return buffers.alignment_of(tensor) >= kAddressUnit && std::ranges::all_of(modes, [&](int mode) {
           if (problem.extents[mode] == 1) return true;
           if (mode == line_mode) return tensor.strides[mode] == 1;
           const std::int64_t bytes = tensor.strides[mode] * size_of(tensor.type);
           return bytes > 0 && bytes < kStrideLimit && bytes % kAddressUnit == 0;
         });
}

std::optional<TmaPlan> plan_tma(const Tensor& tensor, const SharedLayout& layout, const Problem& problem, int parts) {
  // One copy takes the leading axes, as far as they are dense and no mode returns.
  std::vector<Axis> box;
  std::vector<Axis> steps;
  box.reserve(layout.axes.size());
  for (const Axis& axis : layout.axes) {
    const bool continues = box.empty() || (steps.empty() && axis.pitch == box.back().extent * box.back().pitch &&
                                           std::ranges::count(box, axis.mode, &Axis::mode) == 0);
    (continues ? box : steps).push_back(axis);
    while (box.back().extent > kLongestBox) halve(box, steps);
  }
  const auto box_bytes = [&] { return box.back().extent * box.back().pitch; };
  while (count_of(steps) % parts != 0 && box.size() > 1 && box.back().extent % 2 == 0 &&
         box_bytes() % (16 * layout.swizzle) == 0) {
    halve(box, steps);
  }
  if (!steps.empty() && box_bytes() % kSharedAlignment != 0) return std::nullopt;

  std::vector<int> modes;
  modes.reserve(problem.rank());
  for (const Axis& axis : layout.axes) {
    if (std::ranges::count(modes, axis.mode) == 0) modes.push_back(axis.mode);
  }
  std::vector<int> unboxed;
  for (int mode = 0; mode < problem.rank(); ++mode) {
    if (tensor.strides[mode] != 0 && std::ranges::count(modes, mode) == 0) unboxed.push_back(mode);
  }

  const int element_bytes = size_of(tensor.type);
  TmaPlan plan{.map = {.address = {tensor.buffer, tensor.offset * element_bytes}, .element_bytes = element_bytes}};
  plan.map.swizzle_bytes = layout.swizzle > 16 ? layout.swizzle : 0;
  plan.folded = modes.size() + unboxed.size() > kMostDimensions;
  if (!plan.folded) modes.insert(modes.end(), unboxed.begin(), unboxed.end());
  plan.map.box.reserve(kMostDimensions);
  plan.map.extents.reserve(kMostDimensions);
  plan.map.byte_strides.reserve(kMostDimensions);
  plan.dimensions.reserve(kMostDimensions);
  for (const int mode : modes) {
    const auto boxed = std::ranges::find(box, mode, &Axis::mode);
    plan.map.box.push_back(boxed == box.end() ? 1 : boxed->extent);
    plan.map.extents.push_back(problem.extents[mode]);
    if (mode != modes[0]) {
      plan.map.byte_strides.push_back(problem.extents[mode] == 1 ? kAddressUnit : tensor.strides[mode] * element_bytes);
    }
    plan.dimensions.emplace_back(problem.rank())[mode] = 1;
  }
  if (plan.folded) {
    Strides& units = plan.dimensions.emplace_back(problem.rank());
    std::int64_t extent = 1;
    for (const int mode : unboxed) {
      units[mode] = tensor.strides[mode] * element_bytes / kAddressUnit;
      extent += units[mode] * (problem.extents[mode] - 1);
    }
    if (plan.dimensions.size() > kMostDimensions || extent >= kCoordinateLimit) return std::nullopt;
    plan.map.box.push_back(1);
    plan.map.extents.push_back(extent);
    plan.map.byte_strides.push_back(kAddressUnit);
  }

  for (int copy = 0; copy < count_of(steps); ++copy) {
    TmaCopy& added = plan.copies.emplace_back(TmaCopy{.shifts = std::vector<int>(plan.dimensions.size())});
    int rest = copy;
    for (const Axis& axis : steps) {
      added.offset += rest % axis.extent * axis.pitch;
      added.shifts[std::ranges::find(modes, axis.mode) - modes.begin()] += rest % axis.extent * axis.unit;
      rest /= axis.extent;
    }
  }
  return plan;
}

TmaPlan from_any_start(TmaPlan plan, int mode, int rows) {
  TmaPlan doubled = tail_of(plan, mode, rows).plan;
  // There the further dimension has taken over the mode's coordinate.
  for (std::size_t i = 0; i < plan.dimensions.size(); ++i) (doubled.dimensions[i] = plan.dimensions[i]).push_back(0);
  doubled.dimensions.back().assign(doubled.dimensions.front().size(), 0);
  doubled.dimensions.back().back() = 1;
  return doubled;
}

TmaTail tail_of(const TmaPlan& plan, int mode, int extent) {
  const auto dimension = std::ranges::find_if(plan.dimensions, [&](const Strides& steps) { return steps[mode] != 0; }) -
                         plan.dimensions.begin();
  TmaTail tail{.plan = plan, .unit = dimension == 0 ? kAddressUnit / plan.map.element_bytes : 1};
  // One more dimension takes over the mode's coordinate, and runs through the same addresses.
  TensorMapSpec& map = tail.plan.map;
  tail.plan.dimensions.push_back(plan.dimensions[dimension]);
  tail.plan.dimensions[dimension][mode] = 0;
  map.extents.push_back(ceil_div(plan.map.extents[dimension], tail.unit));
  map.extents[dimension] = extent;
  map.byte_strides.push_back(dimension == 0 ? kAddressUnit : plan.map.byte_strides[dimension - 1]);
  map.box.push_back(1);
  for (TmaCopy& copy : tail.plan.copies) copy.shifts.push_back(0);
  return tail;
}

}  // namespace einfuse::cuda
