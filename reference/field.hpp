// Tensors of intervals with named modes. Each operation gives an interval that holds every answer that a right
// implementation may give, so a formula carries its own error bound. Where no step rounds, the interval is one number.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "einfuse/types.hpp"

namespace einfuse::reference {

using Shape = std::vector<std::int64_t>;

std::int64_t count_of(const Shape& extents);
Shape dense_strides(const Shape& extents);
/// The sum of coordinates times strides for every element, in row-major order.
std::vector<std::int64_t> offsets_of(const Shape& extents, const Shape& strides);

/// Both ends are NaN where the answer must be NaN.
struct Interval {
  double low = 0;
  double high = 0;

  [[nodiscard]] bool exact() const { return low == high; }
  [[nodiscard]] double middle() const { return exact() ? low : low / 2 + high / 2; }
  [[nodiscard]] double radius() const { return high > low ? high / 2 - low / 2 : 0; }
  [[nodiscard]] double magnitude() const { return -low > high ? -low : high; }
  /// Infinite ends stay as they are.
  [[nodiscard]] Interval widened(double error) const;
};

/// The relative errors of the arithmetic under test.
struct Accuracy {
  double rounding = 0;  ///< Of one operation.
  double function = 0;  ///< Of a function such as `exp`.
};
/// That of an epilogue over operands of this type, whose widest floating result has the type `result`.
Accuracy accuracy_of(DType operands, DType result);

struct Field {
  Field() = default;
  Field(double literal) : real{{literal, literal}} {}            // NOLINT(google-explicit-constructor)
  Field(int literal) : Field(1.0 * literal) { integer = true; }  // NOLINT(google-explicit-constructor)

  std::string modes;  ///< One letter each; the elements are dense and row-major.
  Shape extents;
  std::vector<Interval> real;
  std::vector<Interval> imaginary;
  bool complex = false;
  bool integer = false;  ///< Booleans too. Sums and products of integers do not round.
  Accuracy accuracy;

  /// A real field with the same modes and accuracy, and these elements.
  [[nodiscard]] Field with(std::vector<Interval> elements) const;
  /// 1 for a mode that the field lacks.
  [[nodiscard]] std::int64_t extent(char mode) const;
  /// Transposed and broadcast to these modes. A mode that the field names twice gives its diagonal.
  [[nodiscard]] Field arranged(std::string_view new_modes, const Shape& new_extents) const;
  [[nodiscard]] Field arranged(std::string_view new_modes) const;
};

/// Reads a field as if it were transposed and broadcast to other modes, along the last of them at a time.
struct Runs {
  std::vector<std::int64_t> starts;
  std::int64_t length = 1;
  std::int64_t stride = 0;

  /// The field stays at coordinate zero of the modes that `modes` lacks.
  Runs(const Field& field, std::string_view modes, Shape extents);
  /// The field's element that stands at this row-major place.
  [[nodiscard]] std::int64_t index(std::int64_t place) const {
    return starts[place / length] + place % length * stride;
  }
};

/// A field without elements that has the modes of both, and the coarser accuracy.
Field common_frame(const Field& x, const Field& y);
/// The coordinate along a mode.
Field coordinates(char mode, std::int64_t extent);
/// One position along a mode, which is dropped.
Field slice(const Field& x, char mode, std::int64_t position);

Field real(const Field& x);
Field imag(const Field& x);
Field complex_of(Field real_part, const Field& imaginary_part);

}  // namespace einfuse::reference
