#include "machine/tensor_map.hpp"

#include <cstring>

#include "machine/fault.hpp"
#include "machine/global_memory.hpp"

namespace einfuse::emulator {
namespace {

namespace abi = cuda::abi;

template <class... Pieces>
void require(bool condition, Pieces... rule) {
  if (!condition) fail("tensor map: ", rule...);
}

int size_of(abi::TensorMapType type) {
  switch (type) {
    case abi::TensorMapType::kU8:
      return 1;
    case abi::TensorMapType::kU16:
      return 2;
    case abi::TensorMapType::kU32:
    case abi::TensorMapType::kTf32:
      return 4;
    case abi::TensorMapType::kU64:
      return 8;
  }
  fail("tensor map: element type ", static_cast<int>(type), " is not emulated");
}

void check_box(const TensorMap& map) {
  const int row = map.row_bytes();
  const int span = map.swizzle_bytes;
  require(row % 16 == 0, "the box's rows have ", row, " bytes, not a multiple of 16");
  require(span == 0 || row <= span, "the box's rows have ", row, " bytes, more than the swizzle's ", span);
  require(row * map.rows() <= 228 << 10, "the box has ", row * map.rows(), " bytes, more than shared memory");
}

}  // namespace

abi::Result encode_tensor_map(abi::TensorMap* encoded, abi::TensorMapType type, std::uint32_t rank, void* address,
                              const std::uint64_t* extents, const std::uint64_t* byte_strides, const std::uint32_t* box,
                              const std::uint32_t* element_strides, abi::Interleave interleave, abi::Swizzle swizzle,
                              abi::L2Promotion promotion, abi::OutOfBoundsFill fill) {
  require(global_address(encoded) % 64 == 0, "the map itself is not aligned to 64 bytes");
  require(rank >= 1 && rank <= TensorMap::kLargestRank, "the rank is ", rank, ", not 1 to 5");
  require(address != nullptr && global_address(address) % 16 == 0, "the address is null or not a multiple of 16");
  require(byte_strides != nullptr, "the strides are null, which the driver refuses even for rank 1");
  require(static_cast<u32>(swizzle) <= 3 && static_cast<u32>(promotion) <= 3, "an unknown swizzle or L2 promotion");
  require(interleave == abi::Interleave::kNone && fill == abi::OutOfBoundsFill::kZero,
          "interleaving and NaN fill are not emulated");

  TensorMap map{.address = global_address(address),
                .byte_strides = {size_of(type)},
                .rank = static_cast<u8>(rank),
                .swizzle_bytes = static_cast<u8>(swizzle == abi::Swizzle::kNone ? 0 : 16 << static_cast<int>(swizzle)),
                .round_to_tf32 = type == abi::TensorMapType::kTf32};
  for (u32 at = 0; at < rank; ++at) {
    require(extents[at] >= 1 && extents[at] <= u64{1} << 32, "extent ", at, " is ", extents[at], ", not 1 to 2^32");
    require(box[at] >= 1 && box[at] <= 256, "the box's extent ", at, " is ", box[at], ", not 1 to 256");
    require(element_strides[at] == 1, "element strides other than 1 are not emulated");
    map.extents[at] = static_cast<i64>(extents[at]);
    map.box[at] = box[at];
    if (at == 0) continue;
    const u64 stride = byte_strides[at - 1];
    require(stride % 16 == 0 && stride < u64{1} << 40, "stride ", at, " is ", static_cast<i64>(stride),
            " bytes, not a multiple of 16 from 0 to under 2^40");
    map.byte_strides[at] = static_cast<i64>(stride);
  }
  check_box(map);
  *encoded = {};
  std::memcpy(encoded->opaque.data(), &map, sizeof(map));
  return abi::kSuccess;
}

}  // namespace einfuse::emulator
