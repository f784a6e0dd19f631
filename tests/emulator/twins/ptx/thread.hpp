// The emulator's twin of device/ptx/thread.hpp, which documents each function.
#pragma once

#include "instructions.hpp"

#define EF_KERNEL(name, threads, blocks_per_multiprocessor, ...)                                                    \
  static void name##_body(const __VA_ARGS__& parameters);                                                           \
  extern "C" __attribute__((visibility("default"))) const ::einfuse::emulator::Kernel name{                         \
      [](const void* parameter) { name##_body(*static_cast<const __VA_ARGS__*>(parameter)); }, sizeof(__VA_ARGS__), \
      threads, blocks_per_multiprocessor};                                                                          \
  static void name##_body(const __VA_ARGS__& parameters)

namespace einfuse::device::ptx {

inline int thread_index() { return machine::thread_index(); }
inline u32 block_index() { return machine::block_index(); }
inline u32 block_count() { return machine::block_count(); }
inline SharedAddress shared_base() { return emulator::kSharedBase; }

inline void sync_block() { machine::sync_block(); }
inline void sync_warp() { machine::sync_warp(); }

template <int kThreads>
void sync_named(int id) {
  machine::named_barrier(id, kThreads, true);
}
template <int kThreads>
bool any_named(int id, bool flag) {
  return machine::any_at_named_barrier(id, kThreads, flag);
}

inline u32 shuffle(u32 value, int lane) { return machine::shuffle(value, lane); }
inline u32 shuffle_xor(u32 value, int mask) { return machine::shuffle(value, machine::thread_index() ^ mask); }

inline bool elect() { return shuffle(0, 0) == static_cast<u32>(machine::thread_index() % 32); }

inline void wait_for_earlier_kernels() { machine::wait_for_earlier_kernels(); }
inline void release_next_kernel() {}
inline int opaque(int value) { return value; }

template <class Value>
void pin(Value& /*value*/) {}

template <int kRegisters>
void give_registers() {
  machine::set_registers(kRegisters, false);
}
template <int kRegisters>
void take_registers() {
  machine::set_registers(kRegisters, true);
}

}  // namespace einfuse::device::ptx
