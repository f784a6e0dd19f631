// What reaches the driver, seen through a table that records it.
#include <gmock/gmock.h>

#include <atomic>
#include <bit>
#include <cstring>
#include <future>
#include <list>
#include <thread>

#include "api/prepared.hpp"
#include "api/training.hpp"
#include "cuda/backend.hpp"
#include "cuda/devices.hpp"
#include "cuda/driver/driver.hpp"
#include "cuda/driver/memory.hpp"
#include "cuda_support.hpp"

namespace einfuse::cuda {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

void* pointer(std::uintptr_t address) { return std::bit_cast<void*>(address); }
std::uintptr_t number(const void* address) { return std::bit_cast<std::uintptr_t>(address); }

/// Device d has context d + 1; 0 is no context.
thread_local std::vector<std::uintptr_t> context_stack;
std::uintptr_t current_context() { return context_stack.empty() ? 0 : context_stack.back(); }

struct Recording {
  std::vector<std::string> calls;
  std::vector<std::uint64_t> parameter;  ///< Of the last launch: one tensor map and seven words.
  std::atomic<int> loads = 0;
  abi::Result result = abi::kSuccess;
};
Recording* recording = nullptr;

template <class... Pieces>
abi::Result record(const Pieces&... pieces) {
  recording->calls.push_back(concat(pieces..., " in ", current_context()));
  return recording->result;
}

void record_contexts(Driver& calls) {
  calls.device_get_count = [](int* count) { return *count = 2, abi::kSuccess; };
  calls.primary_context_retain = [](void** context, int device) { return *context = pointer(device + 1), 0; };
  calls.context_get_current = [](void** context) { return *context = pointer(current_context()), abi::kSuccess; };
  calls.context_push = [](void* context) { return context_stack.push_back(number(context)), abi::kSuccess; };
  calls.context_pop = [](void**) { return context_stack.pop_back(), abi::kSuccess; };
}

void record_launches(Driver& calls) {
  calls.compile = [](const Step& step) { return step.source; };
  calls.module_load = [](void**, const void*) { return ++recording->loads, abi::kSuccess; };
  calls.module_get_function = [](void** function, void*, const char*) { return *function = pointer(1), 0; };
  calls.function_set_attribute = [](void*, abi::FunctionAttribute, int bytes) { return record("allow ", bytes); };
  calls.tensor_map_encode = [](abi::TensorMap* map, abi::TensorMapType type, std::uint32_t rank, void* address,
                               const std::uint64_t* extents, const std::uint64_t* strides, const std::uint32_t* box,
                               const std::uint32_t* steps, abi::Interleave, abi::Swizzle swizzle,
                               abi::L2Promotion promotion, abi::OutOfBoundsFill) {
    map->opaque.fill(number(address));
    return record("encode type ", static_cast<int>(type), " extents ", join(std::span(extents, rank), ","), " strides ",
                  join(std::span(strides, rank - 1), ","), " box ", join(std::span(box, rank), ","), " steps ",
                  join(std::span(steps, rank), ","), " swizzle ", static_cast<int>(swizzle), " promotion ",
                  static_cast<int>(promotion));
  };
  calls.launch = [](const abi::LaunchConfig* config, void*, void** parameters, void**) {
    EXPECT_EQ(number(parameters[0]) % 64, 0);
    recording->parameter.resize(16 + 7);
    std::memcpy(recording->parameter.data(), parameters[0], recording->parameter.size() * 8);
    std::string attributes;
    for (const auto& [id, value] : std::span(config->attributes, config->attribute_count)) {
      attributes += concat(" attribute ", static_cast<int>(id), "=", join(std::span(value).first(3), ","));
    }
    return record("launch ", join(config->grid, ","), " of ", join(config->block, ","), " shared ",
                  config->shared_bytes, " stream ", number(config->stream), attributes);
  };
}

void record_workspace(Driver& calls) {
  calls.device_get_attribute = [](int* value, abi::DeviceAttribute, int) { return *value = 1, abi::kSuccess; };
  calls.pool_create = [](void** pool, const abi::PoolProperties* wanted) {
    return *pool = pointer(1), record("pool on ", wanted->device);
  };
  calls.allocate_async = [](void** memory, std::size_t bytes, void*, void* stream) {
    *memory = pointer(4096);
    return record("allocate ", bytes, " stream ", number(stream));
  };
  calls.free_async = [](void* memory, void* stream) {
    return record("free ", number(memory), " stream ", number(stream));
  };
}

void wait_for_two(const std::atomic<int>& count) {
  for (int wait = 0; wait < 60000 && count < 2; ++wait) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  EXPECT_EQ(count, 2);
}

class Recorded : public testing::Test {
 protected:
  Recorded() {
    recording = &seen;
    record_contexts(calls);
    record_launches(calls);
    record_workspace(calls);
    replace_driver(&calls);
  }
  ~Recorded() override { replace_driver(nullptr); }

