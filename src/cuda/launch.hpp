// Launches one step.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "cuda/driver/driver.hpp"
#include "cuda/types/step.hpp"
#include "problem/executable.hpp"

namespace einfuse::cuda {

/// A step in the driver's terms, so that a run only fills in addresses and scalars. Running allocates nothing, and
/// threads may do it side by side.
class Launch {
 public:
  Launch(const Step& step, const Buffers& buffers, abi::Function function);

  /// The device's context is current.
  void run(const Driver& calls, const Arguments& arguments) const;

 private:
  static constexpr int kLargestTensorMapRank = 5;

  struct Place {
    Buffers::Buffer buffer;
    std::int64_t byte_offset = 0;

    [[nodiscard]] void* in(const Arguments& arguments) const { return arguments.address_of(buffer) + byte_offset; }
  };
  struct TensorMap {
    Place place;
    abi::TensorMapType type{};
    std::uint32_t rank = 0;
    std::array<std::uint64_t, kLargestTensorMapRank> extents{};
    std::array<std::uint64_t, kLargestTensorMapRank> byte_strides{};
    std::array<std::uint32_t, kLargestTensorMapRank> box{};
    abi::Swizzle swizzle{};
    abi::L2Promotion promotion{};
  };
  struct PointerWord {
    int word = 0;
    Place place;
  };

  /// A tensor map of an earlier run. It is kept unaligned, since aligned blocks fragment the heap.
  struct Encoded {
    std::optional<void*> address;
    decltype(abi::TensorMap::opaque) words;
  };
  struct Remembered {
    std::mutex mutex;
    std::vector<Encoded> maps;
  };

  static TensorMap translated(const TensorMapSpec& spec, const Buffers& buffers);
  void encode(const Driver& calls, const TensorMap& map, void* address, abi::TensorMap* encoded) const;
  void write_tensor_maps(const Driver& calls, const Arguments& arguments, abi::TensorMap* parameter) const;

  std::string name_;
  abi::Function function_;
  abi::LaunchConfig config_;
  std::vector<abi::LaunchAttribute> attributes_;
  std::vector<TensorMap> tensor_maps_;
  std::unique_ptr<Remembered> remembered_ = std::make_unique<Remembered>();
  std::vector<std::int64_t> words_;
  std::vector<PointerWord> pointers_;
  std::vector<Step::ScalarWord> scalars_;
};

}  // namespace einfuse::cuda
