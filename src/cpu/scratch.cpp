#include "cpu/scratch.hpp"

#include <sys/mman.h>

#include <array>
#include <span>

#include "core/integers.hpp"
#include "core/text.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cpu {
namespace {

constexpr std::int64_t kKeptBytes = std::int64_t{16} << 20;
constexpr std::int64_t kHugePage = std::int64_t{2} << 20;

/// A call may still come after what the thread kept is gone: from a static object's destructor, or another thread-local
/// one's.
thread_local bool thread_is_ending = false;

struct Kept : std::array<Scratch::Allocation, 8> {
  ~Kept() { thread_is_ending = true; }
};

std::span<Scratch::Allocation> kept_allocations() {
  if (thread_is_ending) return {};
  thread_local Kept kept;
  return kept;
}

}  // namespace

Scratch::Scratch(std::int64_t bytes) {
  if (bytes == 0) return;
  Allocation* best = nullptr;
  for (Allocation& candidate : kept_allocations()) {
    if (candidate.bytes >= bytes && (best == nullptr || candidate.bytes < best->bytes)) best = &candidate;
  }
  if (best != nullptr) {
    std::swap(allocation_, *best);
    return;
  }
  const std::int64_t alignment = bytes >= kHugePage ? kHugePage : kAlignment;
  allocation_.bytes = round_up(bytes, alignment);
  allocation_.memory.reset(static_cast<std::byte*>(std::aligned_alloc(alignment, allocation_.bytes)));
  if (!allocation_.memory) throw DeviceError(concat("out of memory: the CPU back end needs ", bytes, " more bytes"));
  // Only advice: small pages work too, but their faults cost as much as a sweep.
  if (alignment == kHugePage) madvise(allocation_.memory.get(), allocation_.bytes, MADV_HUGEPAGE);
}

Scratch::~Scratch() {
  const std::span<Allocation> kept = kept_allocations();
  if (kept.empty()) return;
  Allocation* smallest = kept.data();
  std::int64_t total = allocation_.bytes;
  for (Allocation& other : kept) {
    total += other.bytes;
    if (other.bytes < smallest->bytes) smallest = &other;
  }
  if (smallest->bytes < allocation_.bytes && total - smallest->bytes <= kKeptBytes) std::swap(allocation_, *smallest);
}

}  // namespace einfuse::cpu
