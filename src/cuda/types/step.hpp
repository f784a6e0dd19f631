// One kernel launch, as plain data: the planner's output, and all that the launcher needs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cuda/types/work.hpp"
#include "problem/problem.hpp"

namespace einfuse::cuda {

/// So many bytes into a buffer.
struct Address {
  int buffer = 0;
  std::int64_t byte_offset = 0;
};

/// A tiled TMA descriptor. Dimension 0 is contiguous; reads out of range give zero.
struct TensorMapSpec {
  Address address;
  int element_bytes = 0;
  bool round_to_tf32 = false;
  std::vector<std::int64_t> extents{};
  std::vector<std::int64_t> byte_strides{};  ///< Of dimensions 1 and up.
  std::vector<int> box{};
  int swizzle_bytes = 0;       ///< 0, 32, 64 or 128.
  int l2_promotion_bytes = 0;  ///< 0, 64, 128 or 256.
};

/// Every kernel takes one parameter, aligned to 64 bytes: its tensor maps of 128 bytes each, then its 64-bit words.
struct Step {
  struct PointerWord {
    int word = 0;
    Address address;
  };
  /// The value lies in the word's low bytes, in the computing type `type`; the other bytes are zero.
  struct ScalarWord {
    int word = 0;
    Scalar scalar;
    DType type = DType::kF32;
  };

  std::string description;   ///< One line for `explain`.
  std::string name;          ///< The kernel's extern "C" name.
  std::string source;        ///< Includes files of device/ by their paths within it.
  std::string architecture;  ///< As NVRTC names it: "sm_90a".

  std::int64_t blocks = 1;  ///< A multiple of `cluster`, under 2^31.
  int threads = 0;
  int cluster = 1;
  int shared_bytes = 0;  ///< Dynamic.
  bool dependent_launch = false;

  std::vector<TensorMapSpec> tensor_maps;
  std::vector<std::int64_t> words;  ///< The launcher overwrites those that `pointers` and `scalars` name.
  std::vector<PointerWord> pointers;
  std::vector<ScalarWord> scalars;
};

struct Steps {
  Buffers buffers;  ///< The program's, and the temporaries that the steps add.
  std::vector<Step> steps;
  std::vector<Work> work{};
  double estimated_seconds = 0;  ///< For that work.
  std::vector<std::string> warnings{};
  std::string tuning{};  ///< Which stored winner the steps follow, if any.
};

}  // namespace einfuse::cuda
