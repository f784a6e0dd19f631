#include "reference/contraction.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "reference/elements.hpp"
#include "reference/functions.hpp"

namespace einfuse::reference {
namespace {

using enum DType;

using Numbers = std::vector<double>;

/// What decides whether an operand's products can be exact.
struct Survey {
  bool exact = true;
  bool whole = true;
  double largest = 0;

  explicit Survey(const Field& operand) {
    for (const Interval element : operand.real) {
      exact = exact && element.radius() == 0;
      whole = whole && element.exact() && element.low == std::rint(element.low);
      largest = std::max(largest, element.magnitude());
    }
  }
};

using Aspect = double (Interval::*)() const;

struct Sizes {
  std::int64_t batches, rows, columns, length;
};

constexpr std::int64_t kPanel = 4;

/// Interleaves each kPanel rows of an operand, and pads each batch with rows of zeros.
Numbers panels_of(const Field& operand, Aspect aspect, std::int64_t rows, const Sizes& sizes) {
  const std::int64_t padded = (rows + kPanel - 1) / kPanel * kPanel;
  Numbers panels(sizes.batches * padded * sizes.length);
  for (std::int64_t row = 0; row < sizes.batches * rows; ++row) {
    const std::int64_t place = row / rows * padded + row % rows;
    for (std::int64_t k = 0; k < sizes.length; ++k) {
      panels[(place / kPanel * sizes.length + k) * kPanel + place % kPanel] =
          (operand.real[row * sizes.length + k].*aspect)();
    }
  }
  return panels;
}

using Block = std::array<std::array<double, kPanel>, kPanel>;

Block multiply_panels(const double* a, const double* b, std::int64_t length) {
  Block sums{};
  for (std::int64_t k = 0; k < length; ++k, a += kPanel, b += kPanel) {
    for (std::int64_t i = 0; i < kPanel; ++i) {
      for (std::int64_t j = 0; j < kPanel; ++j) sums[i][j] += a[i] * b[j];
    }
  }
  return sums;
}

/// The (batches, rows, columns) products of one aspect of (batches, rows, length) and one of (batches, columns,
/// length).
Numbers multiply(const Field& a, Aspect a_aspect, const Field& b, Aspect b_aspect, const Sizes& sizes) {
  const Numbers left = panels_of(a, a_aspect, sizes.rows, sizes);
  const Numbers right = panels_of(b, b_aspect, sizes.columns, sizes);
  Numbers product(sizes.batches * sizes.rows * sizes.columns);
  const double* rows = left.data();
  for (std::int64_t batch = 0; batch < sizes.batches; ++batch) {
    const double* const columns = right.data() + batch * (std::ssize(right) / sizes.batches);
    for (std::int64_t row = 0; row < sizes.rows; row += kPanel, rows += kPanel * sizes.length) {
      for (std::int64_t column = 0; column < sizes.columns; column += kPanel) {
        const Block sums = multiply_panels(rows, columns + column * sizes.length, sizes.length);
        for (std::int64_t i = 0; i < std::min(kPanel, sizes.rows - row); ++i) {
          std::copy_n(sums[i].begin(), std::min(kPanel, sizes.columns - column),
                      &product[(batch * sizes.rows + row + i) * sizes.columns + column]);
        }
      }
    }
  }
  return product;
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
  const Field left = a.arranged(batch + m + k, extents(batch + m + k));
  const Field right = b.arranged(batch + n + k, extents(batch + n + k));
  const Sizes sizes{count_of(extents(batch)), count_of(extents(m)), count_of(extents(n)), count_of(extents(k))};
  const auto length = static_cast<double>(sizes.length);
  const Survey of_a(a);
  const Survey of_b(b);
  const Summation summation = summation_of(operands, precision, length, std::max(of_a.largest, of_b.largest));
  const bool whole = of_a.whole && of_b.whole;

  Field result = frame;
  result.modes = batch + m + n;
  result.extents = extents(result.modes);
  result.integer = is_integer(operands);
  result.real.reserve(count_of(result.extents));
  for (double value : multiply(left, &Interval::middle, right, &Interval::middle, sizes)) {
    if (result.integer) value = wrapped_to_32_bits(value);
    result.real.push_back({value, value});
  }
  const auto widen = [&](Aspect a_aspect, Aspect b_aspect, double factor, double ignored_below) {
    const Numbers errors = multiply(left, a_aspect, right, b_aspect, sizes);
    for (std::size_t i = 0; i < errors.size(); ++i) {
      if (errors[i] >= ignored_below) result.real[i] = result.real[i].widened(factor * errors[i]);
    }
  };
  if (!whole || of_a.largest * of_b.largest * length >= summation.exact_below) {
    widen(&Interval::magnitude, &Interval::magnitude, summation.error, whole ? summation.exact_below : 0);
  }
  if (!of_a.exact) widen(&Interval::radius, &Interval::magnitude, 1, 0);
  if (!of_b.exact) widen(&Interval::magnitude, &Interval::radius, 1, 0);
  if (result.modes != modes) return result.arranged(modes);
  return result;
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