  static Driver& new_table() {
    // Kernels and pools are remembered by their table's address, so each test has its own for good.
    static std::list<Driver> tables;
    return tables.emplace_back();
  }

  static Steps one_step(int shared_bytes = 200000) {
    Steps steps;
    const int argument = steps.buffers.add_argument(16);
    steps.buffers.add_temporary(100);
    const int temporary = steps.buffers.add_temporary(100);
    steps.steps.push_back({.description = "a product",
                           .name = "product",
                           .source = "text",
                           .architecture = "sm_90a",
                           .blocks = 132,
                           .threads = 384,
                           .cluster = 2,
                           .shared_bytes = shared_bytes,
                           .dependent_launch = true,
                           .tensor_maps = {{{argument, 32}, 2, false, {70, 5000000000}, {144}, {64, 128}, 128, 256}},
                           .words = {-7, -1, -1, -1, -1, -1, -1},
                           .pointers = {{1, {temporary, 8}}},
                           .scalars = {{2, {.argument = 0}, DType::kF32},
                                       {3, {.argument = 0}, DType::kF64},
                                       {4, {.fixed = {.integer = -2}}, DType::kI32},
                                       {5, {.fixed = {.integer = -2}}, DType::kI64},
                                       {6, {.fixed = {.integer = 1}}, DType::kBool}}});
    return steps;
  }

  static void run(const Executable& executable, std::uintptr_t address = 0x1000, double scalar = 1.5) {
    void* const pointers[] = {pointer(address)};
    const Number scalars[] = {{.real = scalar}};
    executable.run({.pointers = pointers, .scalars = scalars, .workspace = pointer(0x8000), .stream = pointer(77)});
  }

