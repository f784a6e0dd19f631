// What must hold of every Program, whatever text it came from.
#pragma once

#include <string_view>

#include "problem/problem.hpp"

namespace einfuse::fuzz {

/// Ends the process unless the rule holds, which makes libFuzzer keep the input.
void require(bool holds, std::string_view rule);

void check_soundness(const Program& program);

}  // namespace einfuse::fuzz
