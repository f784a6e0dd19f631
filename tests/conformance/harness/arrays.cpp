#include "conformance/harness/arrays.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "reference/compare.hpp"

namespace einfuse::conformance {
namespace {

constexpr std::int64_t kMarginBytes = 512;

bool has(std::string_view modes, char mode) { return modes.find(mode) != std::string_view::npos; }

Shape strides_of(const Layout& layout, std::string_view modes, const Shape& extents, int element_bytes) {
  if (!layout.strides.empty()) return layout.strides;
  std::vector<std::size_t> fastest_first(modes.size());
  std::iota(fastest_first.rbegin(), fastest_first.rend(), 0);
  // npos + 1 is 0, which puts the modes that `order` leaves out last.
  std::ranges::stable_sort(fastest_first, std::greater{},
                           [&](std::size_t i) { return layout.order.find(modes[i]) + 1; });
  Shape strides(modes.size());
  std::int64_t stride = layout.step;
  bool first = true;
  for (const std::size_t i : fastest_first) {
    if (has(layout.repeated, modes[i])) continue;
    strides[i] = has(layout.reversed, modes[i]) ? -stride : stride;
    stride *= std::max<std::int64_t>(extents[i], 1);
    if (!std::exchange(first, false)) continue;
    stride += layout.padding;
    while (stride * element_bytes % layout.pitch_bytes != 0) ++stride;
  }
  return strides;
}

Array allocate(const Case& test, const ArraySpec& spec) {
  const Layout layout = spec.layout.value_or(test.layout);
  Array array{.type = spec.type.value_or(test.type)};
  const int element_bytes = bytes_of(array.type);
  for (const char mode : spec.stored_modes()) {
    // On a diagonal, only the last dimension is packed.
    const bool is_shared = spec.shares.contains(mode) && (!spec.coded || array.extents.size() + 1 == spec.modes.size());
    const std::int64_t share = is_shared ? spec.shares.at(mode) : 1;
    array.extents.push_back(has(spec.ones, mode) ? 1 : (test.extents.at(mode) + share - 1) / share);
  }
  array.strides = strides_of(layout, spec.stored_modes(), array.extents, element_bytes);
  array.origin = kMarginBytes / element_bytes + layout.offset;
  std::int64_t above_origin = 0;
  for (std::size_t i = 0; i < array.extents.size(); ++i) {
    const std::int64_t reach = std::max<std::int64_t>(array.extents[i] - 1, 0) * array.strides[i];
    (reach < 0 ? array.origin : above_origin) += std::abs(reach);
  }
  array.bytes.resize((array.origin + above_origin + 1) * element_bytes + kMarginBytes);
  array.dirty();
  return array;
}

}  // namespace

Subscripts subscripts_of(const Case& test) {
  const std::string& spec = test.meaning.empty() ? test.spec : test.meaning;
  const std::size_t arrow = spec.find("->");
  Subscripts subscripts{.operands = {""}, .output = spec.substr(arrow + 2)};
  for (const char letter : spec.substr(0, arrow)) {
    if (letter == ',') {
      subscripts.operands.emplace_back();
    } else {
      subscripts.operands.back() += letter;
    }
  }
  return subscripts;
}

Array make_input(const Case& test, const ArraySpec& spec, std::uint64_t seed) {
  Array array = allocate(test, spec);
  const Values values = spec.values.value_or(array.type == kBool ? integers(0, 1) : test.values);
  if (values.listed.empty() && spec.selects == Selects::kOneHot) {
    array.randomize(seed, -1, static_cast<double>(test.extents.at(spec.modes.back()) - 1), true);
  } else if (values.listed.empty() && spec.selects == Selects::kSegments) {
    Random random(seed);
    std::vector<double> ends(array.extents[0]);
    for (double& end : ends) end = static_cast<double>(random.integer(0, test.extents.at(spec.modes[0])));
    std::ranges::sort(ends);
    array.assign(ends);
  } else if (values.listed.empty()) {
    array.randomize(seed, values.low, values.high, values.whole);
  } else {
    array.assign(values.listed);
  }
  return array;
}

Field selection_of(const Case& test, const ArraySpec& spec, const Array& integers) {
  Field field;
  field.modes = spec.modes;
  field.integer = true;
  for (const char mode : spec.modes) field.extents.push_back(test.extents.at(mode));
  field.real.assign(count_of(field.extents), {});
  const std::int64_t count = field.extents.back();
  std::int64_t place = 0;
  std::int64_t row = 0;
  for (const std::int64_t position : integers.positions()) {
    const auto integer = static_cast<std::int64_t>(integers.get(position));
    if (spec.selects == Selects::kOneHot && integer >= 0 && integer < count)
      field.real[place * count + integer] = {1, 1};
    for (; spec.selects == Selects::kSegments && row < std::min(integer, field.extents[0]); ++row)
      field.real[row * count + place] = {1, 1};
    ++place;
  }
  return field;
}

Array make_output(const Case& test, const ArraySpec& spec, const Field& expected) {
  Case shortened = test;  // A selection leaves a mode fewer positions.
  for (const char mode : expected.modes) shortened.extents[mode] = expected.extent(mode);
  Array array = allocate(shortened, spec);
  array.fill(array.type == kU8 ? 129 : -127);
  spoil(array, spec.modes, expected);
  return array;
}

}  // namespace einfuse::conformance
