#include "core/types.hpp"

#include <algorithm>
#include <array>

namespace einfuse {
namespace {

struct TypeRow {
  std::string_view name;
  int bytes;
};

constexpr std::array<TypeRow, 13> kTypes{{{"bool", 1},
                                          {"i8", 1},
                                          {"u8", 1},
                                          {"i32", 4},
                                          {"i64", 8},
                                          {"e4m3", 1},
                                          {"e5m2", 1},
                                          {"f16", 2},
                                          {"bf16", 2},
                                          {"f32", 4},
                                          {"f64", 8},
                                          {"c64", 8},
                                          {"c128", 16}}};

}  // namespace

int size_of(DType type) { return kTypes.at(static_cast<std::size_t>(type)).bytes; }
std::string_view name_of(DType type) { return kTypes.at(static_cast<std::size_t>(type)).name; }

std::optional<DType> type_named(std::string_view name) {
  const auto* row = std::ranges::find(kTypes, name, &TypeRow::name);
  if (row == kTypes.end()) return std::nullopt;
  return static_cast<DType>(row - kTypes.begin());
}

DType promote(DType first, DType second) {
  if (is_complex(first) || is_complex(second)) return complex_of(promote(real_part_of(first), real_part_of(second)));
  const DType wider = std::max(first, second);
  if (first == DType::kBool || second == DType::kBool) return is_fp8(wider) ? DType::kBF16 : wider;
  if (std::min(first, second) == DType::kI64 && is_floating(wider)) return DType::kF64;
  if (is_floating(first) != is_floating(second)) return is_fp8(wider) ? DType::kBF16 : wider;
  if (size_of(first) != size_of(second)) return wider;
  return size_of(first) == 2 && first != second ? DType::kF32 : first;
}

}  // namespace einfuse
