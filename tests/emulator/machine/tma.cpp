// Copies of boxes between global and shared memory.
#include <algorithm>
#include <cstring>

#include "machine/state.hpp"
#include "machine/tensor_map.hpp"

namespace einfuse::emulator {
namespace {

/// The part of one of a box's rows that lies inside the tensor.
struct Run {
  GlobalAddress address = 0;
  i64 box_offset = 0;
  i64 bytes = 0;
};

TensorMap decode(const void* encoded) {
  require_capability(90, "TMA");
  const Launch& launch = *this_cluster().launch;
  const u64 offset = global_address(encoded) - global_address(launch.parameter);
  if (offset >= launch.kernel.parameter_bytes || offset % 64 != 0) {
    fail("a tensor map lies outside the kernel's parameter, or is misaligned");
  }
  TensorMap map;
  std::memcpy(&map, encoded, sizeof(map));
  if (map.tag != TensorMap::kTag) fail("a tensor map was never encoded");
  return map;
}

std::vector<Run> runs_of(const TensorMap& map, const int* at, int rank, Access access) {
  if (rank != map.rank) fail("a copy of rank ", rank, " uses a tensor map of rank ", map.rank);
  const i64 size = map.element_bytes();
  if (at[0] * size % 16 != 0) fail("a box starts ", at[0] * size, " bytes into its rows, not a multiple of 16");
  global_bytes(map.address, 0, access);

  const i64 first = std::max(at[0], 0);
  const i64 end = std::min(i64{at[0]} + map.box[0], map.extents[0]);
  std::vector<Run> runs;
  for (i64 row = 0; first < end && row < map.rows(); ++row) {
    GlobalAddress address = map.address + first * size;
    bool inside = true;
    i64 rest = row;
    for (int dimension = 1; dimension < rank; ++dimension) {
      const i64 coordinate = at[dimension] + rest % map.box[dimension];
      rest /= map.box[dimension];
      inside &= coordinate >= 0 && coordinate < map.extents[dimension];
      address += static_cast<u64>(coordinate) * map.byte_strides[dimension];
    }
    if (!inside) continue;
    runs.push_back({address, row * map.row_bytes() + (first - at[0]) * size, (end - first) * size});
    global_bytes(address, runs.back().bytes, access);
  }
  return runs;
}

/// Where each 16 bytes of the box lie in shared memory. A row that is shorter than the swizzle's span takes all of it.
std::vector<SharedAddress> chunks_of(const TensorMap& map, SharedAddress start) {
  if (start % 128 != 0) fail("a box lies at offset ", start - kSharedBase, " of shared memory, not a multiple of 128");
  std::vector<SharedAddress> chunks(map.rows() * map.row_bytes() / kChunkBytes);
  const u32 per_row = map.row_bytes() / kChunkBytes;
  const u32 pitch = std::max<u32>(map.row_bytes(), map.swizzle_bytes);
  for (u32 chunk = 0; chunk < chunks.size(); ++chunk) {
    chunks[chunk] = swizzled(start + chunk / per_row * pitch + chunk % per_row * kChunkBytes, map.swizzle_bytes);
  }
  return chunks;
}

std::vector<u8> read_box(const TensorMap& map, const int* at, int rank) {
  std::vector<u8> box(map.rows() * map.row_bytes());
  for (const Run& run : runs_of(map, at, rank, Access::kRead)) {
    std::memcpy(&box[run.box_offset], host_pointer(run.address), run.bytes);
  }
  for (std::size_t byte = 0; map.round_to_tf32 && byte < box.size(); byte += sizeof(u32)) {
    u32 bits = 0;
    std::memcpy(&bits, &box[byte], sizeof(bits));
    bits = instructions::round_to_tf32(bits);
    std::memcpy(&box[byte], &bits, sizeof(bits));
  }
  return box;
}

void deliver(Block& block, std::vector<SharedAddress> chunks, std::vector<u8> box, SharedAddress barrier) {
  Mbarrier& state = published_mbarrier(block, barrier);
  const int issuer = &block == &this_block() ? this_thread().index : -1;
  for (const SharedAddress chunk : chunks) {
    block.shared.begin_write(chunk, kChunkBytes);
    block.shared.require_fenced(chunk, issuer, "a TMA load overwrites");
  }
  complete_asynchronously([&block, &state, chunks = std::move(chunks), box = std::move(box)] {
    for (std::size_t chunk = 0; chunk < chunks.size(); ++chunk) {
      std::memcpy(block.shared.end_write(chunks[chunk], kChunkBytes), &box[chunk * kChunkBytes], kChunkBytes);
    }
    count_bytes(state, static_cast<i64>(box.size()));
  });
}

}  // namespace

namespace instructions {

void tma_load(SharedAddress to, const void* map, const int* at, int rank, SharedAddress barrier) {
  const TensorMap decoded = decode(map);
  deliver(this_block(), chunks_of(decoded, to), read_box(decoded, at, rank), barrier);
}

void tma_multicast(SharedAddress to, const void* map, const int* at, int rank, SharedAddress barrier, u16 ranks) {
  const TensorMap decoded = decode(map);
  if (ranks == 0) fail("a multicast names no block");
  const std::vector<u8> box = read_box(decoded, at, rank);
  for (u32 block = 0; ranks >> block != 0; ++block) {
    if ((ranks >> block & 1) != 0) deliver(peer(block), chunks_of(decoded, to), box, barrier);
  }
}

void tma_store(SharedAddress from, const void* map, const int* at, int rank) {
  const TensorMap decoded = decode(map);
  if (*std::min_element(at, at + rank) < 0) fail("a TMA store starts at a negative coordinate");
  std::vector<Run> runs = runs_of(decoded, at, rank, Access::kWrite);
  if (!runs.empty() && runs[0].bytes % kChunkBytes != 0) {
    fail("a TMA store's rows end within a 16-byte chunk, all of which the hardware may write");
  }

  Thread& thread = this_thread();
  SharedMemory& memory = this_block().shared;
  TmaStore store{thread.store_groups.issue(), chunks_of(decoded, from)};
  std::vector<u8> box(store.chunks.size() * kChunkBytes);
  for (std::size_t chunk = 0; chunk < store.chunks.size(); ++chunk) {
    memory.begin_read(store.chunks[chunk], SharedMemory::Reader::kTmaStore, thread.index);
    std::memcpy(&box[chunk * kChunkBytes], memory.at(store.chunks[chunk], kChunkBytes), kChunkBytes);
  }
  thread.stores.push_back(std::move(store));

  auto land = [runs = std::move(runs), box = std::move(box)] {
    for (const Run& run : runs) std::memcpy(host_pointer(run.address), &box[run.box_offset], run.bytes);
  };
  // No instruction in use waits for the write itself: only the kernel's end does.
  if (this_cluster().completion == Completion::kEarly) {
    land();
  } else {
    this_cluster().at_end.emplace_back(std::move(land));
  }
}

void tma_commit_stores() { this_thread().store_groups.commit(); }

void tma_wait_until_read(int pending) {
  Thread& thread = this_thread();
  // The wait takes time, in which other threads may wrongly go ahead.
  if (!thread.stores.empty()) yield();
  const int end = thread.store_groups.retire(pending);
  auto store = thread.stores.begin();
  for (; store != thread.stores.end() && store->number < end; ++store) {
    for (const SharedAddress chunk : store->chunks)
      this_block().shared.end_read(chunk, SharedMemory::Reader::kTmaStore);
  }
  thread.stores.erase(thread.stores.begin(), store);
}

void tma_prefetch_map(const void* map) { decode(map); }

}  // namespace instructions
}  // namespace einfuse::emulator
