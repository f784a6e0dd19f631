// Compiles a kernel's source for the host, with the twins in place of device/ptx.
#pragma once

#include <string>

namespace einfuse::emulator {

/// Returns the path of a shared object that exports the kernel's Kernel record. It lies in the directory that
/// EINFUSE_EMULATOR_CACHE names (default: einfuse-emulator in the user's cache directory), under a checksum of the
/// compiler's options, the source and every file that it includes. Throws DeviceError with the compiler's messages.
std::string compile_for_host(const std::string& source);

}  // namespace einfuse::emulator
