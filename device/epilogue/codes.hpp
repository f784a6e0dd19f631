// The values of the formats that no array has as its element type, for the CPU and the GPU. Each function reads the
// code that lies `shift` bits into `bits`.
#pragma once

#include "epilogue/convert_bits.hpp"

namespace einfuse::device {

EF_DEVICE f32 decode_u4(i32 bits, i32 shift) { return static_cast<f32>(bits >> shift & 15); }
EF_DEVICE f32 decode_i4(i32 bits, i32 shift) { return static_cast<f32>(((bits >> shift & 15) ^ 8) - 8); }

/// A sign, two bits of exponent and one of mantissa: 0, 0.5, 1, 1.5, 2, 3, 4, 6.
EF_DEVICE f32 decode_e2m1(i32 bits, i32 shift) {
  const auto code = static_cast<u32>(bits >> shift);
  const u32 magnitude = code & 7;
  const u32 normal = (magnitude + (126 << 1)) << 22;
  return bit_cast<f32>((magnitude < 2 ? magnitude * (126 << 23) : normal) | (code & 8) << 28);
}

/// 2^(code - 127). The last code is NaN.
EF_DEVICE f32 decode_e8m0(i32 bits, i32 shift) {
  const auto code = static_cast<u32>(bits >> shift & 255);
  return bit_cast<f32>(code << 23 | (code == 0 || code == 255 ? 1U << 22 : 0));
}

}  // namespace einfuse::device
