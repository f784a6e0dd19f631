#include "tests/bench.hpp"

#include <bit>

#include "machine/tensor_map.hpp"

namespace einfuse::emulator {

const device::TensorMap* Bench::encode(int slot, GlobalAddress address, int element_bytes, const MapShape& shape) {
  namespace abi = cuda::abi;
  const auto type =
      shape.round_to_tf32 ? abi::TensorMapType::kTf32 : static_cast<abi::TensorMapType>(element_bytes / 2);
  const auto swizzle = static_cast<abi::Swizzle>(std::bit_width(shape.swizzle_bytes / 32U));
  const std::vector<std::uint32_t> ones(shape.extents.size(), 1);
  std::vector<std::uint64_t> strides = shape.byte_strides;
  strides.push_back(0);
  encode_tensor_map(reinterpret_cast<abi::TensorMap*>(&parameter_.maps[slot]), type, shape.extents.size(),
                    host_pointer(address), shape.extents.data(), strides.data(), shape.box.data(), ones.data(), {},
                    swizzle, {}, {});
  return &parameter_.maps[slot];
}

void Bench::run_kernel(const Body& body) {
  const GlobalMemory memory(views);
  parameter_.body = &body;
  Launch next = launch;
  next.kernel = {[](const void* parameter) { (*static_cast<const Parameter*>(parameter)->body)(ptx::thread_index()); },
                 sizeof(Parameter), launch.threads};
  next.parameter = &parameter_;
  next.memory = &memory;
  for (next.seed = 0; next.seed < 9; ++next.seed) {
    if (launch.completion == Completion::kMixed) next.completion = static_cast<Completion>(1 + next.seed % 3);
    run(next);
  }
}

std::string Bench::fault_of(const Body& body) {
  try {
    run_kernel(body);
  } catch (const Fault& fault) {
    return fault.what();
  }
  return "no fault";
}

void Bench::start_barrier(u32 arrivals) {
  if (ptx::thread_index() == 0) {
    ptx::mbarrier_init(kBarrier, arrivals);
    ptx::mbarrier_publish();
  }
  ptx::cluster_arrive();
  ptx::cluster_wait();
}

testing::AssertionResult mentions(const std::string& message, const std::string& part) {
  if (message.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << message << "\" does not mention \"" << part << '"';
}

}  // namespace einfuse::emulator
