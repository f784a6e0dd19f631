// The bytes of host memory that a launch may read and write.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <vector>

#include "instructions.hpp"

namespace einfuse::emulator {

struct View {
  struct Dimension {
    i64 extent = 1;
    i64 byte_stride = 0;
  };
  GlobalAddress address = 0;
  i64 element_bytes = 0;
  std::vector<Dimension> dimensions{};
  bool writable = false;
};

class GlobalMemory {
 public:
  /// Exactly the views' elements: the gaps between their rows are out of bounds.
  explicit GlobalMemory(const std::vector<View>& views);

  /// Fails unless every byte allows the access.
  void check(GlobalAddress address, i64 bytes, Access access) const;

 private:
  struct Region {
    GlobalAddress begin = 0;
    GlobalAddress end = 0;
    /// The Access bits of each byte. They come from calloc, so the untouched pages of a sparse view cost nothing.
    std::unique_ptr<u8[], decltype(&std::free)> allowed{nullptr, &std::free};
  };

  [[nodiscard]] const Region* region_of(GlobalAddress address) const;
  [[noreturn]] void refuse(GlobalAddress address, i64 bytes, Access access) const;

  std::vector<Region> regions_;
};

inline u8* host_pointer(GlobalAddress address) { return reinterpret_cast<u8*>(address); }  // NOLINT(*-no-int-to-ptr)
inline GlobalAddress global_address(const void* pointer) { return reinterpret_cast<GlobalAddress>(pointer); }

}  // namespace einfuse::emulator
