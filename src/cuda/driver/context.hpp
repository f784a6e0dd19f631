// The primary context of a GPU, which the CUDA runtime and every framework share.
#pragma once

#include "cuda/driver/driver.hpp"

namespace einfuse::cuda {

/// Names one GPU of one driver table: the key of whatever is remembered per GPU.
struct DeviceKey {
  const Driver* calls = nullptr;
  int device = 0;

  auto operator<=>(const DeviceKey&) const = default;
};

struct PrimaryContext {
  DeviceKey key;
  abi::Context handle = nullptr;

  [[nodiscard]] const Driver& calls() const { return *key.calls; }
};

/// Throws DeviceError if there is no such GPU.
void require_device(int device);

/// The context is retained, and the result lives, as long as the process.
const PrimaryContext& primary_context(int device);

/// Makes a context current on this thread, then puts back what was.
class ContextScope {
 public:
  explicit ContextScope(const PrimaryContext& context);
  explicit ContextScope(int device) : ContextScope(primary_context(device)) {}
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

  const Driver* operator->() const { return &calls_; }

 private:
  const Driver& calls_;
  bool pushed_ = false;
};

/// Lets this thread make set-up calls that would otherwise invalidate a stream capture, its own or another thread's.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const Driver& calls) : calls_(calls) { calls_.exchange_capture_mode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { calls_.exchange_capture_mode(&mode_); }

 private:
  const Driver& calls_;
  abi::CaptureMode mode_ = abi::CaptureMode::kRelaxed;
};

/// Calls `release` with the driver's table while the context is current. It is for destructors, so it reports no
/// failure: a context that cannot be entered has already lost what it owned.
template <class Release>
void release_in(const PrimaryContext& context, Release release) noexcept {
  try {
    const ContextScope scope(context);
    release(context.calls());
  } catch (...) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace einfuse::cuda
