// Tuning, in plain Python values. _core.pyi documents them.
#pragma once

#include "api/prepared.hpp"
#include "arguments.hpp"

namespace einfuse::python {

nb::tuple tuning_of(const api::Job& job, int candidates, bool store, nb::handle progress);
nb::list candidates_of(const api::Job& job, int count);

}  // namespace einfuse::python
