// Lets long work run without the interpreter lock, report to Python and be interrupted.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <optional>

namespace einfuse::python {

/// Python ends a thread that asks for the lock during shutdown by unwinding its stack, which a destructor or a
/// `catch (...)` turns into an abort. Such a thread sleeps here until the process ends. Any Python code
/// may give up the lock and ask for it again.
template <class Take>
auto take_lock(Take take) {
  try {
    return take();
  } catch (const __cxxabiv1::__forced_unwind&) {
    while (true) pause();
  }
}

/// Gives up the interpreter lock for a scope.
class Unlocked {
 public:
  Unlocked() : state_(PyEval_SaveThread()) {}
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() {
    take_lock([&] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_;
};

/// Holds the interpreter lock for a scope, on any thread. It is false, and holds nothing, once Python has begun to end.
class Locked {
 public:
  Locked();
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked() {
    if (state_) PyGILState_Release(*state_);
  }

  explicit operator bool() const { return state_.has_value(); }

 private:
  std::optional<PyGILState_STATE> state_;
};

/// Daemon threads may still be inside calls when Python ends. This keeps them from what is then taken down.
void prepare_for_exit();

/// Runs Python's signal handlers, and throws what they raise, such as KeyboardInterrupt.
inline void check_signals() {
  const Locked locked;
  if (locked && PyErr_CheckSignals() != 0) throw nanobind::python_error();
}

/// `progress` is a Python function or None, and outlives the result. Any thread may call the result.
inline auto reporter(nanobind::handle progress) {
  return [progress](auto... news) {
    check_signals();
    const Locked locked;
    if (locked && !progress.is_none()) take_lock([&] { progress(news...); });
  };
}

}  // namespace einfuse::python
