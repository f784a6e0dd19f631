// An array placed on the device under test. This is the one file here that calls the library.
#pragma once

#include <algorithm>

#include "cuda/driver/memory.hpp"
#include "einfuse/view.hpp"
#include "reference/array.hpp"
#include "reference/elements.hpp"

namespace einfuse::reference {

class Resident {
 public:
  Resident(Array array, Device device) : host_(std::move(array)), device_(device) {
    if (on_gpu() && !host_.bytes.empty()) memory_ = cuda::DeviceMemory(device.index, std::ssize(host_.bytes));
    upload();
  }

  /// On the CPU this is the very memory that view() names.
  [[nodiscard]] Array& host() { return host_; }
  [[nodiscard]] View view() {
    std::byte* const first = on_gpu() ? static_cast<std::byte*>(memory_.data()) : host_.bytes.data();
    return {first + host_.origin * bytes_of(host_.type), host_.type, device_, host_.extents, host_.strides};
  }

  void upload() { copy(memory_.data(), host_.bytes.data()); }
  /// Waits for the default stream only.
  const Array& download() {
    copy(host_.bytes.data(), memory_.data());
    return host_;
  }

 private:
  [[nodiscard]] bool on_gpu() const { return device_.kind == Device::Kind::kCuda; }
  void copy(void* to, const void* from) const {
    if (memory_.data() != nullptr) cuda::copy(device_.index, to, from, std::ssize(host_.bytes));
  }

  Array host_;
  Device device_;
  cuda::DeviceMemory memory_;
};

/// A plan's workspace, dirty, with a margin after it.
class Workspace {
 public:
  Workspace(std::int64_t bytes, Device device) : memory_(dirt(bytes + 2 * kAlignment), device) {}

  [[nodiscard]] void* data() {
    auto* const first = static_cast<std::byte*>(memory_.view().data);
    return first + -reinterpret_cast<std::uintptr_t>(first) % kAlignment;
  }
  [[nodiscard]] bool margin_intact() {
    const std::vector<std::byte>& bytes = memory_.download().bytes;
    return std::count(bytes.end() - kAlignment, bytes.end(), std::byte{0xff}) == kAlignment;
  }

 private:
  static constexpr std::int64_t kAlignment = 256;

  static Array dirt(std::int64_t bytes) {
    Array array = Array::dense(DType::kU8, {bytes});
    array.dirty();
    return array;
  }

  Resident memory_;
};

}  // namespace einfuse::reference
