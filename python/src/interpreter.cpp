#include "interpreter.hpp"

#include <pthread.h>

#include <atomic>
#include <thread>

#include "core/fork_guard.hpp"

namespace einfuse::python {
namespace {

// PyGILState_Ensure crashes once the interpreter is gone, so no thread may be on its way into it by then.
std::atomic<bool> is_ending = false;
std::atomic<int> entering_threads = 0;

void refuse_new_entries() {
  is_ending = true;
  const Unlocked unlocked;
  while (entering_threads > 0) std::this_thread::yield();
}

}  // namespace

Locked::Locked() {
  ++entering_threads;
  if (!is_ending) state_ = take_lock(PyGILState_Ensure);
  --entering_threads;
}

void prepare_for_exit() {
  pthread_atfork(nullptr, nullptr, [] { entering_threads = 0; });
  // The first runs while the interpreter is whole, and the second after it has gone.
  nanobind::module_::import_("atexit").attr("register")(nanobind::cpp_function(refuse_new_entries));
  Py_AtExit(stop_other_threads);
}

}  // namespace einfuse::python
