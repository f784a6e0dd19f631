// A Program prepared for one device: the interface that every back end implements.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "problem/problem.hpp"

namespace einfuse {

/// What may change from one run to the next.
struct Arguments {
  std::span<void* const> pointers;  ///< The address of each array's coordinate zero.
  std::span<const Number> scalars;
  void* workspace = nullptr;  ///< Aligned to Buffers::kWorkspaceAlignment; may be dirty.
  void* stream = nullptr;     ///< A CUstream; the CPU ignores it.

  [[nodiscard]] std::byte* address_of(const Buffers::Buffer& buffer) const {
    return buffer.argument >= 0 ? static_cast<std::byte*>(pointers[buffer.argument])
                                : static_cast<std::byte*>(workspace) + buffer.workspace_offset;
  }
  [[nodiscard]] Number value_of(const Scalar& scalar) const {
    return scalar.argument >= 0 ? scalars[scalar.argument] : scalar.fixed;
  }
};

/// Immutable and thread-safe. Running one never compiles, allocates device memory or synchronises.
class Executable {
 public:
  Executable() = default;
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  virtual ~Executable() = default;

  [[nodiscard]] virtual std::int64_t workspace_bytes() const = 0;
  /// One line per step.
  [[nodiscard]] virtual std::string explain() const = 0;
  virtual void run(const Arguments& arguments) const = 0;
};

}  // namespace einfuse
