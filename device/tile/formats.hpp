// The code formats that a main loop decodes. Each turns two neighbouring codes into a pair of 16-bit numbers, exactly:
//
//   kBits            of one code
//   Exact<Element>   the type of that pair, where Element is the one to multiply
//   kLack<Element>   what each number of the pair lacks of its code's value
//   pair<Element>    takes 4-bit codes `shift` bits into each half of a word, or 8-bit ones as its low half
//
// src/problem/formats.cpp has a row for each.
#pragma once

#include "epilogue/convert.hpp"
#include "ptx/pairs.hpp"

namespace einfuse::device::formats {

EF_DEVICE constexpr u32 twice(u32 half) { return half * 0x10001; }

/// From this power of two on, the last bit of the type's mantissa counts 1.
template <class Element>
inline constexpr u32 kWhole = kSame<Element, f16> ? 1024 : 128;
template <class Element>
inline constexpr u32 kWholeBits = kSame<Element, f16> ? 0x6400 : 0x4300;
inline constexpr u32 kSignBit = 0x8000;

/// The low half's two bytes, at the start of each half.
EF_DEVICE u32 spread(u32 bytes) { return ptx::pick_bytes(bytes, 0, 0x1110); }

template <class Element>
EF_DEVICE u32 added(u32 a, u32 b) {
  return ptx::fma_pairs<Element>(a, twice(kSame<Element, f16> ? 0x3C00 : 0x3F80), b);
}
template <class Element>
EF_DEVICE u32 multiplied(u32 a, u32 b) {
  return ptx::fma_pairs<Element>(a, b, twice(kSignBit));
}

struct Defaults {
  static constexpr bool kInterleaved = false;
  /// The pairs come this power of two too small, and the scales in a stage make up for it.
  static constexpr int kShrinkage = 0;
};

/// Of each 16 bytes, word t holds the pairs t, t + 4, t + 8 and t + 12, which are one thread's. Their first codes are
/// its low half.
template <class Format>
struct Interleaved : Format {
  static constexpr bool kInterleaved = true;
};

/// The inverted code becomes the mantissa of -kWhole. So the lack, less any u8 zero point, is exact in bf16 too.
template <int kBitsValue, bool kSigned>
struct Integer : Defaults {
  static constexpr int kBits = kBitsValue;
  static constexpr u32 kMask = (1U << kBits) - 1;
  static constexpr u32 kFlips = kSigned ? kMask / 2 : kMask;
  /// bf16 has no room for eight bits.
  template <class Element>
  static constexpr bool kInTwoParts = kMask >= kWhole<Element>;

  template <class Element>
  using Exact = Element;
  template <class Element>
  static constexpr f32 kLack = kInTwoParts<Element> ? (kSigned ? 0 : 128) : kWhole<Element> + kFlips;

  template <class Element>
  static EF_DEVICE u32 pair(u32 codes, int shift) {
    constexpr u32 kNegative = kWholeBits<Element> | kSignBit;
    if constexpr (kBits == 8) codes = spread(codes);
    if constexpr (kInTwoParts<Element>) {
      // The highest bit falls into the exponent, and makes -256 of -128.
      return added<Element>(ptx::masked_xor(codes, twice(0x7F), twice(kWholeBits<Element>)),
                            ptx::masked_xor(codes, twice(0x80), twice(kNegative | (kSigned ? 0 : 0x80))));
    } else {
      return ptx::masked_xor(codes >> shift, twice(kMask), twice(kNegative | kFlips));
    }
  }
};

/// A code's bits become the sign, the lowest exponent bits and the highest mantissa bit. A power of two restores it.
/// With kShrunk that is left to the scales, which must be e8m0, at most 2, and beside bf16.
template <bool kShrunk>
struct E2m1 : Defaults {
  static constexpr int kBits = 4;
  static constexpr int kShrinkage = kShrunk ? 126 : 0;
  template <class Element>
  using Exact = Element;
  template <class Element>
  static constexpr f32 kLack = 0;

  template <class Element>
  static EF_DEVICE u32 pair(u32 word, int shift) {
    const int place = shift % 8;
    const u32 codes = word >> (shift - place) & twice(15 << place);
    if constexpr (kSame<Element, f16>) {
      return multiplied<f16>((codes << (9 - place) & twice(0x0E00)) | (codes << (12 - place) & twice(kSignBit)),
                             twice(0x7400));
    } else {
      const u32 shrunk = codes * (0x1040 >> place) & twice(0x81C0);
      return kShrunk ? shrunk : multiplied<bf16>(shrunk, twice(0x7E80));
    }
  }
};

/// Two of a register's four FP8 numbers as f16. An e4m3 number keeps its exponent's bits, and so shrinks by 2^8.
template <class Element>
EF_DEVICE u32 widened(u32 four, int pair) {
  const u32 high = (pair == 0 ? four << 8 : four) & 0xFF00FF00;
  if constexpr (kSame<Element, e5m2>) return high;
  const u32 magnitude = high & 0x7F007F00;
  // Only NaN's magnitude carries into the sign's place, from where it completes the exponent.
  return (high & 0x80008000) | (magnitude | ((magnitude + 0x01000100) & 0x80008000)) >> 1;
}

template <class Code>
struct Fp8 : Defaults {
  static constexpr int kBits = 8;
  template <class Element>
  using Exact = f16;
  template <class Element>
  static constexpr f32 kLack = 0;

  template <class Element>
  static EF_DEVICE u32 pair(u32 codes, int) {
    if constexpr (kSame<Code, e5m2>) {
      return widened<Code>(spread(codes), 0);
    } else if constexpr (ptx::kConverts<Code>) {
      return ptx::pair_from<Code>(static_cast<u16>(codes));
    } else {
      return multiplied<f16>(widened<Code>(spread(codes), 0), twice(0x5C00));
    }
  }
};

}  // namespace einfuse::device::formats
