// Kinds of element types, and the rules by which operands' types combine.
#pragma once

#include <optional>
#include <string_view>

#include "einfuse/types.hpp"

namespace einfuse {

constexpr bool is_integer(DType type) { return type >= DType::kI8 && type <= DType::kI64; }
constexpr bool is_complex(DType type) { return type == DType::kC64 || type == DType::kC128; }
/// Complex types are floating too.
constexpr bool is_floating(DType type) { return type >= DType::kE4M3; }
constexpr bool is_fp8(DType type) { return type == DType::kE4M3 || type == DType::kE5M2; }

/// The type of a complex number's parts; any other type is its own.
constexpr DType real_part_of(DType type) {
  if (!is_complex(type)) return type;
  return type == DType::kC64 ? DType::kF32 : DType::kF64;
}

/// The narrowest complex type that holds the type's values.
constexpr DType complex_of(DType type) { return real_part_of(type) == DType::kF64 ? DType::kC128 : DType::kC64; }

/// The narrowest computing type that holds the type's values: bool, i32, i64, f32, f64, c64 or c128.
constexpr DType computing_type_of(DType type) {
  if (type == DType::kI8 || type == DType::kU8) return DType::kI32;
  return is_floating(type) && type < DType::kF32 ? DType::kF32 : type;
}

/// The type of a contraction's result, given the type to which its operands promote.
constexpr DType result_type_of(DType operands) {
  if (is_integer(operands)) return computing_type_of(operands);
  return is_fp8(operands) ? DType::kBF16 : operands;
}

/// The wider type, or the floating one; beside an i64 that is f64, as in NumPy. Of two 8-bit types of one kind it is
/// the first: each keeps its own values.
DType promote(DType first, DType second);

std::optional<DType> type_named(std::string_view name);

}  // namespace einfuse
