// The calls into OpenBLAS.
#pragma once

#include <cstdint>

#include "cpu/loops/loops.hpp"

namespace einfuse::cpu {

/// Sizes and leading dimensions are 32-bit.
inline constexpr std::int64_t kLargestBlasSize = 0x7fffffff;

/// `type` is f32 or f64. A SerialBlas must exist while the loop runs.
ProductLoop blas_product_loop(DType type);

int blas_threads();

/// While one exists, OpenBLAS works on its caller's thread. OpenBLAS has only a process-wide setting, which the host
/// program may share, so the last one to go restores it.
class SerialBlas {
 public:
  SerialBlas();
  SerialBlas(const SerialBlas&) = delete;
  SerialBlas& operator=(const SerialBlas&) = delete;
  ~SerialBlas();
};

}  // namespace einfuse::cpu
