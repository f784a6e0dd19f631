// Asynchronous copies of at most 16 bytes: cp.async from global memory, and st.async into another block.
#include <algorithm>
#include <cstring>

#include "machine/state.hpp"

namespace einfuse::emulator {

void land_copies(Thread& thread, int end) {
  SharedMemory& memory = thread.block->shared;
  auto copy = thread.copies.begin();
  for (; copy != thread.copies.end() && copy->number < end; ++copy) {
    // cp.async writes as the thread itself would, so wgmma needs a proxy fence after it.
    memory.end_write(copy->to, copy->bytes);
    std::memcpy(memory.write(copy->to, copy->bytes, thread.index), copy->data.data(), copy->bytes);
  }
  thread.copies.erase(thread.copies.begin(), copy);
}

namespace instructions {

void copy_async(SharedAddress to, GlobalAddress from, int bytes, u32 source_bytes) {
  if (source_bytes > bytes) fail("a cp.async of ", bytes, " bytes cannot read ", source_bytes);
  if (from % bytes != 0) fail("a misaligned cp.async of ", bytes, " bytes of global memory");
  Thread& thread = this_thread();
  SmallCopy copy{.number = thread.copy_groups.issue(), .to = to, .bytes = bytes};
  std::copy_n(global_bytes(from, source_bytes, Access::kRead), source_bytes, copy.data.begin());
  this_block().shared.begin_write(to, bytes);
  thread.copies.push_back(copy);
}

void commit_copies() { this_thread().copy_groups.commit(); }
void wait_for_copies(int pending) { land_copies(this_thread(), this_thread().copy_groups.retire(pending)); }

void arrive_after_copies(SharedAddress barrier) {
  Thread& thread = this_thread();
  complete_asynchronously([&thread, end = thread.copy_groups.issued(), &state = mbarrier_at(this_block(), barrier)] {
    land_copies(thread, end);
    arrive(state);
  });
}

void send_to_block(u32 rank, SharedAddress address, const void* data, int bytes, SharedAddress barrier) {
  require_capability(90, "st.async");
  Block& block = peer(rank);
  Mbarrier& state = published_mbarrier(block, barrier);
  SmallCopy copy{.to = address, .bytes = bytes};
  std::memcpy(copy.data.data(), data, bytes);
  block.shared.begin_write(address, bytes);
  complete_asynchronously([&block, &state, copy] {
    std::memcpy(block.shared.end_write(copy.to, copy.bytes), copy.data.data(), copy.bytes);
    count_bytes(state, copy.bytes);
  });
}

}  // namespace instructions
}  // namespace einfuse::emulator
