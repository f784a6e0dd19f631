// The files of device/, as the kernel compiler sees them.
#pragma once

#include <span>
#include <string_view>

namespace einfuse::cuda {

struct Header {
  const char* name;  ///< The path within device/.
  const char* text;
};

struct Headers {
  std::span<const Header> files;
  std::string_view digest;  ///< Changes whenever a name or a text does.
};

/// The copy that was built into the library.
Headers embedded_headers();

/// The embedded copy, or the directory that EINFUSE_DEVICE_SOURCES names, read once.
Headers device_headers();

}  // namespace einfuse::cuda
