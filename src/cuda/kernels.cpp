#include "cuda/kernels.hpp"

#include <algorithm>
#include <mutex>
#include <tuple>

#include "core/text.hpp"
#include "cuda/driver/once_map.hpp"
#include "cuda/jit/jit.hpp"
#include "cuda/jit/parallel.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cuda {
namespace {

/// A GPU, and a kernel's name, architecture and source.
using KernelKey = std::tuple<DeviceKey, std::string, std::string, std::string>;

/// It compares as a KernelKey does, and copies no source.
auto key_of(const PrimaryContext& context, const Step& step) {
  return std::tie(context.key, step.name, step.architecture, step.source);
}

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
  if (Kernel* loaded = loaded_kernels().find(key_of(context, step))) return *loaded;
  return loaded_kernels().get(key_of(context, step), [&] { return Kernel{load_function(context, step)}; });
}

/// Adds one step for each kernel that is neither loaded nor listed.
void add_missing(const PrimaryContext& context, std::span<const Step> steps, std::vector<const Step*>& missing) {
  for (const Step& step : steps) {
    const auto key = key_of(context, step);
    const auto has_same_kernel = [&](const Step* other) { return key_of(context, *other) == key; };
    if (loaded_kernels().find(key) == nullptr && std::ranges::none_of(missing, has_same_kernel))
      missing.push_back(&step);
  }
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
  std::vector<const Step*> missing;
  add_missing(context, steps, missing);
  for_each_in_parallel(missing.size(), [&](std::size_t index) { kernel_of(context, *missing[index]); });

  std::vector<abi::Function> functions;
  for (const Step& step : steps) {
    Kernel& kernel = kernel_of(context, step);
    allow_shared_memory(context, kernel, step);
    functions.push_back(kernel.function);
  }
  return functions;
}

void load_together(const PrimaryContext& context, std::span<const Steps> plans,
                   const std::function<std::vector<Steps>()>& likely_next) {
  std::vector<const Step*> missing;
  for (const Steps& plan : plans) add_missing(context, plan.steps, missing);
  const std::size_t needed = missing.size();
  const bool compiles = std::ranges::any_of(missing, [](const Step* step) { return !is_cached(source_of(*step)); });
  const std::vector<Steps> next = compiles ? likely_next() : std::vector<Steps>();
  for (const Steps& plan : next) add_missing(context, plan.steps, missing);
  for_each_in_parallel(missing.size(), [&](std::size_t index) {
    try {
      kernel_of(context, *missing[index]);
    } catch (const Error&) {
      if (index < needed) throw;
    }
  });
}

}  // namespace einfuse::cuda
