#include "conformance/harness/arrays.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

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
  for (const char mode : spec.modes) array.extents.push_back(has(spec.ones, mode) ? 1 : test.extents.at(mode));
  array.strides = strides_of(layout, spec.modes, array.extents, element_bytes);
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
  if (values.listed.empty()) {
    array.randomize(seed, values.low, values.high, values.whole);
    return array;
  }
  std::size_t next = 0;
  for (const std::int64_t position : array.positions()) {
    for (int part = 0; part < (is_complex(array.type) ? 2 : 1); ++part) {
      array.set(position, values.listed[next++ % values.listed.size()], part);
    }
  }
  return array;
}

Array make_output(const Case& test, const ArraySpec& spec, const Field& expected) {
  Array array = allocate(test, spec);
  const DType part = part_of(array.type);
  const std::size_t part_bytes = bytes_of(part);
  encode(array.type == kU8 || array.type == kBool ? kI8 : part, -127, array.bytes.data());
  for (std::size_t done = part_bytes; done < array.bytes.size(); done *= 2) {
    std::memcpy(&array.bytes[done], array.bytes.data(), std::min(done, array.bytes.size() - done));
  }
  const std::vector<std::int64_t> positions = array.positions();
  const Field right = expected.arranged(spec.modes, array.extents);
  for (std::size_t i = 0; i < positions.size(); ++i) {
    const double value = right.real[i].low;
    if (is_integer(part)) {
      array.set(positions[i], round_to(part, value) == 0 ? 1 : 0);
    } else if (!std::isnan(value)) {
      // NaN also shows in the result if a kernel reads the output and multiplies it by zero.
      std::memset(&array.bytes[positions[i] * bytes_of(array.type)], 0xff, bytes_of(array.type));
    }
  }
  return array;
}

std::optional<std::int64_t> stray_change(const Array& before, const Array& after, bool written) {
  const int element_bytes = bytes_of(before.type);
  std::vector<std::byte> bytes = after.bytes;
  if (written) {
    for (const std::int64_t position : before.positions()) {
      std::memcpy(&bytes[position * element_bytes], &before.bytes[position * element_bytes], element_bytes);
    }
  }
  if (std::memcmp(bytes.data(), before.bytes.data(), bytes.size()) == 0) return std::nullopt;
  return (std::ranges::mismatch(bytes, before.bytes).in1 - bytes.begin()) / element_bytes - before.origin;
}

}  // namespace einfuse::conformance
