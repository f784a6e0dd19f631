#include "core/fork_guard.hpp"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace einfuse {
namespace {

std::atomic<int> guarded_threads = 0;
std::atomic<bool> closed = false;
thread_local int depth = 0;
thread_local bool has_closed = false;

/// Forks are rare, and a condition variable would be one more lock for the child to inherit.
template <class Condition>
void wait_until(Condition holds) {
  while (!holds()) std::this_thread::sleep_for(std::chrono::microseconds(100));
}

int own_share() { return depth > 0 ? 1 : 0; }

void reopen() {
  has_closed = false;
  closed = false;
}

void reopen_in_child() {
  guarded_threads = own_share();
  reopen();
}

[[maybe_unused]] const int registered = pthread_atfork(stop_other_threads, reopen, reopen_in_child);

}  // namespace

ForkGuard::ForkGuard(bool helps_guarded_thread) {
  if (depth++ > 0) return;
  ++guarded_threads;
  while (closed && !helps_guarded_thread && !has_closed) {
    --guarded_threads;
    wait_until([] { return !closed; });
    ++guarded_threads;
  }
}

ForkGuard::~ForkGuard() {
  if (--depth == 0) --guarded_threads;
}

bool ForkGuard::covers_this_thread() { return depth > 0; }

void stop_other_threads() {
  wait_until([] { return has_closed || !closed.exchange(true); });
  has_closed = true;
  wait_until([] { return guarded_threads == own_share(); });
}

}  // namespace einfuse
