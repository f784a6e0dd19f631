#include "cuda/jit/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <exception>
#include <optional>
#include <system_error>
#include <thread>
#include <vector>
#include "core/fork_guard.hpp"

namespace einfuse::cuda {

void for_each_in_parallel(std::size_t count, const std::function<void(std::size_t)>& job) {
  std::atomic<std::size_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  const bool is_guarded = ForkGuard::covers_this_thread();
  const auto work = [&] {
    std::optional<ForkGuard> guard;
    if (is_guarded) guard.emplace(true);
    for (std::size_t index = next++; index < count && !failed; index = next++) {
      try {
        job(index);
      } catch (...) {
        if (!failed.exchange(true)) failure = std::current_exception();
      }
    }
  };
  {
    const std::size_t threads = count > 1 ? std::min<std::size_t>(count, std::thread::hardware_concurrency()) : 1;
    std::vector<std::jthread> others;
    try {
      while (others.size() + 1 < threads) others.emplace_back(work);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the threads that did start do all the jobs.
    }
    work();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace einfuse::cuda
