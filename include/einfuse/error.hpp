// The exceptions that einfuse throws.
#pragma once

#include <stdexcept>

namespace einfuse {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A spec, an epilogue, a shape, an overlap or an option is wrong. Nothing was written.
class ValueError : public Error {
 public:
  using Error::Error;
};

/// An argument is of the wrong kind or element type. Nothing was written.
class TypeError : public Error {
 public:
  using Error::Error;
};

/// The GPU, its driver, the kernel compiler or the system failed, is missing or is out of memory.
class DeviceError : public Error {
 public:
  using Error::Error;
};

}  // namespace einfuse
