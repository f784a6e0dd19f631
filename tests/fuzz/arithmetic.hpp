// The functions of the epilogue language on single values and rows, where their results are beyond doubt.
// Arithmetic on small integers is exact in every type and order. Whatever else happens gives "unknown", so a fuzzer
// cannot find a difference that rounding explains.
#pragma once

#include <complex>
#include <limits>
#include <string_view>
#include <vector>

namespace einfuse::fuzz {

using Complex = std::complex<double>;

inline constexpr double kUnknownPart = std::numeric_limits<double>::quiet_NaN();
/// Unknown in both parts, so that neither real() nor imag() makes it known.
inline constexpr Complex kUnknown{kUnknownPart, kUnknownPart};

/// A value, and its derivative along one direction in the space of the accumulator and the inputs.
struct Dual {
  Complex value = kUnknown;
  Complex slope = kUnknown;
};

/// Whether both parts are integers whose products and sums f32 holds.
bool is_exact(Complex number);

/// With exact arguments the value is unknown or within rounding of the library's; with others it is unknown.
Dual apply_pointwise(std::string_view function, const std::vector<Dual>& arguments);
/// A reduction of the row, or `own`, which is a member of it, normalised. The same holds of the value.
Dual apply_to_row(std::string_view function, const std::vector<Dual>& row, Dual own, Dual keyword);

}  // namespace einfuse::fuzz
