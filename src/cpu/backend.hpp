// The CPU back end.
#pragma once

#include <memory>

#include "problem/executable.hpp"

namespace einfuse::cpu {

std::unique_ptr<Executable> prepare(Program program);

}  // namespace einfuse::cpu
