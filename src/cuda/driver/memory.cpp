#include "cuda/driver/memory.hpp"

#include <algorithm>
#include <utility>

#include "core/text.hpp"
#include "cuda/driver/context.hpp"
#include "cuda/driver/once_map.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cuda {
namespace {

/// The default pool gives its memory back at each synchronisation, and its settings belong to the application.
/// It is null on a GPU that has no pools, as some virtual ones have not.
abi::MemoryPool workspace_pool(const PrimaryContext& context) {
  static auto& pools = *new OnceMap<DeviceKey, abi::MemoryPool>;
  return pools.get(context.key, [&]() -> abi::MemoryPool {
    const Driver& calls = context.calls();
    int has_pools = 0;
    check(calls.device_get_attribute(&has_pools, abi::DeviceAttribute::kMemoryPools, context.key.device),
          "reading the GPU's properties");
    if (has_pools == 0) return nullptr;
    const abi::PoolProperties properties{.device = context.key.device};
    abi::MemoryPool pool = nullptr;
    check(calls.pool_create(&pool, &properties), "creating the workspace pool");
    std::uint64_t kept_bytes = UINT64_MAX;
    check(calls.pool_set_attribute(pool, abi::PoolAttribute::kReleaseThreshold, &kept_bytes),
          "setting up the workspace pool");
    return pool;
  });
}

void check_allocation(abi::Result result, std::int64_t bytes, std::string_view purpose, int device) {
  if (result == abi::kSuccess) return;
  throw_driver_error(result, concat("allocating ", bytes, " bytes", purpose, " on GPU ", device));
}

}  // namespace

StreamWorkspace::StreamWorkspace(int device, void* stream, std::int64_t bytes) : stream_(stream) {
  if (bytes == 0) return;
  context_ = &primary_context(device);
  const ContextScope scope(*context_);
  const RelaxedCapture relaxed(context_->calls());
  const abi::MemoryPool pool = workspace_pool(*context_);
  if (pool == nullptr) {
    int capture_status = 0;
    check(scope->stream_is_capturing(stream, &capture_status), "asking whether a stream is being captured");
    if (capture_status != 0) {
      throw DeviceError(concat("GPU ", device,
                               " has no memory pools, so a captured call cannot allocate its workspace. ",
                               "Make a Plan, and give it workspace of your own."));
    }
    check_allocation(scope->allocate(&data_, bytes), bytes, " of workspace", device);
    return;
  }
  is_pooled_ = true;
  const abi::Result result = scope->allocate_async(&data_, bytes, pool, stream);
  // The pool would keep for good whatever it took from the device on the way to failing.
  if (result != abi::kSuccess) scope->pool_trim(pool, 0);
  check_allocation(result, bytes, " of workspace", device);
}

StreamWorkspace::~StreamWorkspace() {
  if (data_ == nullptr) return;
  release_in(*context_, [&](const Driver& calls) {
    const RelaxedCapture relaxed(calls);
    if (is_pooled_) {
      calls.free_async(data_, stream_);
    } else {
      calls.stream_synchronize(stream_);
      calls.free(data_);
    }
  });
}

DeviceMemory::DeviceMemory(int device, std::int64_t bytes) : context_(&primary_context(device)) {
  const ContextScope scope(*context_);
  check_allocation(scope->allocate(&data_, std::max<std::int64_t>(bytes, 1)), bytes, "", device);
}

DeviceMemory::DeviceMemory(DeviceMemory&& other) noexcept
    : context_(other.context_), data_(std::exchange(other.data_, nullptr)) {}

DeviceMemory& DeviceMemory::operator=(DeviceMemory&& other) noexcept {
  std::swap(context_, other.context_);
  std::swap(data_, other.data_);
  return *this;
}

DeviceMemory::~DeviceMemory() {
  if (data_ != nullptr) release_in(*context_, [&](const Driver& calls) { calls.free(data_); });
}

void copy(int device, void* to, const void* from, std::int64_t bytes, void* stream) {
  if (bytes == 0) return;
  const ContextScope scope(device);
  check(scope->copy_async(to, from, bytes, stream), "copying to or from the GPU");
  check(scope->stream_synchronize(stream), "waiting for a copy and the work before it");
}

void fill(int device, void* to, std::uint8_t value, std::int64_t bytes, void* stream) {
  if (bytes == 0) return;
  const ContextScope scope(device);
  check(scope->fill_async(to, value, bytes, stream), "filling GPU memory");
  check(scope->stream_synchronize(stream), "waiting for a fill and the work before it");
}

MemoryInfo memory_info(int device) {
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  check(ContextScope(device)->memory_get_info(&free_bytes, &total_bytes), "measuring GPU memory");
  return {static_cast<std::int64_t>(free_bytes), static_cast<std::int64_t>(total_bytes)};
}

}  // namespace einfuse::cuda
