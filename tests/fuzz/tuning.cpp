// Any bytes either have a fault as a tuning file, or give entries that survive an update of another entry.
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>

#include "core/text.hpp"
#include "cuda/jit/disk_cache.hpp"
#include "cuda/tuning/file.hpp"

// Only the search for the default file calls this, and the real one would bring in the kernel compiler.
einfuse::cuda::DiskCache einfuse::cuda::DiskCache::from_environment() { std::abort(); }

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using einfuse::cuda::TuningFile;
  const TuningFile file(einfuse::concat("tuning-", getpid(), ".txt"));
  // An odd length gets the heading, which random bytes would hardly find.
  std::ofstream(file.path(), std::ios::binary)
      << (size % 2 == 1 ? "einfuse tuning 1\n" : "") << std::string_view(reinterpret_cast<const char*>(data), size);
  auto [entries, faults] = file.read();
  if (!faults.empty()) return 0;
  const TuningFile::Key added{"a GPU", "0123456789abcdef"};
  entries[added] = {.options = {{"swap", "1"}}};
  file.update(added, entries[added]);
  const auto same = [](const auto& first, const auto& second) {
    return first.first == second.first && first.second.options == second.second.options;
  };
  if (!std::ranges::equal(entries, file.read().entries, same)) std::abort();
  return 0;
}
