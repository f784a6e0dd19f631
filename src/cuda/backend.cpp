#include "cuda/backend.hpp"

#include <utility>

#include "cuda/devices.hpp"

namespace einfuse::cuda {

std::unique_ptr<Executable> prepare(Program program, int device, const Overrides& overrides) {
  const Gpu gpu = describe_device(device);
  require_supported(gpu);
  return load(plan(std::move(program), gpu, overrides), device);
}

}  // namespace einfuse::cuda
