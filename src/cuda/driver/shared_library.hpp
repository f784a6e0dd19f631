// Reads functions out of a library that was opened at run time.
#pragma once

#include <dlfcn.h>

#include <string_view>

#include "core/text.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cuda {

/// Why the last dlopen on this thread failed.
inline std::string_view loader_error() {
  const char* text = dlerror();
  return text != nullptr ? text : "unknown error";
}

template <class Function>
void bind_symbol(Function*& function, void* library, const char* symbol, std::string_view remedy) {
  void* address = dlsym(library, symbol);
  if (address == nullptr) throw DeviceError(concat(loader_error(), ". ", remedy));
  function = reinterpret_cast<Function*>(address);
}

}  // namespace einfuse::cuda
