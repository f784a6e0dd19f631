// Lets long work, which runs without the interpreter lock, report to Python and be interrupted.
#pragma once

#include <nanobind/nanobind.h>

namespace einfuse::python {

/// `progress` is a Python function or None, and outlives the result. Any thread may call the result.
inline auto reporter(nanobind::handle progress) {
  return [progress](auto... news) {
    const nanobind::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
    if (!progress.is_none()) progress(news...);
  };
}

}  // namespace einfuse::python
