// Turns Python's arguments into the library's calls.
#pragma once

#include "arguments.hpp"
#include "einfuse/plan.hpp"

namespace einfuse::python {

/// The call that `arguments.function()` names.
Call call_from(const Arguments& arguments, void* stream);

}  // namespace einfuse::python
