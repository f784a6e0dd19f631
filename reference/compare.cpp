#include "reference/compare.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <sstream>
#include <stdexcept>

#include "reference/elements.hpp"

namespace einfuse::reference {
namespace {

constexpr int kExamples = 6;

std::string describe(const Field& field, const Selection& selection, std::int64_t element, int part, double value,
                     Interval allowed) {
  std::ostringstream line;
  line.precision(10);
  line << "  [";
  const Shape strides = dense_strides(field.extents);
  for (std::size_t i = 0; i < strides.size(); ++i) {
    const std::int64_t coordinate = element / strides[i] % field.extents[i];
    const auto kept = selection.find(field.modes[i]);
    line << (i == 0 ? "" : " ") << field.modes[i] << '='
         << (kept == selection.end() ? coordinate : kept->second[coordinate]);
  }
  line << (part == 0 ? "] is " : "].imag is ") << value << ", not " << allowed.middle();
  if (allowed.radius() > 0) line << " +- " << allowed.radius();
  line << '\n';
  return line.str();
}

}  // namespace

Verdict compare(const Array& actual, std::string_view modes, const Field& expected, const Selection& selection) {
  const Field found = actual.field(modes, {}, selection);
  if (expected.modes.find_first_not_of(modes) != std::string::npos) {
    throw std::logic_error("reference: the expected value has modes that the result lacks: " + expected.modes);
  }
  if (found.complex && !expected.complex) return compare(actual, modes, complex_of(expected, 0), selection);
  const Runs runs(expected, found.modes, found.extents);
  const DType type = part_of(actual.type);
  Verdict verdict;
  double squares = 0;
  for (int part = 0; part < (found.complex ? 2 : 1); ++part) {
    const std::vector<Interval>& values = part == 0 ? found.real : found.imaginary;
    const std::vector<Interval>& intervals = part == 0 ? expected.real : expected.imaginary;
    verdict.checked += std::ssize(values);
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      const double value = values[i].low;
      const Interval allowed = intervals[runs.index(i)];
      if (allowed.exact() && value == allowed.low) continue;
      const double low = round_to(type, allowed.low);
      const double high = round_to(type, allowed.high);
      const bool right = std::isnan(low) ? std::isnan(value) : low <= value && value <= high;
      const double error = std::abs(value - allowed.middle());
      if (std::isfinite(error)) {
        verdict.largest_error = std::max(verdict.largest_error, error);
        squares += error * error;
      } else if (!right) {
        verdict.largest_error = std::numeric_limits<double>::infinity();
      }
      if (!right && ++verdict.wrong <= kExamples) {
        verdict.examples += describe(found, selection, i, part, value, allowed);
      }
    }
  }
  if (verdict.checked > 0) verdict.rms_error = std::sqrt(squares / static_cast<double>(verdict.checked));
  return verdict;
}

void spoil(Array& output, std::string_view modes, const Field& expected) {
  const int element_bytes = bytes_of(output.type);
  const Runs runs(expected, modes, output.extents);
  const std::vector<std::int64_t> positions = output.positions();
  for (std::int64_t i = 0; i < std::ssize(positions); ++i) {
    const double right = expected.real[runs.index(i)].low;
    if (is_integer(output.type)) {
      output.set(positions[i], round_to(output.type, right) == 0 ? 1 : 0);
    } else {
      // NaN also shows in the result if a kernel reads the output and multiplies it by zero.
      std::memset(&output.bytes[positions[i] * element_bytes], std::isnan(right) ? 0 : 0xff, element_bytes);
    }
  }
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

}  // namespace einfuse::reference
