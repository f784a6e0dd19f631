// How the machine reports a broken rule.
#pragma once

#include <string>

#include "core/text.hpp"
#include "emulator.hpp"

namespace einfuse::emulator {

/// Throws a Fault that also names the kernel, the running thread and its place in the source.
[[noreturn]] void throw_fault(const std::string& message);

template <class... Pieces>
// NOLINTNEXTLINE(performance-unnecessary-value-param): references would force hot variables into memory.
[[noreturn, gnu::cold, gnu::noinline]] void fail(Pieces... pieces) {
  throw_fault(concat(pieces...));
}

/// The caller's frames in a compiled kernel, innermost first, one per line; empty where binutils cannot tell.
std::string kernel_call_stack();

}  // namespace einfuse::emulator
