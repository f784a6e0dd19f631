// What bench/fit needs to collect timings and to fit the cost model's rates. _core.pyi documents it.
#pragma once

#include <nanobind/nanobind.h>

namespace einfuse::python {

void define_fitting(nanobind::module_& module);

}  // namespace einfuse::python
