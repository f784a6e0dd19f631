// Generated source through the host compiler and the library's launch path.
#include <regex>

#include "bounds.hpp"
#include "compiler.hpp"
#include "cuda/codegen/kernel_builder.hpp"
#include "cuda/devices.hpp"
#include "cuda/driver/stream.hpp"
#include "cuda/jit/headers.hpp"
#include "cuda/jit/system.hpp"
#include "locations.hpp"
#include "tests/bench.hpp"

namespace einfuse::emulator {
namespace {

/// Adds 1 to each of the first `threads` elements of an argument, of which the program has 32.
std::unique_ptr<Executable> increment(int threads) {
  install({});
  Program program;
  const Tensor array{.buffer = program.buffers.add_argument(4), .type = DType::kI32, .strides = {1}};
  program.problems.push_back({.extents = {32}, .outputs = {array}});

  cuda::Step step = cuda::KernelBuilder::build(cuda::describe_device(0), [&](cuda::KernelBuilder& builder) {
    builder.declare("Increment", cuda::Members().type("Array", builder.tensor(array, std::array{0})).text(R"(
  static void run(const TensorMap*, Words words) {
    ptx::wait_for_earlier_kernels();
    const GlobalAddress address = Array::address(words, ptx::thread_index());
    ptx::store_global(address, ptx::load_global<i32>(address) + 1);
  }
)"));
    return cuda::KernelBuilder::Launch{
        .name = "increment", .header = "ptx/thread.hpp", .entry = "Increment::run", .threads = threads};
  });
  step.source.insert(0, "#include \"ptx/memory.hpp\"\n");
  return load_confined(program, {program.buffers, {step}}, 0);
}

TEST(Driver, RunsAKernelAndReplaysItsGraph) {
  const auto kernel = increment(32);
  std::vector<i32> array(32, 5);
  const std::array<void*, 1> pointers{array.data()};
  kernel->run({.pointers = pointers});
  const cuda::Stream stream(0);
  const cuda::CapturedGraph graph(stream, [&] { kernel->run({.pointers = pointers, .stream = stream.handle()}); });
  EXPECT_EQ(array, std::vector<i32>(32, 6));
  graph.launch(stream);
  graph.launch(stream);
  EXPECT_EQ(array, std::vector<i32>(32, 8));
}

TEST(Driver, ConfinesAKernelToItsProgramsViews) {
  std::vector<i32> array(64);
  const std::array<void*, 1> pointers{array.data()};
  try {
    increment(33)->run({.pointers = pointers});
    FAIL();
  } catch (const Fault& fault) {
    EXPECT_TRUE(mentions(fault.what(), "emulated kernel increment: block 0, thread 32: a read of 4 bytes"));
  }
}

TEST(Driver, DescribesASmallGpuOfAnyModel) {
  install({.model = "a10", .multiprocessors = 3});
  const cuda::Gpu gpu = cuda::describe_device(0);
  EXPECT_EQ(gpu.capability, 86);
  EXPECT_EQ(gpu.multiprocessors, 3);
  EXPECT_EQ(gpu.shared_bytes_per_block, 99 << 10);
  EXPECT_EQ(gpu.resident_clusters[2], 0);
}

TEST(Compiler, NamesObjectsByTheirSourceAndReportsErrors) {
  EXPECT_EQ(compile_for_host("int one;"), compile_for_host("int one;"));
  EXPECT_NE(compile_for_host("int one;"), compile_for_host("int two;"));
  EXPECT_THROW(compile_for_host("#error"), DeviceError);
  EXPECT_THROW(compile_for_host("#include \"ptx/none.hpp\""), DeviceError);
}

TEST(Twins, DefineEveryWrapper) {
  const std::regex wrapper(R"(\nEF_DEVICE \w+( \w+\())");
  int wrappers = 0;
  for (const cuda::Header& header : cuda::device_headers().files) {
    const std::string name = header.name;
    if (!name.starts_with("ptx/") || name == "ptx/math.hpp") continue;
    const std::string twin =
        cuda::read_file(concat(kRepository, "/tests/emulator/twins/", name), cuda::Trust::kAnyFile).value_or("");
    const std::string_view text = header.text;
    for (std::cregex_iterator match(text.begin(), text.end(), wrapper), end; match != end; ++match, ++wrappers) {
      EXPECT_TRUE(twin.find((*match)[1]) != std::string::npos) << name << ":" << (*match)[1];
    }
  }
  EXPECT_GT(wrappers, 40);
}

}  // namespace
}  // namespace einfuse::emulator
