// Checks of one array's extents, strides and address.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "einfuse/view.hpp"

namespace einfuse {

/// The product of the extents other than 0. Throws, naming `what`, if that many elements would take too many bytes.
std::int64_t checked_count(std::span<const std::int64_t> extents, int element_bytes, std::string_view what);

bool is_empty(std::span<const std::int64_t> extents);

/// The view with its strides written out, and 0 where they cannot matter. Throws if it describes no array.
ConstView normalized(ConstView view, std::string_view name);

/// The largest power of two, up to 16, that divides the address.
inline int alignment_class(const void* address) {
  const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(address) | 16U;
  return static_cast<int>(bits & (~bits + 1));
}

}  // namespace einfuse
