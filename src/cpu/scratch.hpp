// Uninitialised working memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>

namespace einfuse::cpu {

/// Each thread keeps a few megabytes for its next call, since fresh pages cost as much as a small product.
class Scratch {
 public:
  static constexpr int kAlignment = 64;

  explicit Scratch(std::int64_t bytes);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  [[nodiscard]] std::byte* data() const { return allocation_.memory.get(); }

  struct Free {
    void operator()(std::byte* memory) const { std::free(memory); }
  };
  struct Allocation {
    std::unique_ptr<std::byte, Free> memory;
    std::int64_t bytes = 0;
  };

 private:
  Allocation allocation_;
};

}  // namespace einfuse::cpu
