// The tensor cores' operand types.
#pragma once

#include <string_view>

#include "instructions.hpp"

namespace einfuse::emulator {

/// Every product of two matrices spans so many bytes of K.
inline constexpr int kDepthBytes = 32;

int size_of(Element type);
/// As PTX spells it.
std::string_view name_of(Element type);
inline bool is_integer(Element type) { return type == Element::kI8 || type == Element::kU8; }
/// Fails unless one instruction takes both.
void require_pair(Element a, Element b);

/// Writes the values of `bytes` bytes of elements, `stride` apart. f32 holds every one exactly.
void decode(Element type, const void* elements, int bytes, f32* values, int stride);

/// Adds a sum of products to a register of sums. 32 products of 8-bit integers are exact in f32, and i32 sums wrap.
inline u32 accumulated(u32 sum, f32 products, bool integer) {
  if (integer) return sum + static_cast<u32>(static_cast<i32>(products));
  return device::bit_cast<u32>(device::bit_cast<f32>(sum) + products);
}

}  // namespace einfuse::emulator
