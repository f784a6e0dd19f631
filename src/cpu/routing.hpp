// The integers of selectors, as the CPU reads, checks and sorts them.
#pragma once

#include <cstdint>

#include "problem/executable.hpp"

namespace einfuse::cpu {

/// An array of i32 or i64.
class Integers {
 public:
  Integers(const Tensor& tensor, const Buffers& buffers, const Arguments& arguments)
      : first_(arguments.address_of(buffers[tensor.buffer]) + tensor.offset * size_of(tensor.type)),
        is_wide_(tensor.type == DType::kI64) {}

  std::int64_t operator[](std::int64_t offset) const {
    return is_wide_ ? static_cast<const std::int64_t*>(first_)[offset]
                    : static_cast<const std::int32_t*>(first_)[offset];
  }

 private:
  const void* first_;
  bool is_wide_;
};

/// Throws a ValueError that names the first integer that does not meet it.
void check(const Requirement& requirement, const Buffers& buffers, const Arguments& arguments);

void sort(const Sorting& sorting, const Buffers& buffers, const Arguments& arguments);

}  // namespace einfuse::cpu
