// What einfuse.torch needs to know about a call in order to trace, shard and count it. _core.pyi documents it.
#pragma once

#include <nanobind/nanobind.h>

namespace einfuse::python {

void define_outline(nanobind::module_& module);

}  // namespace einfuse::python
