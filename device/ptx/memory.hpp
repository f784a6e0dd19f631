// Loads and stores of 1, 2, 4, 8 or 16 bytes, at addresses that are multiples of the size.
#pragma once

#include "shared/parameters.hpp"

namespace einfuse::device::ptx {

/// Reads nothing and gives zero bits unless `valid`.
template <class Value>
EF_DEVICE Value load_global(GlobalAddress address, bool valid = true) {
#define EF_LOAD(type, registers, at, flag) \
  "{.reg .pred p; setp.ne.b32 p, " flag ", 0; @p ld.global." type " " registers ", [" at "];}"
  const int flag = valid;
  if constexpr (sizeof(Value) == 1) {
    u32 bits = 0;
    asm volatile(EF_LOAD("u8", "%0", "%1", "%2") : "+r"(bits) : "l"(address), "r"(flag));
    return bit_cast<Value>(static_cast<u8>(bits));
  } else if constexpr (sizeof(Value) == 2) {
    u16 bits = 0;
    asm volatile(EF_LOAD("b16", "%0", "%1", "%2") : "+h"(bits) : "l"(address), "r"(flag));
    return bit_cast<Value>(bits);
  } else if constexpr (sizeof(Value) == 4) {
    u32 bits = 0;
    asm volatile(EF_LOAD("b32", "%0", "%1", "%2") : "+r"(bits) : "l"(address), "r"(flag));
    return bit_cast<Value>(bits);
  } else if constexpr (sizeof(Value) == 8) {
    u32 bits[2] = {};
    asm volatile(EF_LOAD("v2.b32", "{%0, %1}", "%2", "%3") : "+r"(bits[0]), "+r"(bits[1]) : "l"(address), "r"(flag));
    return bit_cast<Value>(bits);
  } else {
    u32 bits[4] = {};
    asm volatile(EF_LOAD("v4.b32", "{%0, %1, %2, %3}", "%4", "%5")
                 : "+r"(bits[0]), "+r"(bits[1]), "+r"(bits[2]), "+r"(bits[3])
                 : "l"(address), "r"(flag));
    return bit_cast<Value>(bits);
  }
#undef EF_LOAD
}

// One store instruction for each size; `space` and `constraint` belong to the address.
#define EF_STORE(space, type, registers) \
  "{.reg .pred p; setp.ne.b32 p, %1, 0; @p st." space "." type " [%0], " registers ";}"
#define EF_STORE_ANY_SIZE(space, constraint)                                                                           \
  const int flag = valid;                                                                                              \
  if constexpr (sizeof(Value) == 1) {                                                                                  \
    asm volatile(EF_STORE(space, "u8", "%2")::constraint(address), "r"(flag), "r"(u32{bit_cast<u8>(value)})            \
                 : "memory");                                                                                          \
  } else if constexpr (sizeof(Value) == 2) {                                                                           \
    asm volatile(EF_STORE(space, "b16", "%2")::constraint(address), "r"(flag), "h"(bit_cast<u16>(value)) : "memory");  \
  } else if constexpr (sizeof(Value) == 4) {                                                                           \
    asm volatile(EF_STORE(space, "b32", "%2")::constraint(address), "r"(flag), "r"(bit_cast<u32>(value)) : "memory");  \
  } else if constexpr (sizeof(Value) == 8) {                                                                           \
    const auto bits = bit_cast<Vector<u32, 2>>(value);                                                                 \
    asm volatile(EF_STORE(space, "v2.b32", "{%2, %3}")::constraint(address), "r"(flag), "r"(bits.elements[0]),         \
                 "r"(bits.elements[1])                                                                                 \
                 : "memory");                                                                                          \
  } else {                                                                                                             \
    const auto bits = bit_cast<Vector<u32, 4>>(value);                                                                 \
    asm volatile(EF_STORE(space, "v4.b32", "{%2, %3, %4, %5}")::constraint(address), "r"(flag), "r"(bits.elements[0]), \
                 "r"(bits.elements[1]), "r"(bits.elements[2]), "r"(bits.elements[3])                                   \
                 : "memory");                                                                                          \
  }

/// Each writes nothing unless `valid`.
template <class Value>
EF_DEVICE void store_global(GlobalAddress address, const Value& value, bool valid = true) {
  EF_STORE_ANY_SIZE("global", "l")
}
template <class Value>
EF_DEVICE void store_shared(SharedAddress address, const Value& value, bool valid = true) {
  EF_STORE_ANY_SIZE("shared", "r")
}

#undef EF_STORE_ANY_SIZE
#undef EF_STORE

template <class Value>
EF_DEVICE Value load_shared(SharedAddress address) {
  if constexpr (sizeof(Value) == 1) {
    u32 bits;
    asm volatile("ld.shared.u8 %0, [%1];" : "=r"(bits) : "r"(address));
    return bit_cast<Value>(static_cast<u8>(bits));
  } else if constexpr (sizeof(Value) == 2) {
    u16 bits;
    asm volatile("ld.shared.b16 %0, [%1];" : "=h"(bits) : "r"(address));
    return bit_cast<Value>(bits);
  } else if constexpr (sizeof(Value) == 4) {
    u32 bits;
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(bits) : "r"(address));
    return bit_cast<Value>(bits);
  } else if constexpr (sizeof(Value) == 8) {
    u32 bits[2];
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(bits[0]), "=r"(bits[1]) : "r"(address));
    return bit_cast<Value>(bits);
  } else {
    u32 bits[4];
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(bits[0]), "=r"(bits[1]), "=r"(bits[2]), "=r"(bits[3])
                 : "r"(address));
    return bit_cast<Value>(bits);
  }
}

/// Starts to bring the byte at `address`, and its neighbours, into L2.
EF_DEVICE void prefetch_global(GlobalAddress address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

/// stmatrix (sm_90): the warp stores kCount (2 or 4) 8x8 matrices of 16-bit elements, one from each register.
/// Lane 8i + r gives the address of row r of matrix i.
template <int kCount, bool kTransposed>
EF_DEVICE void store_matrices(SharedAddress address, const u32 (&registers)[kCount]) {
#define EF_STORE_MATRICES(form)                                                                                        \
  if constexpr (kCount == 4) {                                                                                         \
    asm volatile("stmatrix.sync.aligned.m8n8.x4" form ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),            \
                 "r"(registers[0]), "r"(registers[1]), "r"(registers[2]), "r"(registers[3])                            \
                 : "memory");                                                                                          \
  } else {                                                                                                             \
    asm volatile("stmatrix.sync.aligned.m8n8.x2" form ".shared.b16 [%0], {%1, %2};" ::"r"(address), "r"(registers[0]), \
                 "r"(registers[1])                                                                                     \
                 : "memory");                                                                                          \
  }
  if constexpr (kTransposed) {
    EF_STORE_MATRICES(".trans")
  } else {
    EF_STORE_MATRICES("")
  }
#undef EF_STORE_MATRICES
}

}  // namespace einfuse::device::ptx
