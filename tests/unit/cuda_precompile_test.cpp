// A cache made ahead of time with no GPU, and a process that may only use it.
#include <gmock/gmock.h>

#include "cuda/devices.hpp"
#include "cuda/driver/driver.hpp"
#include "cuda_support.hpp"
#include "einfuse/einfuse.hpp"

namespace einfuse::cuda {
namespace {

using testing::AllOf;
using testing::HasSubstr;

ConstView matrix(std::int64_t rows, std::int64_t columns) {
  return {.type = DType::kBF16, .device = Device::cuda(), .extents = {rows, columns}};
}

Call layer(std::int64_t rows, const LinearOptions& options = {}) {
  return Call::linear(matrix(rows, 1024), matrix(4096, 1024), options);
}

std::string plan_of(const Call& call) {
  const ResultType result = call.results().at(0);
  return Plan(call, {{.type = result.type, .device = Device::cuda(), .extents = result.extents}}).explain();
}

/// A driver that has an H100, and accepts every kernel without running it.
void pretend_to_have_an_h100() {
  static Driver calls;
  calls.device_get_count = [](int* count) { return *count = 1, abi::kSuccess; };
  calls.describe = [](int) { return named_gpu("h100"); };
  replace_driver(&calls);
}

using Precompiling = CompilerTest;

TEST_F(Precompiling, ACopiedCacheServesWithoutNvrtc) {
  if (ran_in_fresh_process()) return;
  const pid_t builder = start_child([] {
    Precompiler precompiler("h100");
    for (int rows = 8000; rows <= 8192; rows += 64) precompiler.add(layer(rows));
    int reports = 0;
    int kernels = 0;
    const int compiled = precompiler.compile([&](int done, int total) {
      reports += done == reports + 1 ? 1 : 0;
      kernels = total;
    });
    return compiled > 0 && compiled == kernels && reports == kernels && precompiler.compile() == 0;
  });
  ASSERT_EQ(status_of(builder), 0);

  const std::string copy = scratch + "/copy";
  std::filesystem::copy(directory, copy);
  const Variable served_from("EINFUSE_CACHE_DIR", copy.c_str());
  const Variable no_nvrtc("EINFUSE_NVRTC", "/absent/libnvrtc.so.13");
  pretend_to_have_an_h100();
  EXPECT_NO_THROW(plan_of(layer(8192)));
  EXPECT_THAT(message_of<DeviceError>([] { plan_of(layer(100)); }), HasSubstr("NVRTC"));

  const Variable never("EINFUSE_COMPILE", "never");
  for (const int rows : {2, 100, 1000}) EXPECT_NO_THROW(plan_of(layer(rows))) << "another tile can serve " << rows;
  const Call unprepared = layer(8192, {.activation = "gelu", .settings = {.options = "tile=128x128"}});
  EXPECT_THAT(message_of<DeviceError>([&] { plan_of(unprepared); }),
              AllOf(HasSubstr("compiling is forbidden"), HasSubstr(copy), HasSubstr("NVIDIA H100")));
  EXPECT_EQ(cache_counters().compilations, 0);
  EXPECT_GT(cache_counters().disk_hits, 0);
}

TEST_F(Precompiling, ACacheThatCannotKeepTheKernelsIsAnError) {
  const Precompiler precompiler("h100");
  const Variable no_room("EINFUSE_CACHE_MEGABYTES", "0");
  EXPECT_THAT(message_of<DeviceError>([&] { precompiler.compile(); }),
              AllOf(HasSubstr(directory), HasSubstr("EINFUSE_CACHE_MEGABYTES")));
}

TEST_F(Precompiling, AnUnknownGpuIsRefused) {
  for (const char* name : {"", "h1000", "cuda:", "cuda:0x"}) EXPECT_THROW(Precompiler{name}, ValueError) << name;
}

}  // namespace
}  // namespace einfuse::cuda
