#include "reference/contraction.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "reference/elements.hpp"
#include "reference/functions.hpp"

namespace einfuse::reference {
namespace {

using enum DType;

/// An operand as dense rows along K.
struct Rows {
  std::vector<double> values, magnitudes, radii;
  bool exact = true;
  bool whole = true;
  double largest = 0;

  explicit Rows(const Field& operand) {
    for (const Interval element : operand.real) {
      values.push_back(element.middle());
      magnitudes.push_back(element.magnitude());
      radii.push_back(element.radius());
      exact = exact && element.radius() == 0;
      whole = whole && element.exact() && element.low == std::trunc(element.low);
      largest = std::max(largest, element.magnitude());
    }
  }
};

double dot(const double* a, const double* b, std::int64_t length) {
  // Independent sums keep the processor's adders busy.
  std::array<double, 4> sums{};
  std::int64_t k = 0;
  for (; k + 4 <= length; k += 4) {
    sums = {sums[0] + a[k] * b[k], sums[1] + a[k + 1] * b[k + 1], sums[2] + a[k + 2] * b[k + 2],
            sums[3] + a[k + 3] * b[k + 3]};
  }
  for (; k < length; ++k) sums[0] += a[k] * b[k];
  return sums[0] + sums[1] + sums[2] + sums[3];
}

struct Summation {
  double error = 0;        ///< Relative to the sum of the products' magnitudes.
  double exact_below = 0;  ///< Integers are summed exactly while that sum stays below this.
};

Summation summation_of(DType operands, Precision precision, double length, double largest_operand) {
  if (is_integer(operands)) return {.exact_below = 0x1p53};
  // Tensor cores truncate once per instruction, of at least 8 products; other roundings add up like a random walk.
  const double roundings = 8 + length / 8 + std::sqrt(length);
  if (part_of(operands) == kF64) return {.error = roundings * 0x1p-52, .exact_below = 0x1p53};
  Summation summation{.error = roundings * 0x1p-23, .exact_below = 0x1p24};
  if (is_fp8(operands)) {
    // FP8 instructions keep 13 bits of fraction until their sum is promoted.
    const double unpromoted = precision == Precision::kFast ? length : std::min(length, 128.0);
    return {.error = summation.error + (8 + unpromoted / 32) * 0x1p-13, .exact_below = 0x1p13};
  }
  if (part_of(operands) == kF32 && precision != Precision::kHighest) {
    summation.error += 0x1p-10;
    if (largest_operand > 0x1p11) summation.exact_below = 0;
  }
  return summation;
}

double wrapped_to_32_bits(double value) { return static_cast<std::int32_t>(static_cast<std::int64_t>(value)); }

Field contract_real(const Field& a, const Field& b, std::string_view modes, DType operands, Precision precision) {
  const Field frame = common_frame(a, b);
  const auto has = [](std::string_view list, char mode) { return list.find(mode) != std::string_view::npos; };
  std::string batch, m, n, k;
  for (const char mode : frame.modes) {
    std::string& free = has(a.modes, mode) ? m : n;
    std::string& kept = has(a.modes, mode) && has(b.modes, mode) ? batch : free;
    (has(modes, mode) ? kept : k) += mode;
  }
  const auto extents = [&](std::string_view list) {
    Shape shape;
    for (const char mode : list) shape.push_back(frame.extent(mode));
    return shape;
  };
  const Rows left(a.arranged(batch + m + k, extents(batch + m + k)));
  const Rows right(b.arranged(batch + n + k, extents(batch + n + k)));
  const std::int64_t rows = count_of(extents(m));
  const std::int64_t columns = count_of(extents(n));
  const std::int64_t length = count_of(extents(k));
  const Summation summation =
      summation_of(operands, precision, static_cast<double>(length), std::max(left.largest, right.largest));
  const bool whole = left.whole && right.whole;
  const bool all_exact = whole && left.largest * right.largest * static_cast<double>(length) < summation.exact_below;

  Field result = frame;
  result.modes = batch + m + n;
  result.extents = extents(result.modes);
  result.integer = is_integer(operands);
  result.real.resize(count_of(result.extents));
  for (std::int64_t element = 0; element < std::ssize(result.real); ++element) {
    const std::int64_t i = element / columns * length;
    const std::int64_t j = (element / (rows * columns) * columns + element % columns) * length;
    double value = dot(left.values.data() + i, right.values.data() + j, length);
    if (result.integer) value = wrapped_to_32_bits(value);
    double error = 0;
    if (!all_exact) {
      const double magnitude = dot(left.magnitudes.data() + i, right.magnitudes.data() + j, length);
      if (!whole || magnitude >= summation.exact_below) error = summation.error * magnitude;
    }
    if (!left.exact) error += dot(left.radii.data() + i, right.magnitudes.data() + j, length);
    if (!right.exact) error += dot(left.magnitudes.data() + i, right.radii.data() + j, length);
    result.real[element] = Interval{value, value}.widened(error);
  }
  return result.arranged(modes);
}

}  // namespace

DType promoted(DType a, DType b) {
  if (is_complex(a) || is_complex(b)) return promoted(part_of(a), part_of(b)) == kF64 ? kC128 : kC64;
  if (is_integer(a) != is_integer(b)) return is_integer(a) ? b : a;
  if (a != b && bytes_of(a) == 2 && bytes_of(b) == 2) return kF32;
  return bytes_of(a) >= bytes_of(b) ? a : b;
}

Field contract(const Field& a, const Field& b, std::string_view modes, DType operands, Precision precision) {
  if (!a.complex && !b.complex) return contract_real(a, b, modes, operands, precision);
  const auto product = [&](const Field& x, const Field& y) { return contract_real(x, y, modes, operands, precision); };
  return complex_of(product(real(a), real(b)) - product(imag(a), imag(b)),
                    product(real(a), imag(b)) + product(imag(a), real(b)));
}

}  // namespace einfuse::reference
