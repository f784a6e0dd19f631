#include "cpu/threads.hpp"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cfenv>
#include <charconv>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <fstream>
#include <mutex>
#include <string_view>
#include <system_error>
#include <thread>
#include <vector>

#include "core/integers.hpp"
#include "core/text.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cpu {
namespace {

// OpenBLAS is commonly built for no more callers at once.
constexpr int kMostThreads = 64;

int usable_processors() {
  cpu_set_t allowed;
  std::int64_t count =
      sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : std::thread::hardware_concurrency();
  // A container's quota may be far below the processors that it can see.
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    count = std::min(count, ceil_div(quota, period));
  }
  return static_cast<int>(std::clamp<std::int64_t>(count, 1, kMostThreads));
}

struct Job {
  const std::function<void(Tasks&)>& work;
  Tasks& tasks;
  int open_seats = 0;
  /// The caller's. A new thread would otherwise keep for good its maker's choice of flushing subnormal numbers to zero.
  std::fenv_t floating_point{};
  int running = 0;
  std::exception_ptr failure{};
  std::condition_variable finished{};
};

class Pool {
 public:
  /// Never destroyed: its threads sleep until the process ends, and a child of fork() has none of them.
  static Pool& instance() {
    static Pool* pool = [] {
      pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
      return new Pool;
    }();
    return *pool;
  }

  void run(Job& job) {
    std::unique_lock lock(mutex_);
    start_threads(job.open_seats);
    jobs_.push_back(&job);
    for (int seat = 0; seat < job.open_seats; ++seat) wake_.notify_one();
    take_part(job, lock);
    std::erase(jobs_, &job);
    job.finished.wait(lock, [&] { return job.running == 0; });
    if (job.failure) std::rethrow_exception(job.failure);
  }

 private:
  void start_threads(int wanted) {
    try {
      for (; threads_ < wanted; ++threads_) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      // The system allows no more threads. Those that exist do the work, and a later call tries again.
      return;
    }
  }

  static void take_part(Job& job, std::unique_lock<std::mutex>& lock) {
    ++job.running;
    lock.unlock();
    std::exception_ptr failure;
    try {
      job.work(job.tasks);
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    if (failure) job.failure = failure;
    if (--job.running == 0) job.finished.notify_one();
  }

  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      wake_.wait(lock, [&] { return !jobs_.empty(); });
      Job& job = *jobs_.front();
      if (--job.open_seats == 0) jobs_.erase(jobs_.begin());
      std::fesetenv(&job.floating_point);
      take_part(job, lock);
    }
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Job*> jobs_;  ///< Those with open seats.
  int threads_ = 0;
};

}  // namespace

int thread_limit() {
  const char* variable = std::getenv("EINFUSE_NUM_THREADS");
  const std::string_view text = variable != nullptr ? variable : "";
  if (text.empty()) {
    static const int processors = usable_processors();
    return processors;
  }
  int threads = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, threads).ptr != end || threads < 1) {
    throw ValueError(concat("EINFUSE_NUM_THREADS is \"", text,
                            "\", but must be a positive whole number. Unset it to use every processor."));
  }
  return std::min(threads, kMostThreads);
}

int enough_tasks() {
  static const auto processors = static_cast<int>(sysconf(_SC_NPROCESSORS_CONF));
  return std::clamp(processors, 2, 32);
}

void share(std::int64_t task_count, int threads, const std::function<void(Tasks&)>& work) {
  Tasks tasks(task_count);
  const int others = static_cast<int>(std::min<std::int64_t>(threads, task_count)) - 1;
  if (others <= 0) {
    work(tasks);
    return;
  }
  Job job{.work = work, .tasks = tasks, .open_seats = others};
  std::fegetenv(&job.floating_point);
  Pool::instance().run(job);
}

}  // namespace einfuse::cpu