  Recording seen;
  Driver& calls = new_table();
};

TEST_F(Recorded, AStepBecomesOneLaunchWithThatRunsAddressesAndScalars) {
  const auto executable = load(one_step(), 0);
  EXPECT_THAT(executable->explain(), HasSubstr("a product"));
  run(*executable);
  EXPECT_THAT(
      seen.calls,
      ElementsAre("allow 200000 in 1",
                  "encode type 1 extents 70,5000000000 strides 144 box 64,128 steps 1,1 swizzle 3 promotion 3 in 1",
                  "launch 132,1,1 of 384,1,1 shared 200000 stream 77 attribute 4=2,1,1 attribute 6=1,0,0 in 1"));
  EXPECT_EQ(seen.parameter[15], 0x1020);
  EXPECT_THAT(std::vector(seen.parameter.begin() + 16, seen.parameter.end()),
              ElementsAre(-7ULL, 0x8108, 0x3fc00000, 0x3ff8000000000000, 0xfffffffe, -2ULL, 1));

  run(*executable, 0x2000, -2);
  EXPECT_EQ(seen.parameter[0], 0x2020);
  EXPECT_EQ(seen.parameter[16 + 2], 0xc0000000);
}

TEST_F(Recorded, OnlyTheTensorMapsWhoseAddressesChangedAreEncoded) {
  Steps steps = one_step();
  steps.steps[0].tensor_maps.push_back({{1, 0}, 4, false, {8}, {}, {8}});
  const auto executable = load(steps, 0);
  const auto encoded_by_run = [&](std::uintptr_t address) {
    seen.calls.clear();
    run(*executable, address);
    EXPECT_THAT(std::span(seen.parameter).subspan(15, 2), ElementsAre(address + 32, 0x8000));
    return seen.calls.size() - 1;
  };
  EXPECT_EQ(encoded_by_run(0x1000), 2);
  EXPECT_EQ(encoded_by_run(0x1000), 0);
  EXPECT_EQ(encoded_by_run(0x2000), 1);
  seen.result = abi::kInvalidValue;
  EXPECT_THROW(run(*executable, 0x3000), DeviceError);
  seen.result = abi::kSuccess;
  EXPECT_EQ(encoded_by_run(0x3000), 1);
}

TEST_F(Recorded, ThreadsThatShareAPlanEachLaunchTheirOwnTensorMaps) {
  static std::atomic<int> strays;
  strays = 0;
  const auto executable = load(one_step(), 0);
  calls.tensor_map_encode = [](abi::TensorMap* map, abi::TensorMapType, std::uint32_t, void* address, auto...) {
    std::this_thread::yield();
    return map->opaque.fill(number(address)), abi::kSuccess;
  };
  calls.launch = [](const abi::LaunchConfig* config, void*, void** parameters, void**) {
    const auto& words = static_cast<const abi::TensorMap*>(parameters[0])->opaque;
    strays += std::ranges::count(words, number(config->stream) + 32) == std::ssize(words) ? 0 : 1;
    return abi::kSuccess;
  };
  {
    std::vector<std::jthread> threads;
    for (const std::uintptr_t address : {0x1000, 0x2000, 0x3000}) {
      threads.emplace_back([&, address] {
        void* const pointers[] = {pointer(address)};
        const Number scalars[] = {{}};
        for (int run = 0; run < 2000; ++run) executable->run({pointers, scalars, pointer(0x8000), pointer(address)});
      });
    }
  }
  EXPECT_EQ(strays, 0);
}

TEST_F(Recorded, APlainStepHasNoAttributes) {
  Steps steps = one_step(0);
  Step& step = steps.steps[0];
  step.cluster = 1;
  step.dependent_launch = false;
  step.tensor_maps[0] = {{0, 0}, 4, true, {70}, {}, {8}, 32, 0};
  run(*load(steps, 0));
  EXPECT_THAT(seen.calls, ElementsAre("encode type 11 extents 70 strides  box 8 steps 1 swizzle 1 promotion 0 in 1",
                                      "launch 132,1,1 of 384,1,1 shared 0 stream 77 in 1"));
}

TEST_F(Recorded, AKernelLoadsOncePerDeviceAndItsSharedMemoryLimitOnlyGrows) {
  for (const int bytes : {60000, 50000, 70000}) load(one_step(bytes), 0);
  load(one_step(50000), 1);
  EXPECT_EQ(seen.loads, 2);
  EXPECT_THAT(seen.calls, ElementsAre("allow 60000 in 1", "allow 70000 in 1", "allow 50000 in 2"));
}

TEST_F(Recorded, APlansKernelsCompileSideBySide) {
  if (std::thread::hardware_concurrency() < 2) GTEST_SKIP() << "there is one core";
  static std::atomic<int> arrived;
  arrived = 0;
  calls.compile = [](const Step& step) {
    ++arrived;
    wait_for_two(arrived);
    return step.source;
  };
  Steps steps = one_step();
  steps.steps.resize(3, steps.steps[0]);
  steps.steps[2].source = "other text";
  load(steps, 0);
  EXPECT_EQ(seen.loads, 2);
}

/// A linear layer with an activation, whose every gradient is wanted, on a GPU whose kernels no cache has.
class RecordedLayer : public Recorded {
 protected:
  RecordedLayer() {
    calls.describe = [](int) { return named_gpu("h100"); };
    calls.function_set_attribute = [](auto...) { return abi::kSuccess; };
  }

  void prepare_forward() const {
    api::Prepared::together(training.forward().jobs, [&] { return backward.jobs; });
  }

