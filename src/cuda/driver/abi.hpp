// The part of the CUDA driver's binary interface that einfuse uses, so that building needs no toolkit.
// tests/unit/cuda_abi_test.cpp compares it with cuda.h. A CUdevice is passed as the GPU's number, which is the value
// that cuDeviceGet gives it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace einfuse::cuda::abi {

using Result = int;
inline constexpr Result kSuccess = 0;
inline constexpr Result kInvalidValue = 1;
inline constexpr Result kOutOfMemory = 2;
inline constexpr Result kStubLibrary = 34;
inline constexpr Result kNoDevice = 100;

using Context = void*;
using Module = void*;
using Function = void*;
using Stream = void*;
using Event = void*;
using Graph = void*;
using GraphExec = void*;
using MemoryPool = void*;
using DevicePointer = void*;  ///< A 64-bit integer in cuda.h, which every supported platform passes like a pointer.

enum class DeviceAttribute : int {
  kClockKilohertz = 13,
  kMultiprocessors = 16,
  kMemoryClockKilohertz = 36,
  kMemoryBusBits = 37,
  kL2Bytes = 38,
  kCapabilityMajor = 75,
  kCapabilityMinor = 76,
  kSharedBytesPerBlockOptIn = 97,
  kMemoryPools = 115,
  kClusterLaunch = 120,
};

enum class FunctionAttribute : int { kMaxDynamicSharedBytes = 8 };
enum class CaptureMode : int { kGlobal = 0, kRelaxed = 2 };
enum class PoolAttribute : int { kReleaseThreshold = 4 };
inline constexpr unsigned kStreamNonBlocking = 1;

struct PoolProperties {
  int allocation_type = 1;  ///< Pinned.
  int handle_types = 0;
  int location_type = 1;  ///< A device.
  int device = 0;
  std::array<std::uint64_t, 9> unused{};
};

struct LaunchAttribute {
  enum class Id : int { kClusterDimension = 4, kProgrammaticStreamSerialization = 6 };
  Id id{};
  /// A cluster's x, y and z; or 1 in the first word to allow a dependent launch.
  alignas(8) std::array<unsigned, 16> value{};
};

struct LaunchConfig {
  std::array<unsigned, 3> grid{1, 1, 1};
  std::array<unsigned, 3> block{1, 1, 1};
  unsigned shared_bytes = 0;
  Stream stream = nullptr;
  const LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

struct alignas(128) TensorMap {
  std::array<std::uint64_t, 16> opaque;
};

enum class TensorMapType : int { kU8 = 0, kU16 = 1, kU32 = 2, kU64 = 4, kTf32 = 11 };
enum class Interleave : int { kNone = 0 };
enum class Swizzle : int { kNone = 0, k32Bytes = 1, k64Bytes = 2, k128Bytes = 3 };
enum class L2Promotion : int { kNone = 0, k64Bytes = 1, k128Bytes = 2, k256Bytes = 3 };
enum class OutOfBoundsFill : int { kZero = 0 };

}  // namespace einfuse::cuda::abi
