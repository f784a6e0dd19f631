#include "reference/field.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "reference/elements.hpp"

namespace einfuse::reference {
namespace {

/// The elements at `first` plus the given coordinates; along its other modes `x` stays where `first` puts it.
Field window(const Field& x, std::string_view modes, const Shape& extents, std::int64_t first) {
  const Runs runs(x, modes, extents);
  const auto gather = [&](const std::vector<Interval>& elements) {
    std::vector<Interval> gathered;
    gathered.reserve(count_of(extents));
    for (const std::int64_t start : runs.starts) {
      for (std::int64_t i = 0; i < runs.length; ++i) gathered.push_back(elements.at(first + start + i * runs.stride));
    }
    return gathered;
  };
  Field result = x.with(gather(x.real));
  result.modes = modes;
  result.extents = extents;
  result.integer = x.integer;
  result.complex = x.complex;
  if (x.complex) result.imaginary = gather(x.imaginary);
  return result;
}

}  // namespace

std::int64_t count_of(const Shape& extents) {
  std::int64_t count = 1;
  for (const std::int64_t extent : extents) count *= extent;
  return count;
}

Shape dense_strides(const Shape& extents) {
  Shape strides(extents.size(), 1);
  for (std::size_t i = extents.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * extents[i - 1];
  return strides;
}

std::vector<std::int64_t> offsets_of(const Shape& extents, const Shape& strides) {
  std::vector<std::int64_t> offsets(count_of(extents));
  std::size_t done = 1;
  for (std::size_t i = extents.size(); i-- > 0 && !offsets.empty(); done *= extents[i]) {
    for (std::size_t j = done; j < done * extents[i]; ++j) offsets[j] = offsets[j - done] + strides[i];
  }
  return offsets;
}

Interval Interval::widened(double error) const {
  if (!std::isfinite(error)) return *this;
  return {low - error, high + error};
}

Accuracy accuracy_of(DType operands, DType result) {
  // In f64 the reference rounds as much as the code under test does.
  if (part_of(operands) == DType::kF64) return {.rounding = 0x1p-52, .function = 0x1p-49};
  return {.rounding = 0x1p-24, .function = std::max(0x1p-21, std::min(unit_roundoff(result), 0x1p-8) / 4)};
}

Field Field::with(std::vector<Interval> elements) const {
  Field result;
  result.modes = modes;
  result.extents = extents;
  result.real = std::move(elements);
  result.accuracy = accuracy;
  return result;
}

std::int64_t Field::extent(char mode) const {
  const std::size_t place = modes.find(mode);
  return place == std::string::npos ? 1 : extents[place];
}

Field Field::arranged(std::string_view new_modes, const Shape& new_extents) const {
  if (modes.find_first_not_of(new_modes) != std::string::npos) {
    throw std::logic_error("reference: a field over " + modes + " does not fit the modes " + std::string(new_modes));
  }
  return modes == new_modes && extents == new_extents ? *this : window(*this, new_modes, new_extents, 0);
}

Field Field::arranged(std::string_view new_modes) const {
  Shape new_extents;
  for (const char mode : new_modes) new_extents.push_back(extent(mode));
  return arranged(new_modes, new_extents);
}

Runs::Runs(const Field& field, std::string_view modes, Shape extents) {
  const Shape own = dense_strides(field.extents);
  Shape strides(modes.size());
  for (std::size_t i = 0; i < field.modes.size(); ++i) {
    const std::size_t place = modes.find(field.modes[i]);
    if (place == std::string_view::npos || field.extents[i] == 1) continue;
    if (field.extents[i] != extents[place]) throw std::logic_error("reference: extents differ in " + field.modes);
    strides[place] += own[i];
  }
  if (!extents.empty()) {
    length = std::exchange(extents.back(), 1);
    stride = strides.back();
  }
  starts = offsets_of(extents, strides);
}

Field common_frame(const Field& x, const Field& y) {
  Field frame;
  for (const char mode : x.modes + y.modes) {
    if (frame.modes.find(mode) != std::string::npos) continue;
    frame.modes += mode;
    frame.extents.push_back(x.extent(mode) == 1 ? y.extent(mode) : x.extent(mode));
  }
  frame.accuracy = {.rounding = std::max(x.accuracy.rounding, y.accuracy.rounding),
                    .function = std::max(x.accuracy.function, y.accuracy.function)};
  return frame;
}

Field coordinates(char mode, std::int64_t extent) {
  Field result;
  result.modes = mode;
  result.extents = {extent};
  result.integer = true;
  for (std::int64_t i = 0; i < extent; ++i) result.real.push_back({static_cast<double>(i), static_cast<double>(i)});
  return result;
}

Field slice(const Field& x, char mode, std::int64_t position) {
  const std::size_t place = x.modes.find(mode);
  const std::int64_t stride = dense_strides(x.extents).at(place);
  Shape extents = x.extents;
  extents.erase(extents.begin() + static_cast<std::ptrdiff_t>(place));
  return window(x, std::string(x.modes).erase(place, 1), extents, position * stride);
}

Field real(const Field& x) {
  Field result = x.with(x.real);
  result.integer = x.integer;
  return result;
}

Field imag(const Field& x) { return x.with(x.complex ? x.imaginary : std::vector<Interval>(x.real.size())); }

Field complex_of(Field real_part, const Field& imaginary_part) {
  const Field frame = common_frame(real_part, imaginary_part);
  real_part = real_part.arranged(frame.modes, frame.extents);
  real_part.imaginary = imaginary_part.arranged(frame.modes, frame.extents).real;
  real_part.complex = true;
  real_part.integer = false;
  return real_part;
}

}  // namespace einfuse::reference
