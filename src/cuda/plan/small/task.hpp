// A product as the kernel of device/small/product.hpp takes it.
#pragma once

#include <array>
#include <optional>

#include "cuda/plan/context.hpp"

namespace einfuse::cuda::small {

/// The arrays that pass through shared memory.
enum Role : std::uint8_t { kLeft, kRight, kSums };
constexpr std::array<Role, 2> kOperands{kLeft, kRight};
constexpr std::array<Role, 3> kRoles{kLeft, kRight, kSums};
template <class Value>
using PerRole = std::array<Value, 3>;

struct Task {
  /// The operands; and the sums, with the strides of the first output. Each may be complex.
  PerRole<Tensor> tensors;
  PerRole<std::vector<int>> orders;  ///< The modes that each has, the fastest first.
  PerRole<double> bytes;             ///< In global memory. Those of the sums are the outputs'.
  bool conjugates_a = false;
  ModeLists modes;
  /// The epilogue over the product's modes. Its first input stands for the sums.
  Problem finish;
  const Buffers* buffers = nullptr;

  [[nodiscard]] std::int64_t extent(int mode) const { return finish.extents[mode]; }
  [[nodiscard]] int element_bytes(Role role) const { return size_of(tensors[role].type); }
};

/// There is none if the kernel cannot run the problem.
std::optional<Task> task_of(const Problem& problem, const Buffers& buffers);

/// Whether the product is of a kind that tensor-core tiles or the memory-source kernels serve badly.
bool is_promising(const Problem& problem);

}  // namespace einfuse::cuda::small
