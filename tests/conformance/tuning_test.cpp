// Tuning from end to end, on a GPU or the emulator.
#include <algorithm>

#include "api/prepared.hpp"
#include "conformance/harness/registry.hpp"
#include "cuda/devices.hpp"
#include "cuda/tuning/lookup.hpp"
#include "einfuse/tune.hpp"
#include "reference/resident.hpp"
#include "unit/cuda_support.hpp"

namespace einfuse::conformance {
namespace {

reference::Resident filled(DType type, const reference::Shape& extents, double value) {
  reference::Array array = reference::Array::dense(type, extents);
  array.fill(value);
  return {std::move(array), backend().device};
}

bool holds(reference::Resident& resident, double value) {
  const reference::Array& array = resident.download();
  return std::ranges::all_of(array.positions(), [&](std::int64_t position) { return array.get(position) == value; });
}

/// A tuning file of the test's own.
struct ScratchFile {
  ScratchFile() = default;
  ScratchFile(const ScratchFile&) = delete;
  ~ScratchFile() { std::filesystem::remove_all(directory); }

  std::filesystem::path directory = std::filesystem::temp_directory_path() / concat("einfuse-tuning-", getpid());
  cuda::TuningFile file{directory / "tuning.txt"};
  cuda::Variable variable{"EINFUSE_TUNING_FILE", file.path().c_str()};
};

CONFORMANCE(Tuning, WritesNoArrayAndLaterCallsFollowTheFile, .cpu = false) {
  const ScratchFile scratch;
  const std::int64_t m = sized(24, 200), n = sized(40, 1000), k = sized(64, 2048);
  reference::Resident a = filled(DType::kBF16, {m, k}, 1);
  reference::Resident b = filled(DType::kBF16, {n, k}, 2);
  reference::Resident c = filled(DType::kF32, {m, n}, 3);
  const std::vector<View> outputs{c.view()};
  const Call call = Call::einsum("mk,nk->mn", {a.view(), b.view()},
                                 {.epilogue = "s * acc + c[m,n]", .inputs = {{"s", 0.5}, {"c", c.view()}}});
  const auto is_tuned = [&] { return Plan(call, outputs).explain().find("tuned: ") != std::string::npos; };
  EXPECT_FALSE(is_tuned());

  std::map<std::string, int> steps_left;
  const auto progress = [&](std::string_view phase, int done, int total) {
    steps_left[std::string(phase)] = total - done;
  };
  const int count = static_cast<int>(sized(2, 6));
  const Tuning tuning = tune(call, outputs, {.candidates = count, .progress = progress});
  EXPECT_EQ(steps_left, (std::map<std::string, int>{{"compiling", 0}, {"timing", 0}}));
  ASSERT_EQ(tuning.candidates.size(), count);
  for (const Tuning::Candidate& candidate : tuning.candidates) EXPECT_GT(candidate.seconds, 0) << candidate.failure;
  EXPECT_TRUE(holds(a, 1) && holds(b, 2) && holds(c, 3));
  EXPECT_EQ(tuning.file, tuning.winner != 0 ? scratch.file.path() : "");
  EXPECT_EQ(is_tuned(), tuning.winner != 0);

  // Whichever won, a stored candidate displaces the cached plan, and gives the right answer.
  const auto key = cuda::tuning_key(api::program_of(call, outputs), cuda::describe_device(backend().device.index));
  scratch.file.update(key, {{tuning.candidates[1].options}});
  EXPECT_TRUE(is_tuned());
  call.run(outputs);
  EXPECT_TRUE(holds(c, static_cast<double>(k + 3)));

  tune(call, outputs, {.candidates = 1, .store = false});
  EXPECT_TRUE(is_tuned());
  tune(call, outputs, {.candidates = 1});
  EXPECT_FALSE(is_tuned());
}

CONFORMANCE(Tuning, MakesUpInputsThatHaveNoAddress, .cpu = false) {
  const std::int64_t m = sized(24, 1001), k = sized(64, 1024);
  const ConstView reversed{.type = DType::kF16, .device = backend().device, .extents = {m, k}, .strides = {-k - 8, 1}};
  const ConstView weight{.type = DType::kF16, .device = backend().device, .extents = {40, k}};
  const Tuning tuning = tune(Call::linear(reversed, weight), {}, {.candidates = 1, .store = false});
  EXPECT_GT(tuning.candidates.at(0).seconds, 0);
}

}  // namespace
}  // namespace einfuse::conformance
