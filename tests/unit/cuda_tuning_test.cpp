// The tuning file, the lookup, the candidates and the verdict. None needs a GPU.
#include <gmock/gmock.h>

#include <fstream>
#include <random>
#include <set>
#include <thread>

#include "api/description.hpp"
#include "api/prepared.hpp"
#include "cuda/backend.hpp"
#include "cuda/devices.hpp"
#include "cuda/jit/system.hpp"
#include "cuda/precompile.hpp"
#include "cuda/tuning/contenders.hpp"
#include "cuda/tuning/lookup.hpp"
#include "cuda/tuning/race.hpp"
#include "cuda_support.hpp"
#include "einfuse/tune.hpp"

namespace einfuse::cuda {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;

Call layer(std::int64_t rows, const LinearOptions& options = {}, Device device = Device::cuda()) {
  return Call::linear({.type = DType::kBF16, .device = device, .extents = {rows, 1024}},
                      {.type = DType::kBF16, .device = device, .extents = {2048, 1024}}, options);
}

Program program_of(const Call& call) { return api::program_of(call, api::dense_outputs(call)); }

TuningFile::Key key(int number) { return {"My GPU", concat(1'000'000'000'000'000 + number)}; }

class Tuned : public CacheTest {
 protected:
  void store(const Call& call, const std::string& options) const {
    file.update(tuning_key(program_of(call), h100), {{options}});
  }
  [[nodiscard]] std::string plan_of(const Call& call, const std::string& model = "h100") const {
    const Options options = cuda::Options::parse(call.description().settings.options);
    return explain(preferred_plan(program_of(call), named_gpu(model), options));
  }
  [[nodiscard]] std::string contents() const { return read_file(file.path(), Trust::kAnyFile).value(); }

  const Variable file_variable{"EINFUSE_TUNING_FILE", nullptr};
  const TuningFile file = TuningFile::from_environment();
  const Gpu h100 = named_gpu("h100");
  const std::string odd_tile = "tile=128x96";
};

TEST_F(Tuned, EntriesAreAddedReplacedAndRemoved) {
  EXPECT_EQ(file.path(), directory + "/tuning.txt");
  EXPECT_TRUE(file.read().entries.empty());
  file.update(key(1), {{odd_tile, "first"}});
  file.update(key(2), {{odd_tile, "second"}});
  file.update(key(1), {{"split=2,swap=1", "two\tfields\nand lines"}});
  file.update(key(2), std::nullopt);
  EXPECT_EQ(contents(), "einfuse tuning 1\nMy GPU\t1000000000000001\tsplit=2,swap=1\ttwo fields and lines\n");
}

TEST_F(Tuned, TheFileIsReadAgainOnlyOnceItHasChanged) {
  const auto options = [&] { return file.current()->entries.at(key(1)).options; };
  const auto overwrite = [&](const std::string& swap) {
    std::ofstream(file.path()) << "einfuse tuning 1\nMy GPU\t1000000000000001\tswap=" << swap << "\n";
  };
  EXPECT_EQ(file.current(), file.current());
  file.update(key(1), {{odd_tile}});
  // These keep the file's size, and may fall within one step of its clock.
  for (const std::string swap : {"0", "1", "0"}) {
    overwrite(swap);
    EXPECT_EQ(options(), "swap=" + swap);
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(3100));
  EXPECT_EQ(file.current(), file.current());
  overwrite("1");
  EXPECT_EQ(options(), "swap=1");
  fs::remove(file.path());
  EXPECT_TRUE(file.current()->entries.empty());
}

TEST_F(Tuned, TheFileMayBeEditedAndJoined) {
  const std::string heading = "einfuse tuning 1\n";
  const std::string entry = "My GPU\t1000000000000001\tswap=1\tnote";
  const std::string mark = "\xef\xbb\xbf";
  for (const std::string& text : {concat("einfuse tuning 1\r\n", entry, "\r\n\r\n"), heading + entry,
                                  concat(mark, "einfuse tuning 1 \n \nMy GPU\t1000000000000001\tswap=1\r\n"),
                                  concat("# Mine\n", heading, "  # Tuned in May\n", entry, "\n"),
                                  concat(heading, "My GPU\t1000000000000001\tswap=0\t\n", mark, heading, entry, "\n"),
                                  concat(heading, "My GPU    1000000000000001 swap=1  a note\n")}) {
    SCOPED_TRACE(text);
    ASSERT_TRUE(write_file(file.path(), text));
    EXPECT_THAT(file.read().faults, testing::IsEmpty());
    EXPECT_EQ(file.read().entries.at(key(1)).options, "swap=1");
    file.update(key(2), {{odd_tile}});
    EXPECT_THAT(contents(), testing::StartsWith(text));
    file.update(key(1), std::nullopt);
    EXPECT_THAT(file.read().entries, testing::ElementsAre(testing::Key(key(2))));
  }
}

TEST_F(Tuned, ConcurrentWritersLoseNothing) {
  std::vector<pid_t> writers;
  for (int writer = 0; writer < 4; ++writer) {
    writers.push_back(start_child([&] {
      for (int entry = 0; entry < 20; ++entry) file.update(key(20 * writer + entry), {{odd_tile}});
      return true;
    }));
  }
  for (const pid_t writer : writers) EXPECT_EQ(status_of(writer), 0);
  EXPECT_EQ(file.read().entries.size(), 80);
}

TEST_F(Tuned, ALinkAndTheFilesPermissionsSurvive) {
  store(layer(1), odd_tile);
  const fs::perms shared = fs::perms::owner_read | fs::perms::owner_write | fs::perms::group_read;
  fs::permissions(file.path(), shared);
  fs::create_symlink(file.path(), scratch + "/link");
  TuningFile(scratch + "/link").update(key(1), {{odd_tile}});
  EXPECT_EQ(file.read().entries.size(), 2);
  EXPECT_EQ(fs::status(file.path()).permissions(), shared);
}

TEST_F(Tuned, OnlyTheSameCallOnTheSameModelUsesAWinner) {
  const std::string untuned = plan_of(layer(512));
  store(layer(512), odd_tile);
  EXPECT_THAT(plan_of(layer(512)),
              AllOf(HasSubstr("tile 128x96x"), HasSubstr("tuned: tile=128x96, from " + file.path())));
  EXPECT_THAT(plan_of(layer(512), "h200"), Not(HasSubstr("tuned")));
  for (const Call& other :
       {layer(520), layer(512, {.activation = "relu"}), layer(512, {.settings = {.out_types = {DType::kF32}}}),
        layer(512, {.settings = {.batch_invariant = true}}),
        layer(512, {.settings = {.options = "dependent_launch=0"}})}) {
    EXPECT_THAT(plan_of(other), Not(HasSubstr("tuned")));
  }
  for (const char* stale : {"tile=7x7", "retired=1"}) {
    store(layer(512), stale);
    EXPECT_THAT(plan_of(layer(512)), AllOf(HasSubstr("gives no plan"), EndsWith(untuned)));
  }
}

TEST_F(Tuned, PrecompilingTakesTheWinner) {
  store(layer(512), odd_tile);
  Precompiler precompiler(h100);
  precompiler.add(program_of(layer(512)), Options::parse(odd_tile));
  const int kernels = precompiler.kernel_count();
  precompiler.add(program_of(layer(512)));
  EXPECT_EQ(precompiler.kernel_count(), kernels);
}

TEST_F(Tuned, ABadFileStopsTuningButNoCall) {
  const std::string untuned = plan_of(layer(512));
  store(layer(512), odd_tile);
  const std::string good = contents();
  const std::string tuned = plan_of(layer(512));
  const std::string future = "einfuse tuning 2" + good.substr(good.find('\n'));
  const std::vector<std::tuple<std::string, std::string, std::string>> faults{
      {"my notes\n", "does not begin with", untuned},
      {future, "has format 2", untuned},
      {good + future, "has format 2 from line 3", tuned},
      {good + "GPU\t1\n", "line 3", tuned},
      {concat("my notes\n", good, "GPU\t1000000000000001\ttile\tnote\n"), "line 1, line 4", tuned},
      {good.substr(0, good.size() - 3), "line 2", untuned}};
  for (const auto& [text, complaint, plan] : faults) {
    std::ofstream(file.path()) << text;
    const auto complains = AllOf(HasSubstr(file.path()), HasSubstr(complaint));
    EXPECT_THAT(message_of<ValueError>([] { tune(layer(512)); }), complains);
    EXPECT_THROW(store(layer(8), odd_tile), ValueError);
    EXPECT_EQ(contents(), text);
    EXPECT_THAT(plan_of(layer(512)), AllOf(complains, EndsWith(plan)));
  }
  for (const std::string& path : {scratch, file.path() + "/below"}) {
    const Variable no_file("EINFUSE_TUNING_FILE", path.c_str());
    EXPECT_THAT(message_of<DeviceError>([] { tune(layer(512)); }), HasSubstr("cannot read the tuning file"));
    EXPECT_THAT(plan_of(layer(512)), AllOf(HasSubstr("cannot read the tuning file"), EndsWith(untuned)));
  }
  const Variable off("EINFUSE_TUNING_FILE", "/dev/null");
  EXPECT_EQ(plan_of(layer(512)), untuned);
}

TEST_F(Tuned, ASecondProductIsEstimatedOnce) {
  const auto seconds = [&](const char* epilogue, const char* options) {
    const ConstView x{.type = DType::kBF16, .device = Device::cuda(), .extents = {8192, 8192}};
    return plan(program_of(Call::einsum("mk,nk->mn", {x, x}, {.epilogue = epilogue})), h100, Options::parse(options))
        .estimated_seconds;
  };
  EXPECT_NEAR(seconds("layer_norm(acc, n)", "reduce=twice") / seconds("acc", ""), 2.1, 0.3);
}

TEST_F(Tuned, CallsThatCannotUseAWinnerAreRefused) {
  const auto refusal = [](const Call& call, int candidates = 2) {
    return message_of<ValueError>([&] { tune(call, {}, {.candidates = candidates}); });
  };
  EXPECT_THAT(refusal(layer(8, {}, Device::cpu())), HasSubstr("CPU"));
  EXPECT_THAT(refusal(layer(8, {.settings = {.batch_invariant = true}})), HasSubstr("batch_invariant"));
  EXPECT_THAT(refusal(layer(8, {.settings = {.options = "swap=1"}})), HasSubstr("options"));
  EXPECT_THAT(refusal(layer(0)), HasSubstr("empty"));
  EXPECT_THAT(refusal(layer(8), 0), HasSubstr("candidates is 0"));
  EXPECT_FALSE(fs::exists(directory));
}

TEST_F(Tuned, CandidatesAreDistinctRankedAndReproducible) {
  const Program program = program_of(layer(200));
  const std::vector<Contender> candidates = contenders_of(program, h100, 8);
  ASSERT_EQ(candidates.size(), 8);
  EXPECT_TRUE(candidates[0].options.empty());
  const auto estimate = [](const Contender& candidate) { return candidate.steps.estimated_seconds; };
  EXPECT_TRUE(std::ranges::is_sorted(candidates.begin() + 1, candidates.end(), {}, estimate));
  EXPECT_LT(estimate(candidates[1]), estimate(candidates.back()));
  std::set<std::string> plans;
  for (const Contender& candidate : candidates) {
    plans.insert(explain(candidate.steps));
    EXPECT_EQ(explain(plan(program, h100, cuda::Options::parse(candidate.options.text()))), explain(candidate.steps));
  }
  EXPECT_EQ(plans.size(), candidates.size());
}

TEST(Race, AWinnerMustBeatTheFirstRunnerByMoreThanNoise) {
  std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): the test repeats its data.
  const auto winner = [&](const std::vector<double>& seconds, double noise) {
    std::uniform_real_distribution<double> factor(1 - noise, 1 + noise);
    const auto turn = [&](std::size_t runner) { return seconds[runner] * factor(random); };
    return race(seconds.size(), turn, [](int, int) {}).winner;
  };
  EXPECT_EQ(winner({1}, 0.01), 0);
  EXPECT_EQ(winner({1, 1.1, 0.9, 0.95, 5}, 0.01), 2);
  EXPECT_EQ(winner({1, 0.5}, 0.1), 1);
  EXPECT_EQ(winner({1, 0.99}, 0), 0);
  int lucky = 0;
  for (int trial = 0; trial < 200; ++trial) lucky += winner(std::vector(24, 1.0), 0.1) != 0 ? 1 : 0;
  EXPECT_LE(lucky, 10);
}

}  // namespace
}  // namespace einfuse::cuda
