// Keeps fork() and the end of the process away from code that holds a lock, ours or a library's.
#pragma once

namespace einfuse {

/// While one exists, another thread's fork() waits, so a child never inherits a lock whose owner it lacks. Guards nest.
/// Guarded code must not call back into the host program, which may be waiting in fork() with a lock of its own.
class ForkGuard {
 public:
  /// A helper of a guarded thread passes true. It must not give way to a fork(), which waits for that thread.
  explicit ForkGuard(bool helps_guarded_thread = false);
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();

  [[nodiscard]] static bool covers_this_thread();
};

/// Waits until no other thread is guarded, and from then on stops each that tries to be. For a process that is about
/// to unload OpenBLAS and NVRTC under threads that it has not joined.
void stop_other_threads();

}  // namespace einfuse
