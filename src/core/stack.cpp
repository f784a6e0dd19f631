#include "core/stack.hpp"

#include <pthread.h>

#include <cstdint>
#include <exception>
#include <system_error>

#include "core/fork_guard.hpp"
#include "core/text.hpp"
#include "einfuse/error.hpp"

namespace einfuse {
namespace {

constexpr std::size_t kAmpleBytes = std::size_t{3} << 19;
constexpr std::size_t kNewStackBytes = std::size_t{16} << 20;

struct Stack {
  std::uintptr_t lowest = 0;
  std::size_t bytes = 0;
};

Stack stack_of_this_thread() {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* lowest = nullptr;
  std::size_t bytes = 0;
  pthread_attr_getstack(&attributes, &lowest, &bytes);
  pthread_attr_destroy(&attributes);
  return {reinterpret_cast<std::uintptr_t>(lowest), bytes};
}

struct Job {
  const std::function<void()>& work;
  bool is_guarded;
  std::exception_ptr failure{};
};

void* run_job(void* address) {
  Job& job = *static_cast<Job*>(address);
  try {
    const ForkGuard guard(job.is_guarded);
    job.work();
  } catch (...) {
    job.failure = std::current_exception();
  }
  return nullptr;
}

}  // namespace

bool has_ample_stack() {
  thread_local const Stack stack = stack_of_this_thread();
  // A fibre runs outside its thread's stack, on one of unknown size.
  const std::uintptr_t room = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) - stack.lowest;
  return room >= kAmpleBytes && room <= stack.bytes;
}

void run_on_ample_stack(const std::function<void()>& work) {
  Job job{.work = work, .is_guarded = ForkGuard::covers_this_thread()};
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kNewStackBytes);
  pthread_t thread{};
  const int error = pthread_create(&thread, &attributes, run_job, &job);
  pthread_attr_destroy(&attributes);
  if (error != 0) {
    throw DeviceError(concat("this thread's stack is too small to plan a call, and no other thread can be started: ",
                             std::generic_category().message(error), "."));
  }
  pthread_join(thread, nullptr);
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace einfuse
