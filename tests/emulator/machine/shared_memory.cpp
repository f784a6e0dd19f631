#include "machine/shared_memory.hpp"

#include "machine/fault.hpp"

namespace einfuse::emulator {
namespace {

u16 byte_mask(SharedAddress address, int bytes) { return ((1U << bytes) - 1) << address % kChunkBytes; }
int offset_of(SharedAddress address) { return static_cast<int>(address - kSharedBase); }

}  // namespace

void SharedMemory::reset(int bytes, int threads) {
  bytes_.assign(bytes, 0xFF);
  chunks_.assign(bytes / kChunkBytes + 1, {});
  fenced_at_.assign(threads, 0);
  clock_ = 1;
  incoming_ = 0;
}

u8* SharedMemory::at(SharedAddress address, int bytes) {
  if (address < kSharedBase || address - kSharedBase + u64{0} + bytes > bytes_.size()) {
    fail("an access of ", bytes, " bytes at offset ", offset_of(address), " lies outside the block's ", bytes_.size(),
         " bytes of shared memory");
  }
  if ((address & (bytes - 1)) != 0) {
    fail("a misaligned access of ", bytes, " bytes of shared memory at offset ", offset_of(address));
  }
  return &bytes_[address - kSharedBase];
}

SharedMemory::Chunk& SharedMemory::settled(SharedAddress address, int bytes, const char* action) {
  at(address, bytes);
  Chunk& chunk = chunk_of(address);
  if ((chunk.incoming & byte_mask(address, bytes)) != 0) {
    fail(action, " shared memory at offset ", offset_of(address), " while a copy into it is in flight");
  }
  return chunk;
}

SharedMemory::Chunk& SharedMemory::unused(SharedAddress address, int bytes, const char* action) {
  Chunk& chunk = settled(address, bytes, action);
  if (chunk.readers[0] + chunk.readers[1] > 0) {
    fail(action, " shared memory at offset ", offset_of(address), " while a ",
         chunk.readers[static_cast<int>(Reader::kWgmma)] > 0 ? "wgmma" : "TMA store", " may still read it");
  }
  return chunk;
}

u8* SharedMemory::read(SharedAddress address, int bytes) {
  settled(address, bytes, "a load reads");
  return &bytes_[address - kSharedBase];
}

u8* SharedMemory::write(SharedAddress address, int bytes, int thread) {
  Chunk& chunk = unused(address, bytes, "a store overwrites");
  chunk.written_at = clock_;
  chunk.writer = thread;
  return &bytes_[address - kSharedBase];
}

void SharedMemory::require_fenced(SharedAddress address, int thread, const char* user) {
  const Chunk& chunk = chunk_of(address);
  if (chunk.written_at == 0 || fenced_at_[chunk.writer] > chunk.written_at) return;
  if (thread >= 0 && fenced_at_[thread] > chunk.written_at) return;
  fail(user, " shared memory at offset ", offset_of(address), ", which thread ", chunk.writer,
       " wrote, with no proxy fence in between");
}

void SharedMemory::begin_read(SharedAddress address, Reader reader, int thread) {
  const char* action = reader == Reader::kWgmma ? "a wgmma reads" : "a TMA store reads";
  ++settled(address, kChunkBytes, action).readers[static_cast<int>(reader)];
  require_fenced(address, thread, action);
}

void SharedMemory::end_read(SharedAddress address, Reader reader) {
  --chunk_of(address).readers[static_cast<int>(reader)];
}

void SharedMemory::begin_write(SharedAddress address, int bytes) {
  unused(address, bytes, "a copy overwrites").incoming |= byte_mask(address, bytes);
  ++incoming_;
}

u8* SharedMemory::end_write(SharedAddress address, int bytes) {
  Chunk& chunk = chunk_of(address);
  chunk.incoming &= ~byte_mask(address, bytes);
  chunk.written_at = 0;
  --incoming_;
  return &bytes_[address - kSharedBase];
}

}  // namespace einfuse::emulator
