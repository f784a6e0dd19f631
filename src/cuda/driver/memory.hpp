// Device memory. A stream is a CUstream of the device's primary context; null is the default stream.
#pragma once

#include <cstdint>

namespace einfuse::cuda {

struct PrimaryContext;

/// Memory for the work that is queued on `stream` while this object lives. It is allocated and freed in stream
/// order, can be captured in a graph, and comes from a pool that keeps what is freed. Zero bytes cost nothing.
/// On a GPU without pools it is a plain allocation, whose release waits for the stream.
class StreamWorkspace {
 public:
  StreamWorkspace(int device, void* stream, std::int64_t bytes);
  StreamWorkspace(const StreamWorkspace&) = delete;
  StreamWorkspace& operator=(const StreamWorkspace&) = delete;
  ~StreamWorkspace();

  [[nodiscard]] void* data() const { return data_; }

 private:
  const PrimaryContext* context_ = nullptr;
  void* stream_;
  void* data_ = nullptr;
  bool is_pooled_ = false;
};

/// An allocation, aligned to 256 bytes.
class DeviceMemory {
 public:
  DeviceMemory() = default;
  DeviceMemory(int device, std::int64_t bytes);
  DeviceMemory(DeviceMemory&& other) noexcept;
  DeviceMemory& operator=(DeviceMemory&& other) noexcept;
  ~DeviceMemory();

  [[nodiscard]] void* data() const { return data_; }

 private:
  const PrimaryContext* context_ = nullptr;
  void* data_ = nullptr;
};

/// Copies in any direction after the work on `stream`, and waits for the copy.
void copy(int device, void* to, const void* from, std::int64_t bytes, void* stream = nullptr);
/// Sets every byte after the work on `stream`, and waits for that.
void fill(int device, void* to, std::uint8_t value, std::int64_t bytes, void* stream = nullptr);

struct MemoryInfo {
  std::int64_t free_bytes = 0;
  std::int64_t total_bytes = 0;
};
MemoryInfo memory_info(int device);

}  // namespace einfuse::cuda
