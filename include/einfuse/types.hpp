// Element types, devices and precision settings.
#pragma once

#include <cstdint>
#include <string_view>

namespace einfuse {

enum class DType : std::uint8_t { kBool, kI8, kU8, kI32, kI64, kE4M3, kE5M2, kF16, kBF16, kF32, kF64, kC64, kC128 };

/// The bytes that one element takes.
int size_of(DType type);
/// The type's name in the epilogue language, such as "bf16".
std::string_view name_of(DType type);

struct Device {
  enum class Kind : std::uint8_t { kCpu, kCuda };
  Kind kind = Kind::kCpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {Kind::kCuda, index}; }
  bool operator==(const Device&) const = default;
};

/// What a product may trade for speed. Each is a permission: the CPU ignores them.
enum class Precision : std::uint8_t {
  kHighest,  ///< f32 operands are multiplied at f32 accuracy.
  kTf32,     ///< f32 operands may be rounded to TF32.
  kFast,     ///< As kTf32, and FP8 sums need not be promoted to f32.
};

}  // namespace einfuse
