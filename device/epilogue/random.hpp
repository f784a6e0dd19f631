// Random numbers that are a function of a seed and a place.
#pragma once

#include "ptx/math.hpp"
#include "shared/base.hpp"

namespace einfuse::device {

/// Philox2x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011). The first
/// word of the counter and of the result is the low half.
EF_DEVICE u64 philox(u64 counter, u32 key) {
  auto first = static_cast<u32>(counter);
  auto second = static_cast<u32>(counter >> 32);
  EF_UNROLL
  for (u32 round = 0; round < 10; ++round) {
    const u64 product = ptx::wide_product(first, 0xD256D193U);
    first = static_cast<u32>(product >> 32) ^ (key + round * 0x9E3779B9U) ^ second;
    second = static_cast<u32>(product);
  }
  return u64{second} << 32 | first;
}

/// A multiple of 2^-24 in [0, 1). Two neighbouring columns take the two words of one counter, which a thread that holds
/// both computes once. The key has no room for the seed's high half, which moves the counter instead.
EF_DEVICE f32 uniform(i64 seed, i64 row, i64 column) {
  const u64 start = static_cast<u64>(row) + (static_cast<u64>(seed) >> 32) * 0x9E3779B97F4A7C15ULL;
  const u64 bits = philox(start + (static_cast<u64>(column) >> 1), static_cast<u32>(seed));
  const auto word = static_cast<u32>((column & 1) != 0 ? bits >> 32 : bits);
  return static_cast<f32>(static_cast<i32>(word >> 8)) * 0x1p-24F;
}

}  // namespace einfuse::device
