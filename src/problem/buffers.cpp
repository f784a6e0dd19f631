#include <algorithm>

#include "core/integers.hpp"
#include "core/limits.hpp"
#include "einfuse/error.hpp"
#include "problem/problem.hpp"

namespace einfuse {

int Buffers::add_argument(int alignment) {
  buffers_.push_back({.alignment = std::min(alignment, kLargestAlignmentClass), .argument = arguments_++});
  return size() - 1;
}

int Buffers::add_temporary(std::int64_t bytes) { return add_temporary_at(bytes_in_use_, bytes); }

int Buffers::add_temporary_at(std::int64_t offset, std::int64_t bytes) {
  if (bytes > limits::kWorkspaceBytes - offset) {
    throw ValueError("the workspace is too large: its size overflows the limit of 2^60.");
  }
  buffers_.push_back({.alignment = kLargestAlignmentClass, .workspace_offset = offset, .bytes = bytes});
  bytes_in_use_ = std::max(bytes_in_use_, offset + round_up(bytes, kWorkspaceAlignment));
  workspace_bytes_ = std::max(workspace_bytes_, bytes_in_use_);
  return size() - 1;
}

int Buffers::alignment_of(const Tensor& tensor) const {
  const std::int64_t bits = (tensor.offset * size_of(tensor.type)) | (*this)[tensor.buffer].alignment;
  return static_cast<int>(bits & -bits);
}

}  // namespace einfuse
