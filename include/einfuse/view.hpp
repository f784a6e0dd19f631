// Non-owning views of arrays, and the values that an epilogue takes as inputs.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "einfuse/types.hpp"

namespace einfuse {

/// Whether a view stands for an array of 0 and 1. See `segments` and `one_hot`.
enum class Selects : std::uint8_t { kNothing, kSegments, kOneHot };

struct Quantization;

/// An array that a call reads. `data` may be null where a call is only described or planned.
struct ConstView {
  const void* data = nullptr;  ///< The element at coordinate zero.
  DType type = DType::kF32;
  Device device{};
  std::vector<std::int64_t> extents{};
  std::vector<std::int64_t> strides{};  ///< In elements, of either sign. Empty means dense and row-major.
  Selects selects = Selects::kNothing;
  std::shared_ptr<const Quantization> quantization{};  ///< Set by `quantized`. The rest then describes the codes.
  bool conjugated = false;                             ///< Set by `conj`.
};

/// What makes codes stand for (codes - zeros) * scales.
struct Quantization {
  ConstView scales{};                 ///< One for each block. They are floating, or e8m0 in a u8 array.
  std::optional<ConstView> zeros{};   ///< Of the scales' shape.
  std::vector<std::int64_t> block{};  ///< Its length along each dimension, in codes. The last blocks may be partial.
  /// "u4", "i4" or "e2m1" for u8 codes that lie two to a byte along the last dimension, the low half first. Otherwise
  /// each element is a code: i8, u8, e4m3 or e5m2.
  std::string format{};
};

/// An operand or input of any call that stands for the complex conjugate, with no copy.
ConstView conj(ConstView array);

/// An operand of any call that stands for the decoded array.
ConstView quantized(const ConstView& codes, const Quantization& quantization);

/// An operand of einsum that stands for the (rows, groups) matrix of 0 and 1 in which group g has the rows from
/// ends[g - 1] up to ends[g]. `ends` is a vector of i32 or i64.
ConstView segments(const ConstView& ends, std::int64_t rows);

/// An operand of einsum that stands for the (..., count) array that is 1 at each index, and 0 elsewhere. `index` is i32
/// or i64, and -1 selects nothing.
ConstView one_hot(const ConstView& index, std::int64_t count);

/// An array that a call may write.
struct View {
  void* data = nullptr;
  DType type = DType::kF32;
  Device device{};
  std::vector<std::int64_t> extents{};
  std::vector<std::int64_t> strides{};

  operator ConstView() const { return {data, type, device, extents, strides}; }  // NOLINT(google-explicit-constructor)
};

/// std::complex, without its header.
template <class T>
concept ComplexNumber = requires(const T& number) {
  { number.real() } -> std::floating_point;
  { number.imag() } -> std::floating_point;
};

/// The element type that stands for T. The 16-bit and 8-bit floating types have no C++ type: name them in the view.
template <class T>
constexpr DType type_of() {
  if constexpr (std::same_as<T, bool>) {
    return DType::kBool;
  } else if constexpr (ComplexNumber<T> && (sizeof(T) == 8 || sizeof(T) == 16)) {
    return sizeof(T) == 8 ? DType::kC64 : DType::kC128;
  } else if constexpr (std::same_as<T, float> || std::same_as<T, double>) {
    return sizeof(T) == 4 ? DType::kF32 : DType::kF64;
  } else if constexpr (std::integral<T> && sizeof(T) == 1) {
    return std::is_signed_v<T> ? DType::kI8 : DType::kU8;
  } else {
    static_assert(std::signed_integral<T> && (sizeof(T) == 4 || sizeof(T) == 8), "einfuse has no such element type");
    return sizeof(T) == 4 ? DType::kI32 : DType::kI64;
  }
}

/// A dense row-major view: a ConstView of const elements, else a View.
template <class T>
auto view(T* data, std::vector<std::int64_t> extents, Device device = Device::cpu()) {
  using Result = std::conditional_t<std::is_const_v<T>, ConstView, View>;
  return Result{data, type_of<std::remove_const_t<T>>(), device, std::move(extents), {}};
}

// NOLINTBEGIN(google-explicit-constructor): numbers and views are written bare in a call.

/// A number in host memory. Its kind takes part in typing, its width does not.
struct HostScalar {
  enum class Kind : std::uint8_t { kBool, kInteger, kReal, kComplex };
  Kind kind = Kind::kReal;
  std::int64_t integer = 0;  ///< Booleans and integers.
  double real = 0;           ///< Every kind.
  double imag = 0;

  HostScalar() = default;
  template <std::integral T>
  HostScalar(T value)
      : kind(std::same_as<T, bool> ? Kind::kBool : Kind::kInteger),
        integer(static_cast<std::int64_t>(value)),
        real(static_cast<double>(value)) {}
  template <std::floating_point T>
  HostScalar(T value) : real(static_cast<double>(value)) {}
  template <ComplexNumber T>
  HostScalar(const T& value) : HostScalar(value.real(), value.imag()) {}
  HostScalar(double real_part, double imag_part) : kind(Kind::kComplex), real(real_part), imag(imag_part) {}
};

/// A number, or an array on the operands' device.
class Value {
 public:
  Value(ConstView array) : content_(std::move(array)) {}
  Value(const View& array) : content_(ConstView(array)) {}
  template <std::convertible_to<HostScalar> T>
  Value(const T& number) : content_(HostScalar(number)) {}

  /// Exactly one of the two is not null.
  [[nodiscard]] const ConstView* array() const { return std::get_if<ConstView>(&content_); }
  [[nodiscard]] const HostScalar* scalar() const { return std::get_if<HostScalar>(&content_); }

 private:
  std::variant<HostScalar, ConstView> content_;
};

// NOLINTEND(google-explicit-constructor)

/// A value, and the name by which an epilogue reads it.
struct Input {
  std::string name;
  Value value;
};

}  // namespace einfuse
