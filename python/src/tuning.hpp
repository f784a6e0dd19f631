// Tuning, in plain Python values. _core.pyi documents them.
#pragma once

#include "arguments.hpp"
#include "einfuse/plan.hpp"

namespace einfuse::python {

nb::tuple tuning_of(const Call& call, const std::vector<View>& outputs, int candidates, bool store,
                    nb::handle progress);
nb::list candidates_of(const Call& call, int count);

}  // namespace einfuse::python
