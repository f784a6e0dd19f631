// Any bytes are either refused as a .npy file, or give an array whose elements all lie in its memory and whose header
// is written and read back unchanged.
#include "cli/npy.hpp"

#include <cstdint>
#include <cstdlib>

#include "einfuse/error.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using einfuse::DType;
  for (const std::optional<DType> raw_type : {std::optional<DType>(), {DType::kBF16}, {DType::kE5M2}}) {
    einfuse::reference::Array array;
    try {
      array = einfuse::cli::parse_npy({reinterpret_cast<const char*>(data), size}, raw_type);
    } catch (const einfuse::ValueError&) {
      continue;
    }
    for (const std::int64_t position : array.positions()) static_cast<void>(array.get(position));
    std::string file = einfuse::cli::npy_header(array.type, array.extents);
    for (const std::byte byte : array.bytes) file += static_cast<char>(byte);
    const einfuse::reference::Array again = einfuse::cli::parse_npy(file, raw_type);
    if (again.type != array.type || again.extents != array.extents || again.bytes != array.bytes) std::abort();
  }
  return 0;
}
