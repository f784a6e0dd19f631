// The instructions of one thread and of one warp: indices, plain accesses, registers and shuffles.
#include "machine/state.hpp"

namespace einfuse::emulator {
namespace {

constexpr const char* kSyncWarp = "the rest of the warp at a warp barrier";

void require_size(int bytes) {
  if (bytes > kChunkBytes || (bytes & (bytes - 1)) != 0) fail("no instruction moves ", bytes, " bytes");
}

}  // namespace

void require_capability(int least, const char* instruction) {
  const int capability = this_cluster().launch->capability;
  if (capability < least) fail(instruction, " needs sm_", least, ", but the GPU is sm_", capability);
}

Block& peer(u32 rank) {
  std::vector<Block>& blocks = this_cluster().blocks;
  if (rank >= blocks.size()) fail("there is no block of rank ", rank, " in a cluster of ", blocks.size());
  if (blocks[rank].live == 0) fail("an access reaches block ", blocks[rank].index, ", which has exited");
  return blocks[rank];
}

u8* global_bytes(GlobalAddress address, i64 bytes, Access access) {
  if (!this_thread().earlier_kernels_done) fail("global memory is touched before the wait for earlier kernels");
  if (bytes > 0) this_cluster().launch->memory->check(address, bytes, access);
  return host_pointer(address);
}

bool gather_warp(const char* instruction, void* operands) {
  Thread& thread = this_thread();
  Warp& warp = *thread.warp;
  if (!warp.gathered.empty() && warp.instruction != instruction) {
    fail("the warp has diverged: this lane waits for ", instruction, ", another for ", warp.instruction);
  }
  warp.instruction = instruction;
  warp.operands[thread.lane()] = operands;
  if (warp.gathered.size() + 1 < (instruction == kSyncWarp ? warp.live : kLanes)) {
    wait_on(warp.gathered, instruction);
    return false;
  }
  wake(warp.gathered);
  return true;
}

void leave_warp(Thread& thread) {
  Warp& warp = *thread.warp;
  if (--warp.live == warp.gathered.size() && warp.instruction == kSyncWarp) wake(warp.gathered);
}

namespace instructions {

int thread_index() { return this_thread().index; }
u32 block_index() { return this_block().index; }
u32 block_count() { return this_cluster().launch->blocks; }
void wait_for_earlier_kernels() { this_thread().earlier_kernels_done = true; }

void set_registers(int count, bool more) {
  require_capability(90, "setmaxnreg");
  Thread& thread = this_thread();
  Block& block = this_block();
  const int gain = count - thread.registers;
  if (count < 24 || count > 256 || count % 8 != 0 || (more ? gain < 0 : gain > 0)) {
    fail("setmaxnreg cannot ", more ? "raise " : "lower ", thread.registers, " registers to ", count);
  }
  gather_warp("the rest of the warp at setmaxnreg", nullptr);
  while (block.spare_registers < gain) wait_on(block.waiting_for_registers, "a register count of", count);
  block.spare_registers -= gain;
  thread.registers = count;
  if (gain < 0) wake(block.waiting_for_registers);
}

void* global(GlobalAddress address, int bytes, Access access) {
  require_size(bytes);
  if ((address & (bytes - 1)) != 0) fail("a misaligned access of ", bytes, " bytes of global memory");
  return global_bytes(address, bytes, access);
}

void* shared(SharedAddress address, int bytes, Access access) {
  require_size(bytes);
  SharedMemory& memory = this_block().shared;
  return access == Access::kWrite ? memory.write(address, bytes, thread_index()) : memory.read(address, bytes);
}

void fence_async_proxy() {
  require_capability(90, "fence.proxy.async");
  this_block().shared.fence_async_proxy(thread_index());
}

void sync_warp() { gather_warp(kSyncWarp, nullptr); }

u32 shuffle(u32 value, int lane) {
  struct Operands {
    u32 value;
    u32 lane;
    u32 result;
  } mine{value, static_cast<u32>(lane) % kLanes, 0};
  if (gather_warp("the rest of the warp at a shuffle", &mine)) {
    const auto& all = this_thread().warp->operands;
    for (void* entry : all) {
      auto& operands = *static_cast<Operands*>(entry);
      operands.result = static_cast<Operands*>(all[operands.lane])->value;
    }
  }
  return mine.result;
}

}  // namespace instructions
}  // namespace einfuse::emulator
