// What goes into the kernel compiler and what comes out.
#pragma once

#include <compare>
#include <string>

namespace einfuse::cuda {

struct KernelSource {
  std::string name;          ///< The kernel's extern "C" name.
  std::string text;          ///< Includes files of device/ by their paths within it.
  std::string architecture;  ///< As NVRTC names it: "sm_90a".

  auto operator<=>(const KernelSource&) const = default;
};

struct Cubin {
  std::string image;
  std::string log;       ///< With ptxas's report of registers and spills.
  std::string compiler;  ///< Such as "NVRTC 13.0".
};

}  // namespace einfuse::cuda
