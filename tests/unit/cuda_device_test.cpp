// The run-time support on a real GPU.
#include <numeric>
#include <thread>

#include "cuda/backend.hpp"
#include "cuda/devices.hpp"
#include "cuda/driver/memory.hpp"
#include "cuda/driver/stream.hpp"
#include "cuda_support.hpp"

namespace einfuse::cuda {
namespace {

constexpr int kCount = 256;
constexpr int kBytes = kCount * sizeof(float);

class OnGpu : public CacheTest {
 protected:
  void SetUp() override {
    if (device_count() == 0) GTEST_SKIP() << why_no_device();
    memory = DeviceMemory(0, kBytes);
    std::vector<float> values(kCount);
    std::iota(values.begin(), values.end(), 0.0F);
    copy(0, memory.data(), values.data(), kBytes);
  }

  /// Two launches, of a kernel that no other test loads, which scale the argument into workspace and back.
  [[nodiscard]] std::unique_ptr<Executable> load_scaling() const {
    const Step scale{.name = "scale",
                     .source = concat("// ", scratch, R"(
                       struct alignas(64) Parameter { const float* from; float* to; float factor; };
                       extern "C" __global__ void scale(Parameter p) { p.to[threadIdx.x] = p.factor * p.from[threadIdx.x]; })"),
                     .architecture = concat("sm_", describe_device(0).capability),
                     .threads = kCount,
                     .shared_bytes = describe_device(0).shared_bytes_per_block,
                     .words = {0, 0, 0},
                     .scalars = {{2, {.argument = 0}, DType::kF32}}};
    Steps steps{.steps = {scale, scale}};
    const Address argument{steps.buffers.add_argument(16)};
    const Address temporary{steps.buffers.add_temporary(kBytes)};
    steps.steps[0].pointers = {{0, argument}, {1, temporary}};
    steps.steps[1].pointers = {{0, temporary}, {1, argument}};
    return load(steps, 0);
  }

  void enqueue(const Executable& scaling, double factor, void* stream) const {
    const StreamWorkspace workspace(0, stream, scaling.workspace_bytes());
    void* const pointers[] = {memory.data()};
    const Number scalars[] = {{.real = factor}};
    scaling.run({pointers, scalars, workspace.data(), stream});
  }

  void expect_scaled_by(float factor, void* stream) const {
    std::vector<float> values(kCount);
    copy(0, values.data(), memory.data(), kBytes, stream);
    for (int index = 0; index < kCount; ++index) ASSERT_EQ(values[index], factor * index) << index;
  }

  DeviceMemory memory;
};

TEST_F(OnGpu, TheFirstUseMayLieInsideACapture) {
  const Stream stream(0);
  const CapturedGraph graph(stream, [&] { enqueue(*load_scaling(), 2, stream.handle()); });
  expect_scaled_by(1, stream.handle());
  graph.launch(stream);
  const double seconds = seconds_on(stream, [&] { graph.launch(stream); });
  EXPECT_GT(seconds, 0);
  expect_scaled_by(16, stream.handle());
}

TEST_F(OnGpu, ANewThreadNeedsNoSetUp) {
  std::thread([&] { EXPECT_NO_THROW(enqueue(*load_scaling(), 3, nullptr)); }).join();
  expect_scaled_by(9, nullptr);
  fill(0, memory.data(), 0, kBytes);
  expect_scaled_by(0, nullptr);
}

TEST_F(OnGpu, WorksAfterRunningOutOfMemory) {
  const std::int64_t too_much = 2 * memory_info(0).total_bytes;
  EXPECT_THROW(StreamWorkspace(0, nullptr, too_much), DeviceError);
  EXPECT_THROW(DeviceMemory(0, too_much), DeviceError);
  enqueue(*load_scaling(), 2, nullptr);
  expect_scaled_by(4, nullptr);
}

TEST_F(OnGpu, TheDescriptionIsConsistent) {
  const Gpu gpu = describe_device(0);
  RecordProperty("resident_clusters", join(gpu.resident_clusters, " "));
  EXPECT_GT(gpu.memory_bytes_per_second, 1e10);
  EXPECT_GE(gpu.shared_bytes_per_block, 99 << 10);
  if (gpu.capability < 90) return;
  for (const int blocks : {1, 2, 4, 8}) {
    EXPECT_LE(gpu.resident_clusters[blocks] * blocks, gpu.multiprocessors) << blocks;
    EXPECT_GT(gpu.resident_clusters[blocks] * blocks, gpu.multiprocessors / 2) << blocks;
  }
}

}  // namespace
}  // namespace einfuse::cuda
