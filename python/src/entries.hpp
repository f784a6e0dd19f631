// The ways to run a call: each looks up a bound pass, and launches it. _core.pyi documents them.
#pragma once

#include <nanobind/nanobind.h>

namespace einfuse::python {

void define_entries(nanobind::module_& module);

}  // namespace einfuse::python
