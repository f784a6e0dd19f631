// The emulator's twin of device/ptx/memory.hpp, which documents each function.
#pragma once

#include "instructions.hpp"

namespace einfuse::device::ptx {

template <class Value>
Value load_global(GlobalAddress address, bool valid = true) {
  Value value;
  __builtin_memset(&value, 0, sizeof(Value));
  if (valid) __builtin_memcpy(&value, machine::global(address, sizeof(Value), emulator::Access::kRead), sizeof(Value));
  return value;
}

template <class Value>
void store_global(GlobalAddress address, const Value& value, bool valid = true) {
  if (valid) __builtin_memcpy(machine::global(address, sizeof(Value), emulator::Access::kWrite), &value, sizeof(Value));
}

template <class Value>
void store_shared(SharedAddress address, const Value& value, bool valid = true) {
  if (valid) __builtin_memcpy(machine::shared(address, sizeof(Value), emulator::Access::kWrite), &value, sizeof(Value));
}

template <class Value>
Value load_shared(SharedAddress address) {
  Value value;
  __builtin_memcpy(&value, machine::shared(address, sizeof(Value), emulator::Access::kRead), sizeof(Value));
  return value;
}

inline void prefetch_global(GlobalAddress /*address*/) {}

template <int kCount, bool kTransposed>
void store_matrices(SharedAddress address, const u32 (&registers)[kCount]) {
  static_assert(kCount == 2 || kCount == 4);
  machine::store_matrices(address, registers, kCount, kTransposed);
}

}  // namespace einfuse::device::ptx
