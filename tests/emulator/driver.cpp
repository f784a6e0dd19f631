// The table that stands in for the CUDA driver: its device, contexts, modules and launches.
#include "cuda/driver/driver.hpp"

#include <dlfcn.h>

#include <atomic>
#include <cstring>
#include <deque>
#include <mutex>
#include <span>

#include "bounds.hpp"
#include "compiler.hpp"
#include "core/integers.hpp"
#include "machine/fault.hpp"
#include "machine/launch.hpp"
#include "machine/tensor_map.hpp"
#include "streams.hpp"

namespace einfuse::emulator {
namespace {

namespace abi = cuda::abi;

struct Function {
  std::string name;
  Kernel kernel;
  std::atomic<int> allowed_shared_bytes = 48 << 10;
};

struct Device {
  Settings settings;
  cuda::Gpu gpu;
  std::atomic<u64> launches = 0;
  std::mutex mutex;
  std::deque<Function> functions;
};

Device& the_device() {
  static auto& device = *new Device;
  return device;
}

thread_local std::vector<abi::Context> context_stack;

void add_device_calls(cuda::Driver& driver) {
  driver.describe = [](int) { return the_device().gpu; };
  driver.get_version = [](int* version) { return *version = 13000, abi::kSuccess; };
  driver.device_get_count = [](int* count) { return *count = 1, abi::kSuccess; };
  driver.get_error_name = driver.get_error_string = [](abi::Result result, const char** text) {
    *text = result == abi::kOutOfMemory ? "out of memory" : "refused by the emulator";
    return abi::kSuccess;
  };
  driver.primary_context_retain = [](abi::Context* context, int) { return *context = &the_device(), abi::kSuccess; };
  driver.context_get_current = [](abi::Context* context) {
    *context = context_stack.empty() ? nullptr : context_stack.back();
    return abi::kSuccess;
  };
  driver.context_push = [](abi::Context context) { return context_stack.push_back(context), abi::kSuccess; };
  driver.context_pop = [](abi::Context* context) {
    if (context_stack.empty()) return abi::kInvalidValue;
    *context = context_stack.back();
    context_stack.pop_back();
    return abi::kSuccess;
  };
}

void add_module_calls(cuda::Driver& driver) {
  driver.compile = [](const cuda::Step& step) { return compile_for_host(step.source); };
  driver.load = load_confined;
  driver.module_load = [](abi::Module* module, const void* path) {
    *module = dlopen(static_cast<const char*>(path), RTLD_NOW | RTLD_LOCAL);
    if (*module == nullptr) throw DeviceError(concat("the emulator cannot load a kernel: ", dlerror()));
    return abi::kSuccess;
  };
  driver.module_get_function = [](abi::Function* function, abi::Module module, const char* name) {
    const void* kernel = dlsym(module, name);
    if (kernel == nullptr) return abi::kInvalidValue;
    const std::scoped_lock lock(the_device().mutex);
    Function& added = the_device().functions.emplace_back();
    added.name = name;
    added.kernel = *static_cast<const Kernel*>(kernel);
    *function = &added;
    return abi::kSuccess;
  };
  driver.function_set_attribute = [](abi::Function function, abi::FunctionAttribute, int bytes) {
    const int most = the_device().gpu.shared_bytes_per_block;
    if (bytes > most) fail("a kernel asks for ", bytes, " bytes of shared memory, but the GPU has ", most);
    static_cast<Function*>(function)->allowed_shared_bytes = bytes;
    return abi::kSuccess;
  };
}

void check_launch(const Launch& launch, const Function& function) {
  const auto require = [&](bool condition, const auto&... rule) {
    if (!condition) fail(concat("launching kernel ", launch.name, ": ", rule...));
  };
  require(!context_stack.empty(), "the calling thread has no current context");
  require(launch.blocks >= 1 && launch.blocks < 1U << 31, "the grid has ", launch.blocks, " blocks");
  require(launch.threads >= 1 && launch.threads <= std::min(1024, launch.kernel.most_threads), "a block has ",
          launch.threads, " threads, but the kernel's bound is ", launch.kernel.most_threads);
  require(launch.cluster >= 1 && launch.cluster <= 8 && launch.blocks % launch.cluster == 0, launch.blocks,
          " blocks cannot form clusters of ", launch.cluster);
  require(launch.shared_bytes <= function.allowed_shared_bytes, "it was not allowed ", launch.shared_bytes,
          " bytes of shared memory");
  require(launch.capability >= 90 || (launch.cluster == 1 && !launch.dependent),
          "clusters and dependent launches need sm_90");
}

abi::Result launch_kernel(const abi::LaunchConfig* config, abi::Function handle, void** parameters, void** /*extra*/) {
  const auto& function = *static_cast<Function*>(handle);
  Device& device = the_device();
  if (config->grid[1] * config->grid[2] * config->block[1] * config->block[2] != 1) {
    fail("only grids and blocks of one dimension are emulated");
  }
  Launch launch{.name = function.name,
                .kernel = function.kernel,
                .blocks = config->grid[0],
                .threads = static_cast<int>(config->block[0]),
                .shared_bytes = static_cast<int>(config->shared_bytes),
                .capability = device.gpu.capability,
                .completion = device.settings.completion};
  for (const abi::LaunchAttribute& attribute : std::span(config->attributes, config->attribute_count)) {
    if (attribute.id == abi::LaunchAttribute::Id::kClusterDimension) {
      launch.cluster = static_cast<int>(attribute.value[0]);
    } else {
      launch.dependent = attribute.value[0] != 0;
    }
  }
  check_launch(launch, function);

  std::vector<abi::TensorMap> parameter(ceil_div(launch.kernel.parameter_bytes, sizeof(abi::TensorMap)));
  std::memcpy(parameter.data(), parameters[0], launch.kernel.parameter_bytes);
  enqueue(config->stream, [launch, parameter, bounds = current_bounds(), &device]() mutable {
    launch.parameter = parameter.data();
    launch.memory = bounds.get();
    launch.seed = device.settings.seed * 1'000'003 + device.launches++;
    run(launch);
  });
  return abi::kSuccess;
}

cuda::Driver make_driver() {
  cuda::Driver driver;
  add_device_calls(driver);
  add_module_calls(driver);
  add_stream_calls(driver);
  driver.tensor_map_encode = encode_tensor_map;
  driver.launch = launch_kernel;
  return driver;
}

}  // namespace

void install(const Settings& settings) {
  static const cuda::Driver driver = make_driver();
  Device& device = the_device();
  device.gpu = settings.gpu();
  device.settings = settings;
  device.launches = 0;
  cuda::replace_driver(&driver);
}

}  // namespace einfuse::emulator
