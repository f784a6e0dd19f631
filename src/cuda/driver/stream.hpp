// Streams, timing and graph capture, for tuning, the command line and the tests.
#pragma once

#include <functional>
#include <memory>

#include "cuda/driver/abi.hpp"

namespace einfuse::cuda {

/// Waits for the work on a CUstream; null is the default stream.
void synchronize(int device, void* stream);
/// Waits for the work on every stream.
void synchronize(int device);

/// A stream that does not wait for the default stream.
class Stream {
 public:
  explicit Stream(int device);

  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] void* handle() const { return handle_.get(); }
  void synchronize() const { cuda::synchronize(device_, handle()); }

 private:
  int device_;
  std::shared_ptr<void> handle_;
};

/// The seconds that the GPU spends on the work that `enqueue` puts on `stream`, measured between two events.
double seconds_on(const Stream& stream, const std::function<void()>& enqueue);

/// The work that `enqueue` puts on `stream`, recorded as a CUDA graph and not yet run.
class CapturedGraph {
 public:
  /// While a capture in the global mode lasts, calls such as cudaMalloc fail on every thread of the process.
  CapturedGraph(const Stream& stream, const std::function<void()>& enqueue,
                abi::CaptureMode mode = abi::CaptureMode::kGlobal);

  void launch(const Stream& stream) const;

 private:
  std::shared_ptr<void> executable_;
};

}  // namespace einfuse::cuda
