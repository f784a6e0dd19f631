// Any spec is refused with an Error, or lowers to a sound Program. The first byte chooses types and extents.
#include <algorithm>
#include <array>
#include <string_view>

#include "contract.hpp"

namespace {

using einfuse::DType;

/// Operands that fit the spec where it is well formed, so that the search gets past the first checks.
std::vector<einfuse::ConstView> operands_for(std::string_view spec, unsigned choice) {
  constexpr std::array<std::int64_t, 7> kExtents{2, 3, 5, 1, 8, 0, std::int64_t{1} << 21};
  constexpr std::array kTypes{DType::kF16, DType::kI8, DType::kC64, DType::kE4M3, DType::kF64};
  std::vector<einfuse::ConstView> operands{{.type = kTypes[choice % kTypes.size()]}};
  for (const unsigned char character : spec.substr(0, spec.find('-'))) {
    if (character == ',') {
      operands.push_back({.type = kTypes[(choice + (choice >> 7U) * operands.size()) % kTypes.size()]});
    } else if (character == ' ' && !operands.back().extents.empty()) {
      operands.back().extents.back() = 1;
    } else {
      operands.back().extents.push_back(kExtents[(character + choice) % kExtents.size()]);
    }
  }
  return operands;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0) return 0;
  const std::string_view spec(reinterpret_cast<const char*>(data + 1), size - 1);
  try {
    einfuse::fuzz::check_program(einfuse::Call::einsum(spec, operands_for(spec, data[0])));
  } catch (const einfuse::Error&) {
    return 0;
  }
  return 0;
}