  const Variable cache{"EINFUSE_CACHE_DIR", "/dev/null/absent"};
  const ConstView x{.type = DType::kBF16, .device = Device::cuda(), .extents = {520, 264}};
  const Call call = Call::linear(x, x, {.activation = "softplus"});
  const api::Training training{call, api::Analysis(call.description()), {DType::kBF16, DType::kBF16}};
  const api::Routine backward = training.backward(training.usual(1));
};

TEST_F(RecordedLayer, TheKernelsOfBothPassesCompileSideBySide) {
  if (std::thread::hardware_concurrency() < 2) GTEST_SKIP() << "there is one core";
  static std::atomic<int> arrived;
  arrived = 0;
  calls.compile = [](const Step& step) {
    if (++arrived == 1) {
      for (int wait = 0; wait < 60000 && arrived < 2; ++wait) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      EXPECT_GE(arrived, 2);
    }
    return step.source;
  };
  prepare_forward();
  const int loads = seen.loads;
  EXPECT_GE(loads, 4);
  EXPECT_EQ(api::Prepared::together(backward.jobs).size(), 3);
  EXPECT_EQ(seen.loads, loads);
}

TEST_F(RecordedLayer, AForwardPassNeitherNeedsNorAlwaysPlansItsBackwardPass) {
  calls.compile = [](const Step& step) {
    if (step.source.find("softplus") == std::string::npos) throw DeviceError("only the forward kernel compiles");
    return step.source;
  };
  prepare_forward();
  EXPECT_THROW(api::Prepared::together(backward.jobs), DeviceError);
  api::Prepared::together(training.forward().jobs, []() -> std::vector<api::Job> {
    ADD_FAILURE() << "nothing must be compiled, yet the forecast is asked";
    return {};
  });
}

TEST_F(Recorded, ThreadsCompileSideBySideAndALoadedKernelNeverWaits) {
  static std::atomic<int> compiling;
  static std::atomic<bool> may_finish;
  load(one_step(), 0);
  compiling = 0;
  may_finish = false;
  calls.compile = [](const Step& step) {
    ++compiling;
    may_finish.wait(false);
    return step.source;
  };
  const auto load_new = [](const char* source) {
    Steps steps = one_step(0);
    steps.steps[0].source = source;
    load(steps, 0);
  };
  const std::jthread first(load_new, "first");
  const std::jthread second(load_new, "second");
  wait_for_two(compiling);
  const std::future<void> served = std::async(std::launch::async, [] { run(*load(one_step(), 0)); });
  EXPECT_EQ(served.wait_for(std::chrono::seconds(60)), std::future_status::ready);
  may_finish = true;
  may_finish.notify_all();
}

TEST_F(Recorded, TheCurrentContextIsLeftAsItWas) {
  const auto executable = load(one_step(), 1);
  std::thread([&] {
    run(*executable);
    EXPECT_THAT(seen.calls.back(), HasSubstr(" in 2"));
    EXPECT_TRUE(context_stack.empty());

    context_stack = {1};
    run(*executable);
    EXPECT_THAT(seen.calls.back(), HasSubstr(" in 2"));
    seen.result = abi::kInvalidValue;
    EXPECT_THAT(message_of<DeviceError>([&] { run(*executable, 0x2000); }),
                AllOf(HasSubstr("kernel product"), HasSubstr("extents 70, 5000000000")));
    EXPECT_THAT(context_stack, ElementsAre(1));
  }).join();
}

TEST_F(Recorded, TooManyParametersAreRefused) {
  Steps steps = one_step();
  steps.steps[0].words.resize(5000);
  EXPECT_THROW(load(steps, 0), ValueError);
}

TEST_F(Recorded, WorkspaceComesFromOnePoolInStreamOrderAndSurvivesRunningOut) {
  EXPECT_EQ(StreamWorkspace(1, pointer(77), 0).data(), nullptr);
  EXPECT_EQ(StreamWorkspace(1, pointer(77), 100).data(), pointer(4096));
  EXPECT_THAT(seen.calls, ElementsAre("pool on 1 in 2", "allocate 100 stream 77 in 2", "free 4096 stream 77 in 2"));

  calls.pool_trim = [](void*, std::size_t bytes) { return record("trim to ", bytes); };
  seen.result = abi::kOutOfMemory;
  EXPECT_THAT(message_of<DeviceError>([] { StreamWorkspace(1, nullptr, 12345); }),
              HasSubstr("12345 bytes of workspace on GPU 1"));
  EXPECT_EQ(seen.calls.back(), "trim to 0 in 2");
  seen.result = abi::kSuccess;
  seen.calls.clear();
  EXPECT_NE(StreamWorkspace(1, nullptr, 5).data(), nullptr);
  EXPECT_THAT(seen.calls, ElementsAre("allocate 5 stream 0 in 2", "free 4096 stream 0 in 2"));
}

TEST_F(Recorded, WithoutPoolsWorkspaceIsAPlainAllocation) {
  calls.device_get_attribute = [](int* value, abi::DeviceAttribute, int) { return *value = 0, abi::kSuccess; };
  calls.allocate = [](void** memory, std::size_t bytes) { return *memory = pointer(512), record("plain ", bytes); };
  calls.stream_synchronize = [](void* stream) { return record("wait for ", number(stream)); };
  calls.free = [](void* memory) { return record("release ", number(memory)); };
  EXPECT_EQ(StreamWorkspace(0, pointer(77), 100).data(), pointer(512));
  EXPECT_THAT(seen.calls, ElementsAre("plain 100 in 1", "wait for 77 in 1", "release 512 in 1"));
  calls.stream_is_capturing = [](void*, int* status) { return *status = 1, abi::kSuccess; };
  EXPECT_THAT(message_of<DeviceError>([] { StreamWorkspace(0, pointer(77), 100); }), HasSubstr("no memory pools"));
}

TEST_F(Recorded, ADeviceThatReportsNoClocksStillUsesItsTensorCores) {
  calls.device_get_attribute = [](int* value, abi::DeviceAttribute which, int) {
    using enum abi::DeviceAttribute;
    std::map<abi::DeviceAttribute, int> integrated{
        {kMultiprocessors, 20}, {kL2Bytes, 32 << 20}, {kCapabilityMajor, 11}, {kSharedBytesPerBlockOptIn, 232448}};
    return *value = integrated[which], abi::kSuccess;
  };
  const ConstView x{.type = DType::kBF16, .device = Device::cuda(), .extents = {4096, 4096}};
  const Call call = Call::linear(x, x);
  const Steps steps = plan(api::program_of(call, api::dense_outputs(call)), describe_device(0), {});
  EXPECT_THAT(explain(steps), testing::StartsWith("product: sm80"));
  EXPECT_LT(steps.estimated_seconds, 0.1);
}

TEST(Models, CountClustersFromOneLayout) {
  EXPECT_THAT(named_gpu("h100").resident_clusters, ElementsAre(0, 132, 66, 39, 30, 22, 17, 15, 15));
  EXPECT_THAT(named_gpu("h100-pcie").resident_clusters, ElementsAre(0, 114, 57, 36, 27, 20, 16, 14, 13));
  for (const std::string& model : gpu_models()) {
    const Gpu gpu = named_gpu(model);
    EXPECT_EQ(gpu.resident_clusters[1], gpu.capability >= 90 ? gpu.multiprocessors : 0) << model;
  }
}

TEST_F(Recorded, ADeviceIsDescribedByItsAttributesAndOccupancy) {
  calls.device_get_attribute = [](int* value, abi::DeviceAttribute which, int) {
    using enum abi::DeviceAttribute;
    const std::map<abi::DeviceAttribute, int> h100{
        {kClockKilohertz, 1980000}, {kMultiprocessors, 132}, {kMemoryClockKilohertz, 2619000},
        {kMemoryBusBits, 5120},     {kL2Bytes, 50 << 20},    {kCapabilityMajor, 9},
        {kCapabilityMinor, 0},      {kClusterLaunch, 1},     {kSharedBytesPerBlockOptIn, 232448}};
    return *value = h100.at(which), abi::kSuccess;
  };
  calls.max_active_clusters = [](int* count, void*, const abi::LaunchConfig* config) {
    EXPECT_EQ(config->shared_bytes, 232448);
    return *count = named_gpu("h100").resident_clusters.at(config->attributes[0].value[0]), abi::kSuccess;
  };
  const Gpu gpu = describe_device(0);
  const Gpu model = named_gpu("H100");
  EXPECT_EQ(gpu.capability, model.capability);
  EXPECT_EQ(gpu.shared_bytes_per_block, model.shared_bytes_per_block);
  EXPECT_EQ(gpu.l2_bytes, model.l2_bytes);
  EXPECT_EQ(gpu.clock_hertz, model.clock_hertz);
  EXPECT_NEAR(gpu.memory_bytes_per_second, model.memory_bytes_per_second, 1e9);
  EXPECT_EQ(concat(gpu.resident_clusters[1], " ", gpu.resident_clusters[2], " ", gpu.resident_clusters[4], " ",
                   gpu.resident_clusters[8]),
            "132 66 30 15");
}

TEST_F(Recorded, AbsentOldAndUnknownGpusAreRefused) {
  EXPECT_EQ(device_count(), 2);
  EXPECT_EQ(why_no_device(), "");
  for (const int device : {-1, 2}) {
    EXPECT_THAT(message_of<DeviceError>([&] { describe_device(device); }), HasSubstr(concat("no GPU ", device)));
  }
  EXPECT_THAT(message_of<DeviceError>([] { require_supported({.name = "Tesla T4", .capability = 75}); }),
              AllOf(HasSubstr("Tesla T4 is an sm_75"), HasSubstr("sm_80")));
  EXPECT_THAT(message_of<ValueError>([] { named_gpu("h101"); }), AllOf(HasSubstr("h101"), HasSubstr("a100")));
}

}  // namespace
}  // namespace einfuse::cuda
