#include "cuda/kernels.hpp"

#include <mutex>
#include <set>
#include <utility>

#include "core/text.hpp"
#include "cuda/driver/once_map.hpp"
#include "cuda/jit/jit.hpp"
#include "cuda/jit/parallel.hpp"

namespace einfuse::cuda {
namespace {

using KernelKey = std::pair<DeviceKey, KernelSource>;

struct Kernel {
  abi::Function function = nullptr;
  std::mutex mutex{};
  int allowed_shared_bytes = 0;  ///< It only grows, since other threads launch the function with other sizes.
};

OnceMap<KernelKey, Kernel>& loaded_kernels() {
  static auto& kernels = *new OnceMap<KernelKey, Kernel>;
  return kernels;
}

abi::Function load_function(const PrimaryContext& context, const Step& step) {
  const Driver& calls = context.calls();
  const std::string image = calls.compile != nullptr ? calls.compile(step) : cubin_for(source_of(step)).image;
  const ContextScope scope(context);
  const RelaxedCapture relaxed(calls);
  abi::Module module = nullptr;
  abi::Function function = nullptr;
  check(calls.module_load(&module, image.data()), concat("loading kernel ", step.name, " for ", step.architecture));
  check(calls.module_get_function(&function, module, step.name.c_str()), concat("finding kernel ", step.name));
  return function;
}

Kernel& kernel_of(const PrimaryContext& context, const Step& step) {
  return loaded_kernels().get({context.key, source_of(step)}, [&] { return Kernel{load_function(context, step)}; });
}

void allow_shared_memory(const PrimaryContext& context, Kernel& kernel, const Step& step) {
  const std::scoped_lock lock(kernel.mutex);
  if (step.shared_bytes <= kernel.allowed_shared_bytes) return;
  const ContextScope scope(context);
  const RelaxedCapture relaxed(context.calls());
  check(
      scope->function_set_attribute(kernel.function, abi::FunctionAttribute::kMaxDynamicSharedBytes, step.shared_bytes),
      concat("giving kernel ", step.name, " ", step.shared_bytes, " bytes of shared memory"));
  kernel.allowed_shared_bytes = step.shared_bytes;
}

}  // namespace

std::vector<abi::Function> load_kernels(const PrimaryContext& context, std::span<const Step> steps) {
  std::set<KernelKey> seen;
  std::vector<const Step*> missing;
  for (const Step& step : steps) {
    KernelKey key{context.key, source_of(step)};
    if (!loaded_kernels().contains(key) && seen.insert(std::move(key)).second) missing.push_back(&step);
  }
  for_each_in_parallel(missing.size(), [&](std::size_t index) { kernel_of(context, *missing[index]); });

  std::vector<abi::Function> functions;
  for (const Step& step : steps) {
    Kernel& kernel = kernel_of(context, step);
    allow_shared_memory(context, kernel, step);
    functions.push_back(kernel.function);
  }
  return functions;
}

}  // namespace einfuse::cuda
