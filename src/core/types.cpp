#include "einfuse/types.hpp"

#include <array>

namespace einfuse {
namespace {

struct TypeRow {
  std::string_view name;
  int bytes;
};

constexpr std::array<TypeRow, 13> kTypes{{{"bool", 1}, {"i8", 1}, {"u8", 1}, {"i32", 4}, {"i64", 8}, {"e4m3", 1},
                                          {"e5m2", 1}, {"f16", 2}, {"bf16", 2}, {"f32", 4}, {"f64", 8}, {"c64", 8},
                                          {"c128", 16}}};

}  // namespace

int size_of(DType type) { return kTypes.at(static_cast<std::size_t>(type)).bytes; }
std::string_view name_of(DType type) { return kTypes.at(static_cast<std::size_t>(type)).name; }

}  // namespace einfuse
