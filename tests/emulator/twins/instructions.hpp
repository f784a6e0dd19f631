// What the twins call. The emulator defines these once, so that a kernel compiles quickly and with no other header.
// Each acts for the running thread, and ends the launch with a Fault if the thread breaks a rule.
#pragma once

#include "shared/parameters.hpp"

namespace einfuse::emulator {

using device::f32;
using device::f64;
using device::GlobalAddress;
using device::i32;
using device::i64;
using device::SharedAddress;
using device::u16;
using device::u32;
using device::u64;
using device::u8;

/// What EF_KERNEL exports under the kernel's name.
struct Kernel {
  void (*entry)(const void* parameter) = nullptr;
  int parameter_bytes = 0;
  int most_threads = 0;
  int blocks_per_multiprocessor = 1;
};

/// Hopper keeps the first kibibyte of a block's shared memory for itself.
inline constexpr SharedAddress kSharedBase = 1024;

enum class Access : u8 { kRead = 1, kWrite = 2 };
enum class Element : u8 { kF16, kBf16, kTf32, kE4m3, kE5m2, kI8, kU8 };

template <class Type>
constexpr Element element_of() {
  using device::kSame;
  if constexpr (kSame<Type, device::f16>) return Element::kF16;
  if constexpr (kSame<Type, device::bf16>) return Element::kBf16;
  if constexpr (kSame<Type, f32>) return Element::kTf32;
  if constexpr (kSame<Type, device::e4m3>) return Element::kE4m3;
  if constexpr (kSame<Type, device::e5m2>) return Element::kE5m2;
  if constexpr (kSame<Type, device::i8>) return Element::kI8;
  if constexpr (kSame<Type, u8>) return Element::kU8;
}

struct WgmmaForm {
  Element a{};
  Element b{};
  int columns = 0;
  bool transpose_a = false;
  bool transpose_b = false;
  u64 a_descriptor = 0;
  u64 b_descriptor = 0;
  bool add = false;
  const char* spelled = nullptr;  ///< The shape and types as the real instruction names them, where known.
};

namespace instructions {

int thread_index();
u32 block_index();
u32 block_count();
void wait_for_earlier_kernels();
void set_registers(int count, bool more);

/// Each checks an access of 1, 2, 4, 8 or 16 bytes and returns where those bytes lie.
void* global(GlobalAddress address, int bytes, Access access);
void* shared(SharedAddress address, int bytes, Access access);
void fence_async_proxy();

void sync_warp();
u32 shuffle(u32 value, int lane);
void sync_block();
void named_barrier(int id, int threads, bool wait);
bool any_at_named_barrier(int id, int threads, bool flag);
void cluster_arrive();
void cluster_wait();

void mbarrier_init(SharedAddress barrier, u32 arrivals);
void mbarrier_publish();
void mbarrier_wait(SharedAddress barrier, u32 parity);
void mbarrier_arrive(SharedAddress barrier, u32 expected_bytes);
void mbarrier_arrive_in(u32 rank, SharedAddress barrier);
void send_to_block(u32 rank, SharedAddress address, const void* data, int bytes, SharedAddress barrier);

void tma_load(SharedAddress to, const void* map, const int* at, int rank, SharedAddress barrier);
void tma_multicast(SharedAddress to, const void* map, const int* at, int rank, SharedAddress barrier, u16 ranks);
void tma_store(SharedAddress from, const void* map, const int* at, int rank);
void tma_commit_stores();
void tma_wait_until_read(int pending);
void tma_prefetch_map(const void* map);

void copy_async(SharedAddress to, GlobalAddress from, int bytes, u32 source_bytes);
void commit_copies();
void wait_for_copies(int pending);
void arrive_after_copies(SharedAddress barrier);

void wgmma_fence();
/// A comes from `a_registers` unless that is null.
void wgmma(const WgmmaForm& form, void* sums, const u32* a_registers);
void wgmma_commit();
void wgmma_wait(int pending);

void load_matrices(SharedAddress address, u32* registers, int count, bool transposed);
void store_matrices(SharedAddress address, const u32* registers, int count, bool transposed);
void mma(Element a_type, Element b_type, void* sums, const u32* a, const u32* b);
void mma_f64(int rows, int depth, f64* sums, const f64* a, const f64* b);
u32 round_to_tf32(u32 bits);

}  // namespace instructions
}  // namespace einfuse::emulator

namespace einfuse::device::ptx {
namespace machine = emulator::instructions;
}  // namespace einfuse::device::ptx
