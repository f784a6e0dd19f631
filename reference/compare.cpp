#include "reference/compare.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <sstream>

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
  const Field wanted = expected.arranged(found.modes, found.extents);
  const DType type = part_of(actual.type);
  Verdict verdict;
  double squares = 0;
  for (int part = 0; part < (found.complex ? 2 : 1); ++part) {
    const std::vector<Interval> values = (part == 0 ? real(found) : imag(found)).real;
    const std::vector<Interval> intervals = (part == 0 ? real(wanted) : imag(wanted)).real;
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      const double value = values[i].low;
      const double low = round_to(type, intervals[i].low);
      const double high = round_to(type, intervals[i].high);
      const bool right = std::isnan(low) ? std::isnan(value) : low <= value && value <= high;
      const double error = std::abs(value - intervals[i].middle());
      if (std::isfinite(error)) {
        verdict.largest_error = std::max(verdict.largest_error, error);
        squares += error * error;
      } else if (!right) {
        verdict.largest_error = std::numeric_limits<double>::infinity();
      }
      ++verdict.checked;
      if (!right && ++verdict.wrong <= kExamples) {
        verdict.examples += describe(found, selection, i, part, value, intervals[i]);
      }
    }
  }
  if (verdict.checked > 0) verdict.rms_error = std::sqrt(squares / static_cast<double>(verdict.checked));
  return verdict;
}

}  // namespace einfuse::reference
