// What the planner knows about a GPU.
#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace einfuse::cuda {

/// The least that moves between memory and the caches.
constexpr int kSectorBytes = 32;
/// The most that a thread loads or stores at once.
constexpr int kVectorBytes = 16;

struct Gpu {
  std::string name;
  int capability = 0;  ///< 10 * major + minor.
  int multiprocessors = 0;
  int shared_bytes_per_block = 0;  ///< The most that a kernel may opt in to.
  std::int64_t l2_bytes = 0;
  double memory_bytes_per_second = 0;  ///< The data sheet's peak.
  double clock_hertz = 0;
  /// How many clusters of i blocks run at once when each block fills a multiprocessor; 0 without clusters.
  std::array<int, 9> resident_clusters{};
};

}  // namespace einfuse::cuda
