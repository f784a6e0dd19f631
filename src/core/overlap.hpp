// Whether strided arrays share memory.
#pragma once

#include <cstdint>
#include <vector>

#include "einfuse/view.hpp"

namespace einfuse {

/// The bytes that an array covers, wherever it lies.
class Footprint {
 public:
  /// It covers nothing.
  Footprint() = default;
  /// The view is normalised.
  explicit Footprint(const ConstView& view);

  [[nodiscard]] bool empty() const { return end_ == begin_; }
  /// False only if no two elements share a byte.
  [[nodiscard]] bool may_overlap_itself() const;

  /// False only if the arrays, with their coordinates zero at these addresses, share no byte.
  [[nodiscard]] bool may_overlap(const void* address, const Footprint& other, const void* other_address) const {
    const auto distance = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(other_address) -
                                                    reinterpret_cast<std::uintptr_t>(address));
    if (distance >= end_ - other.begin_ || distance <= begin_ - other.end_ || empty() || other.empty()) return false;
    return may_interleave(other, distance);
  }

  /// A positive stride in bytes, taken from 0 to `steps` times.
  struct Walk {
    std::int64_t stride = 0;
    std::int64_t steps = 0;
  };

 private:
  [[nodiscard]] bool may_interleave(const Footprint& other, std::int64_t distance) const;

  std::int64_t begin_ = 0;  ///< In bytes from coordinate zero.
  std::int64_t end_ = 0;
  std::vector<Walk> walks_;  ///< From the lowest byte: first within an element, then by rising stride.
};

}  // namespace einfuse
