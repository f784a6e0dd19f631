// What the emulator keeps in a tensor map's 128 opaque bytes.
#pragma once

#include <array>

#include "cuda/driver/abi.hpp"
#include "instructions.hpp"

namespace einfuse::emulator {

struct TensorMap {
  static constexpr int kLargestRank = 5;
  static constexpr u64 kTag = 0x70614D726F736E54;

  u64 tag = kTag;
  GlobalAddress address = 0;
  std::array<i64, kLargestRank> extents{1, 1, 1, 1, 1};
  std::array<i64, kLargestRank> byte_strides{};  ///< The first is the element's size.
  std::array<u16, kLargestRank> box{1, 1, 1, 1, 1};
  u8 rank = 0;
  u8 swizzle_bytes = 0;
  bool round_to_tf32 = false;

  [[nodiscard]] int element_bytes() const { return static_cast<int>(byte_strides[0]); }
  [[nodiscard]] int row_bytes() const { return box[0] * element_bytes(); }
  [[nodiscard]] i64 rows() const { return i64{box[1]} * box[2] * box[3] * box[4]; }
};
static_assert(sizeof(TensorMap) <= sizeof(cuda::abi::TensorMap));

/// cuTensorMapEncodeTiled. Where the driver returns an error code, this throws a Fault that names the rule.
cuda::abi::Result encode_tensor_map(cuda::abi::TensorMap* encoded, cuda::abi::TensorMapType type, std::uint32_t rank,
                                    void* address, const std::uint64_t* extents, const std::uint64_t* byte_strides,
                                    const std::uint32_t* box, const std::uint32_t* element_strides,
                                    cuda::abi::Interleave interleave, cuda::abi::Swizzle swizzle,
                                    cuda::abi::L2Promotion promotion, cuda::abi::OutOfBoundsFill fill);

}  // namespace einfuse::emulator
