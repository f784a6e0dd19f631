// A block's shared memory, and who is using each 16 bytes of it.
#pragma once

#include <vector>

#include "instructions.hpp"

namespace einfuse::emulator {

inline constexpr int kChunkBytes = 16;

/// Where the byte at `address` lies under a swizzle of so many bytes (32, 64 or 128; 0 or 16 for none).
constexpr SharedAddress swizzled(SharedAddress address, u32 span) {
  return span == 0 ? address : address ^ (address >> 3 & (span - kChunkBytes));
}

/// Each access is aligned to its size and lies within one chunk. `thread` is an index within the block.
class SharedMemory {
 public:
  enum class Reader : u8 { kWgmma, kTmaStore };

  /// Every byte starts as 0xFF, which is NaN in every floating type.
  void reset(int bytes, int threads);

  /// Checks the bounds and the alignment only.
  u8* at(SharedAddress address, int bytes);
  u8* read(SharedAddress address, int bytes);
  u8* write(SharedAddress address, int bytes, int thread);

  void fence_async_proxy(int thread) { fenced_at_[thread] = ++clock_; }
  /// Fails if the chunk holds an ordinary write that neither its writer nor `thread` (if not -1) has fenced since.
  void require_fenced(SharedAddress address, int thread, const char* user);

  /// Between the two calls of a pair nothing may write the chunk.
  void begin_read(SharedAddress address, Reader reader, int thread);
  void end_read(SharedAddress address, Reader reader);
  /// Between the two calls of a pair nothing may touch the bytes.
  void begin_write(SharedAddress address, int bytes);
  u8* end_write(SharedAddress address, int bytes);

  [[nodiscard]] bool has_incoming() const { return incoming_ > 0; }

 private:
  struct Chunk {
    u32 written_at = 0;  ///< The clock at the last ordinary write; 0 for none.
    u16 writer = 0;
    u16 incoming = 0;  ///< One bit per byte.
    u16 readers[2] = {};
  };

  Chunk& settled(SharedAddress address, int bytes, const char* action);
  Chunk& unused(SharedAddress address, int bytes, const char* action);
  Chunk& chunk_of(SharedAddress address) { return chunks_[(address - kSharedBase) / kChunkBytes]; }

  std::vector<u8> bytes_;
  std::vector<Chunk> chunks_;
  std::vector<u32> fenced_at_;
  u32 clock_ = 1;
  int incoming_ = 0;
};

}  // namespace einfuse::emulator
