// Runs a lambda as a kernel, straight on the machine.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "machine/launch.hpp"
#include "ptx/async_copy.hpp"
#include "ptx/cluster.hpp"
#include "ptx/mbarrier.hpp"
#include "ptx/memory.hpp"
#include "ptx/mma.hpp"
#include "ptx/thread.hpp"
#include "ptx/tma.hpp"
#include "ptx/wgmma.hpp"

namespace einfuse::emulator {

namespace ptx = device::ptx;

inline constexpr SharedAddress kBase = kSharedBase;
/// Tests keep their mbarriers after their data.
inline constexpr SharedAddress kBarrier = kBase + (64 << 10);

struct MapShape {
  std::vector<std::uint64_t> extents;
  std::vector<std::uint64_t> byte_strides;
  std::vector<std::uint32_t> box;
  int swizzle_bytes = 0;
  bool round_to_tf32 = false;
};

class Bench : public testing::Test {
 protected:
  using Body = std::function<void(int thread)>;

  /// Lets kernels touch the array, and returns its address.
  template <class Element>
  GlobalAddress expose(std::vector<Element>& array, bool writable = true) {
    views.push_back({global_address(array.data()), static_cast<i64>(array.size() * sizeof(Element)), {}, writable});
    return views.back().address;
  }
  const device::TensorMap* encode(int slot, GlobalAddress address, int element_bytes, const MapShape& shape);

  /// Each runs the kernel under several seeds in every mode of completion.
  void run_kernel(const Body& body);
  /// The message of the first fault, or "no fault".
  std::string fault_of(const Body& body);

  /// Thread 0 initialises kBarrier, and the whole cluster waits for that.
  static void start_barrier(u32 arrivals);

  Launch launch{.threads = 32, .shared_bytes = 65 << 10};
  std::vector<View> views;

 private:
  struct Parameter {
    device::TensorMap maps[2];
    const Body* body;
  } parameter_{};
};

testing::AssertionResult mentions(const std::string& message, const std::string& part);

}  // namespace einfuse::emulator
