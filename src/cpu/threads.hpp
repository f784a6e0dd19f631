// The CPU back end's threads. Any number of callers may use them at once, and a forked child starts its own.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>

namespace einfuse::cpu {

/// EINFUSE_NUM_THREADS, or else OMP_NUM_THREADS, or else the processors that this process may use.
int thread_limit();

/// Into how many tasks work is worth cutting. It depends on the machine, and on no setting of the process.
int enough_tasks();

/// Hands out each of the numbers below `count` once.
class Tasks {
 public:
  explicit Tasks(std::int64_t count) : count_(count) {}

  std::optional<std::int64_t> next() {
    const std::int64_t task = next_.fetch_add(1, std::memory_order_relaxed);
    return task < count_ ? std::optional(task) : std::nullopt;
  }

 private:
  std::int64_t count_;
  std::atomic<std::int64_t> next_ = 0;
};

/// Runs `work` on the calling thread and on as many idle ones as make `threads`. Each takes tasks until none is left.
/// Returns when all have finished, and throws what any of them threw.
void share(std::int64_t task_count, int threads, const std::function<void(Tasks&)>& work);

/// While it exists, long work that this thread has started calls `check` on it, about 20 times a second. An exception
/// from `check` ends the work.
class InterruptScope {
 public:
  explicit InterruptScope(void (*check)());
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  void (*outer_)();
};

/// Work calls it every few milliseconds. It throws if the work is interrupted, or has failed on another thread.
void poll_for_stop();

}  // namespace einfuse::cpu
