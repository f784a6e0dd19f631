// Gives recursive code the stack that it needs, whatever thread calls it.
#pragma once

#include <functional>
#include <optional>
#include <utility>

namespace einfuse {

/// Whether this thread has room left for the deepest epilogue that the limits allow, and for NVRTC.
bool has_ample_stack();

/// Runs `work` on a new thread with a large stack, waits for it, and throws what it threw.
void run_on_ample_stack(const std::function<void()>& work);

/// The value of `work()`, which runs on another thread if this one's stack is small.
template <class Work>
auto with_ample_stack(Work work) {
  if (has_ample_stack()) return work();
  std::optional<decltype(work())> result;
  run_on_ample_stack([&] { result.emplace(work()); });
  return std::move(*result);
}

}  // namespace einfuse
