#include "conformance/harness/codes.hpp"

#include <array>
#include <cmath>

namespace einfuse::conformance {
namespace {

bool is_packed(const Coded& coding) {
  return coding.format.ends_with("u4") || coding.format.ends_with("i4") || coding.format.ends_with("e2m1");
}

double value_of_half(const std::string& format, int code) {
  constexpr std::array kMagnitudes{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
  if (format.ends_with("e2m1")) return code < 8 ? kMagnitudes.at(code) : -kMagnitudes.at(code - 8);
  return format.ends_with("i4") && code >= 8 ? code - 16 : code;
}

/// In each 16 bytes, pair p lies in word p % 4: its first code in the half byte p / 4, and its second four further on.
std::int64_t interleaved(std::int64_t position) {
  const std::int64_t pair = position % 32 / 2;
  return position / 32 * 32 + 8 * (pair % 4) + pair / 4 + 4 * (position % 2);
}

}  // namespace

std::vector<ArraySpec> tables_of(ArraySpec& operand) {
  const Coded& coding = operand.coded.value();
  const std::map<std::string, DType> types{{"i8", kI8}, {"e4m3", kE4M3}, {"e5m2", kE5M2}};
  operand.type = types.contains(coding.format) ? types.at(coding.format) : kU8;
  if (!operand.values)
    operand.values = *operand.type == kU8   ? integers(0, 255)
                     : *operand.type == kI8 ? integers(-128, 127)
                                            : reals(-4, 4);
  if (is_packed(coding)) operand.shares = {{operand.modes.back(), 2}};
  const auto table = [&](const std::string& name, DType type, const Values& values) {
    return ArraySpec{.name = operand.name + name,
                     .modes = operand.modes,
                     .type = type,
                     .layout = coding.layout,
                     .values = values,
                     .shares = coding.block};
  };
  std::vector tables{table(" scales", coding.scales,
                           coding.scale_values.value_or(coding.scales == kU8 ? integers(122, 130) : reals(0.1, 2)))};
  if (coding.zeros) tables.push_back(table(" zeros", *coding.zeros, coding.zero_values));
  return tables;
}

Field decoded(const Case& test, const ArraySpec& operand, const Array& codes, const std::vector<const Array*>& tables) {
  const Coded& coding = operand.coded.value();
  Field field;
  field.modes = operand.modes;
  for (const char mode : operand.modes) field.extents.push_back(test.extents.at(mode));
  Shape at(field.extents.size());
  const auto read = [&](const Array& array, const auto& share_of) {
    std::int64_t position = array.origin;
    for (std::size_t i = 0; i < at.size(); ++i) position += at[i] / share_of(i) * array.strides[i];
    return array.get(position);
  };
  const auto block_along = [&](std::size_t i) {
    return coding.block.contains(operand.modes[i]) ? coding.block.at(operand.modes[i]) : 1;
  };
  const DType type = coding.scales == kF64 ? kF64 : kF32;
  for (std::int64_t left = count_of(field.extents); left > 0; --left) {
    const std::int64_t position = at.back();
    if (coding.format.starts_with("interleaved")) at.back() = interleaved(position);
    double value = read(codes, [&](std::size_t i) { return is_packed(coding) && i + 1 == at.size() ? 2 : 1; });
    if (is_packed(coding)) value = value_of_half(coding.format, static_cast<int>(value) >> (4 * (at.back() % 2)) & 15);
    at.back() = position;
    if (coding.zeros) value = round_to(type, value - round_to(type, read(*tables[1], block_along)));
    double scale = read(*tables[0], block_along);
    if (coding.scales == kU8) scale = scale == 255 ? NAN : std::exp2(scale - 127);
    value = round_to(type, value * scale);
    field.real.push_back({value, value});
    for (std::size_t i = at.size(); i > 0; --i) {
      if (++at[i - 1] < field.extents[i - 1]) break;
      at[i - 1] = 0;
    }
  }
  return field;
}

}  // namespace einfuse::conformance
