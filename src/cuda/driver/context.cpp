#include "cuda/driver/context.hpp"

#include "core/text.hpp"
#include "cuda/driver/once_map.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cuda {

void require_device(int device) {
  int count = 0;
  check(driver().device_get_count(&count), "counting GPUs");
  if (device < 0 || device >= count) {
    throw DeviceError(concat("there is no GPU ", device, ": the driver finds ", count, ", numbered from 0."));
  }
}

const PrimaryContext& primary_context(int device) {
  static auto& contexts = *new OnceMap<DeviceKey, PrimaryContext>;
  const DeviceKey key{&driver(), device};
  return contexts.get(key, [&] {
    require_device(device);
    const RelaxedCapture relaxed(*key.calls);
    PrimaryContext context{key};
    check(key.calls->primary_context_retain(&context.handle, device), concat("opening GPU ", device));
    return context;
  });
}

ContextScope::ContextScope(const PrimaryContext& context) : calls_(context.calls()) {
  abi::Context current = nullptr;
  check(calls_.context_get_current(&current), "reading the current CUDA context");
  if (current == context.handle) return;
  check(calls_.context_push(context.handle), "entering the GPU's context");
  pushed_ = true;
}

ContextScope::~ContextScope() {
  abi::Context popped = nullptr;
  if (pushed_) calls_.context_pop(&popped);
}

}  // namespace einfuse::cuda
