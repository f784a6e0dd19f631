// How sizes, strides and addresses reach a kernel. Its declarations name each such value by a type: Fixed<v> where the
// value is part of the kernel's structure, Word<i> where it is the i-th word of the kernel's parameter.
#pragma once

#include "shared/lists.hpp"

namespace einfuse::device {

/// A byte address in global memory.
using GlobalAddress = u64;
/// A byte offset in the block's shared memory.
using SharedAddress = u32;

struct alignas(64) TensorMap {
  u64 opaque[16];
};

template <int kMaps, int kWords>
struct alignas(64) Parameters {
  TensorMap maps[kMaps];
  i64 words[kWords];
};

template <int kWords>
struct alignas(64) Parameters<0, kWords> {
  static constexpr const TensorMap* maps = nullptr;
  i64 words[kWords];
};

using Words = const i64*;

template <i64 kValue>
struct Fixed {
  static EF_DEVICE constexpr i64 get(Words) { return kValue; }
  /// As Divisor's.
  static EF_DEVICE u32 take_digit(Words, u32& number) {
    const u32 digit = number % static_cast<u32>(kValue);
    number /= static_cast<u32>(kValue);
    return digit;
  }
};

template <int kIndex>
struct Word {
  static EF_DEVICE i64 get(Words words) { return words[kIndex]; }
};

/// The elements between the addresses in two words.
template <int kFrom, int kTo, int kElementBytes>
struct Distance {
  static EF_DEVICE i64 get(Words words) { return (words[kTo] - words[kFrom]) / kElementBytes; }
};

/// The scalar in a word's low bytes.
template <class Value, int kIndex>
EF_DEVICE Value scalar(Words words) {
  return bit_cast<Vector<Value, 8 / sizeof(Value)>>(words[kIndex]).elements[0];
}

/// Division of numbers under 2^31 by a run-time divisor. Word kIndex holds the divisor in its low half and the shift
/// in its high half; the next word holds the multiplier.
template <int kIndex>
struct Divisor {
  static EF_DEVICE u32 get(Words words) { return static_cast<u32>(words[kIndex]); }
  static EF_DEVICE u32 quotient(Words words, u32 dividend) {
    const u64 product = static_cast<u64>(dividend) * static_cast<u32>(words[kIndex + 1]);
    return static_cast<u32>(product >> static_cast<u32>(words[kIndex] >> 32));
  }
  /// Returns the remainder and leaves the quotient in `number`.
  static EF_DEVICE u32 take_digit(Words words, u32& number) {
    const u32 rest = quotient(words, number);
    const u32 digit = number - rest * get(words);
    number = rest;
    return digit;
  }
};

/// A tensor in global memory. StrideList has a Fixed<0>, a Fixed<1> or a Word per mode of the kernel, in elements.
template <class ElementType, int kAddressWord, class StrideList>
struct Tensor {
  using Element = ElementType;
  using Strides = StrideList;

  template <int kMode>
  static constexpr bool kHas = !kSame<At<kMode, Strides>, Fixed<0>>;

  static EF_DEVICE GlobalAddress address(Words words, i64 offset) {
    return static_cast<u64>(words[kAddressWord]) + static_cast<u64>(offset) * sizeof(Element);
  }
};

/// The sum of coordinates times strides.
template <class Sum = i64, class... Strides, class Coordinate>
EF_DEVICE Sum dot(List<Strides...>, Words words, const Coordinate* coordinates) {
  Sum sum = 0;
  [[maybe_unused]] int mode = 0;
  ((sum += static_cast<Sum>(Strides::get(words)) * static_cast<Sum>(coordinates[mode++])), ...);
  return sum;
}

}  // namespace einfuse::device
