// Threads, warps, block barriers and dependent launch.
#pragma once

#include "shared/parameters.hpp"

/// Opens a kernel's definition. Its body sees `parameters`.
#define EF_KERNEL(name, threads, blocks_per_multiprocessor, ...)                   \
  extern "C" __global__ void __launch_bounds__(threads, blocks_per_multiprocessor) \
      name(const __grid_constant__ __VA_ARGS__ parameters)

namespace einfuse::device::ptx {

EF_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
EF_DEVICE u32 block_index() { return blockIdx.x; }
EF_DEVICE u32 block_count() { return gridDim.x; }

/// The start of the block's dynamic shared memory, a multiple of 1024.
EF_DEVICE SharedAddress shared_base() {
  extern __shared__ __align__(1024) char dynamic_shared[];
  return static_cast<SharedAddress>(__cvta_generic_to_shared(dynamic_shared));
}

EF_DEVICE void sync_block() { asm volatile("bar.sync 0;" ::: "memory"); }
EF_DEVICE void sync_warp() { asm volatile("bar.warp.sync 0xffffffff;" ::: "memory"); }

/// Waits until kThreads threads, in whole warps, have reached barrier `id` (1 to 15).
template <int kThreads>
EF_DEVICE void sync_named(int id) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(kThreads) : "memory");
}

/// As sync_named, and tells whether any of the threads gave `flag`.
template <int kThreads>
EF_DEVICE bool any_named(int id, bool flag) {
  u32 any;
  asm volatile("{.reg .pred p; setp.ne.b32 p, %3, 0; bar.red.or.pred p, %1, %2, p; selp.b32 %0, 1, 0, p;}"
               : "=r"(any)
               : "r"(id), "n"(kThreads), "r"(u32{flag})
               : "memory");
  return any != 0;
}

/// The value in lane `lane`. The whole warp calls it.
EF_DEVICE u32 shuffle(u32 value, int lane) { return __shfl_sync(0xffffffff, value, lane); }
/// The value in the lane whose number differs from the caller's by the bits of `mask`. The whole warp calls it.
EF_DEVICE u32 shuffle_xor(u32 value, int mask) { return __shfl_xor_sync(0xffffffff, value, mask); }

/// True in one lane of the warp, which calls it whole (sm_90). The compiler then knows that one thread runs.
EF_DEVICE bool elect() {
  u32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

/// Waits until the kernels before this one have finished and their writes are visible. A thread touches no global
/// memory before it.
EF_DEVICE void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the next kernel start, up to its own wait.
EF_DEVICE void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// Returns the value, but hides its origin, so that the compiler does not hoist and hold all that follows from it.
EF_DEVICE int opaque(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

/// Keeps the compiler from moving an access to this register across the wgmma calls or branches around it.
template <class Value>
EF_DEVICE void pin(Value& value) {
  if constexpr (kSame<Value, f32>) {
    asm volatile("" : "+f"(value)::"memory");
  } else {
    asm volatile("" : "+r"(value)::"memory");
  }
}

/// Each sets the register count of the calling warpgroup's threads (sm_90a).
template <int kRegisters>
EF_DEVICE void give_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
EF_DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

}  // namespace einfuse::device::ptx
