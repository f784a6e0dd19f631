#include "reference/reductions.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>
#include <utility>

#include "reference/elements.hpp"
#include "reference/functions.hpp"

namespace einfuse::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
using Row = std::span<const Interval>;

std::int64_t length_of(const Field& x, std::string_view modes) {
  std::int64_t length = 1;
  for (const char mode : modes) length *= x.extent(mode);
  return length;
}

Field reduce(const Field& x, std::string_view modes, Interval (*operation)(Row, double rounding)) {
  Field result = x.with({});
  std::erase_if(result.modes, [&](char mode) { return modes.find(mode) != std::string_view::npos; });
  result.extents.clear();
  for (const char mode : result.modes) result.extents.push_back(x.extent(mode));
  result.integer = x.integer;
  const Field rows = x.arranged(result.modes + std::string(modes));
  const std::int64_t length = length_of(x, modes);
  for (std::int64_t row = 0; row < count_of(result.extents); ++row) {
    result.real.push_back(operation(Row(rows.real).subspan(row * length, length), x.integer ? 0 : x.accuracy.rounding));
  }
  return result;
}

Interval sum_of(Row row, double rounding) {
  Interval total;
  double magnitude = 0;
  bool whole = true;
  for (const Interval element : row) {
    total = {total.low + element.low, total.high + element.high};
    magnitude += element.magnitude();
    whole = whole && element.exact() && element.low == std::trunc(element.low);
  }
  if (whole && magnitude * rounding <= 1) return total;
  return total.widened((4 + std::sqrt(row.size())) * rounding * magnitude);
}

Interval max_of(Row row, double /*rounding*/) {
  Interval largest{-kInfinity, -kInfinity};
  for (const Interval element : row) {
    if (std::isnan(element.low)) return element;
    largest = {std::max(largest.low, element.low), std::max(largest.high, element.high)};
  }
  return largest;
}

/// One number near each row's maximum. Whatever is subtracted cancels, so it brings no error of its own.
Field shift_of(const Field& x, std::string_view modes) {
  return reduce(x, modes, [](Row row, double rounding) {
    const double largest = static_cast<float>(max_of(row, rounding).high);
    return std::isinf(largest) ? Interval{} : Interval{largest, largest};
  });
}

/// An exponential may scale x and the shift before it subtracts them.
Field shifted(const Field& x, const Field& shift) { return within(4 * x.accuracy.rounding, 0, x) - shift; }

/// Of each row's first `count` ranks, the values or the positions.
Field ranks_of(const Field& x, char mode, std::int64_t count, bool gives_positions) {
  std::string order = x.modes;
  std::erase(order, mode);
  Field ranks = x.arranged(order + mode);
  const std::vector<Interval> elements = std::exchange(ranks.real, {});
  const std::int64_t length = std::exchange(ranks.extents.back(), count);
  for (auto row = elements.begin(); row != elements.end(); row += length) {
    const auto sorted_by = [&](double Interval::* end) {
      std::vector<std::int64_t> positions(length);
      std::iota(positions.begin(), positions.end(), 0);
      std::ranges::stable_sort(positions, [&](std::int64_t first, std::int64_t second) {
        return !std::isnan(row[second].*end) && !(row[first].*end <= row[second].*end);
      });
      return positions;
    };
    const std::vector<std::int64_t> by_low = sorted_by(&Interval::low);
    const std::vector<std::int64_t> by_high = sorted_by(&Interval::high);
    for (std::int64_t rank = 0; rank < count; ++rank) {
      const Interval value{row[by_low[rank]].low, row[by_high[rank]].high};
      Interval position{static_cast<double>(by_low[rank]), static_cast<double>(by_low[rank])};
      for (std::int64_t other = 0; value.low < value.high && other < length; ++other) {
        if (row[other].high < value.low || row[other].low > value.high) continue;
        position = {std::min<double>(position.low, other), std::max<double>(position.high, other)};
      }
      ranks.real.push_back(gives_positions ? position : value);
    }
  }
  ranks.integer = x.integer || gives_positions;
  return ranks;
}

Field square(const Field& x) { return abs(x) * abs(x); }

}  // namespace

Field sum(const Field& x, std::string_view modes) {
  if (x.complex) return complex_of(sum(real(x), modes), sum(imag(x), modes));
  return reduce(x, modes, sum_of);
}

Field mean(const Field& x, std::string_view modes) {
  // Means of parts may be merged, which rounds even where the sum would not.
  return sum(within(x.accuracy.rounding, 0, x), modes) / static_cast<double>(length_of(x, modes));
}

Field max(const Field& x, std::string_view modes) { return reduce(x, modes, max_of); }
Field min(const Field& x, std::string_view modes) { return -max(-x, modes); }

Field topk(const Field& x, char mode, std::int64_t count) { return ranks_of(x, mode, count, false); }
Field argtopk(const Field& x, char mode, std::int64_t count) { return ranks_of(x, mode, count, true); }

Field logsumexp(const Field& x, std::string_view modes) {
  const Field shift = shift_of(x, modes);
  return where(equal(max(x, modes), -kInfinity), -kInfinity, log(sum(exp(shifted(x, shift)), modes)) + shift);
}

Field softmax_sum(const Field& x, std::string_view modes) { return sum(exp(shifted(x, max(x, modes))), modes); }

Field softmax(const Field& x, std::string_view modes) {
  const Field powers = exp(shifted(x, shift_of(x, modes)));
  return powers / where(equal(max(x, modes), -kInfinity), std::nan(""), sum(powers, modes));
}

Field stored_softmax(DType type, const Field& x, std::string_view modes) {
  constexpr std::int64_t kLongRow = 2048;
  return length_of(x, modes) > kLongRow ? maybe_rounded(type, softmax(x, modes)) : softmax(x, modes);
}

Field log_softmax(const Field& x, std::string_view modes) { return x - logsumexp(x, modes); }

Field reciprocal_deviation(const Field& x, std::string_view modes, double eps) {
  return rsqrt(relu(mean(square(x - mean(x, modes)), modes)) + eps);
}

Field layer_norm(const Field& x, std::string_view modes, double eps) {
  return (x - mean(x, modes)) * reciprocal_deviation(x, modes, eps);
}

Field rms_norm(const Field& x, std::string_view modes, double eps) {
  return x * rsqrt(relu(mean(square(x), modes)) + eps);
}

Field narrowed(DType type, const Field& x, char mode, std::int64_t width) {
  std::string order = x.modes;
  std::erase(order, mode);
  Field rows = x.arranged(order + mode);
  for (std::size_t start = 0; start < rows.real.size(); start += std::max<std::int64_t>(width, 1)) {
    const std::span part = std::span(rows.real).subspan(start, std::max<std::int64_t>(width, 1));
    const double mean = width == 0 ? 0 : sum_of(part, 0).middle() / static_cast<double>(width);
    for (Interval& element : part) element = element.widened(unit_roundoff(type) * std::abs(element.middle() - mean));
  }
  return rows;
}

}  // namespace einfuse::reference
