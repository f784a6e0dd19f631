// The pointwise part of the epilogue language, on fields. Values broadcast by mode name.
#pragma once

#include "reference/field.hpp"

namespace einfuse::reference {

Field operator+(const Field& x, const Field& y);
Field operator-(const Field& x, const Field& y);
Field operator*(const Field& x, const Field& y);
Field operator/(const Field& x, const Field& y);
Field operator-(const Field& x);

/// A comparison that the intervals leave open gives [0, 1], and `where` then allows either branch.
Field operator<(const Field& x, const Field& y);
Field operator<=(const Field& x, const Field& y);
Field operator>(const Field& x, const Field& y);
Field operator>=(const Field& x, const Field& y);
Field equal(const Field& x, const Field& y);
Field operator&(const Field& x, const Field& y);
Field operator|(const Field& x, const Field& y);
Field operator~(const Field& x);
Field where(const Field& condition, const Field& x, const Field& y);

Field minimum(const Field& x, const Field& y);
Field maximum(const Field& x, const Field& y);
Field clamp(const Field& x, const Field& low, const Field& high);
Field leaky_relu(const Field& x, const Field& slope);
Field conj(const Field& x);
Field abs(const Field& x);
Field round(const Field& x);
Field floor(const Field& x);
Field ceil(const Field& x);
Field sign(const Field& x);
Field relu(const Field& x);
Field gelu(const Field& x);
Field gelu_tanh(const Field& x);
Field silu(const Field& x);
Field hardswish(const Field& x);
Field sigmoid(const Field& x);
Field tanh(const Field& x);
Field softplus(const Field& x);
Field erf(const Field& x);
Field exp(const Field& x);
Field log(const Field& x);
Field exp2(const Field& x);
Field log2(const Field& x);
Field expm1(const Field& x);
Field log1p(const Field& x);
Field sqrt(const Field& x);
Field rsqrt(const Field& x);
Field sin(const Field& x);
Field cos(const Field& x);

/// The real function of one argument with this name, or nullptr.
using Function = Field (*)(const Field&);
Function function_named(std::string_view name);
std::string function_names();

Field cast(DType type, const Field& x);
/// Widened by the error of a rounding to `type` that may or may not happen, perhaps at another scale.
Field maybe_rounded(DType type, const Field& x);
/// Widened by `error` times the larger of `floor` and the value's magnitude.
Field within(double error, double floor, const Field& x);

}  // namespace einfuse::reference
