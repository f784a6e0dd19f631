// The element types, described and converted from their definitions.
#pragma once

#include <cstddef>

#include "einfuse/types.hpp"

namespace einfuse::reference {

int bytes_of(DType type);
/// True for bool too.
bool is_integer(DType type);
bool is_complex(DType type);
bool is_fp8(DType type);
/// The type of a complex type's parts; any other type itself.
DType part_of(DType type);
/// The largest relative error of rounding a normal number to the type; 0 for integers.
double unit_roundoff(DType type);
/// The distance between the type's numbers next to zero.
double smallest_step(DType type);

/// The number of the real type that a cast gives: nearest even, saturating for integers and FP8.
double round_to(DType type, double value);
/// Writes `round_to(type, value)` as one element of the real type.
void encode(DType type, double value, std::byte* element);
double decode(DType type, const std::byte* element);

}  // namespace einfuse::reference
