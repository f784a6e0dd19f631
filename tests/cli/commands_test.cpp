// The commands that need no files, on the GPU if there is one.
#include <nlohmann/json.hpp>

#include "sandbox.hpp"

namespace einfuse::cli {
namespace {

using nlohmann::json;

class Commands : public Sandbox {
 protected:
  [[nodiscard]] json report(const std::string& arguments) const {
    return json::parse(succeeds("einfuse " + arguments + " --json"));
  }

  void expect_all_verified(const std::string& arguments, int values) const {
    const json found = report(arguments + " --iterations 0");
    EXPECT_EQ(found.at("passed"), true) << arguments;
    EXPECT_EQ(found.at("values"), values) << arguments;
    EXPECT_EQ(found.at("values_checked"), values) << arguments;
  }

  [[nodiscard]] bool has_compiler() const {
    return report("info").at("compiler").get<std::string>().starts_with("NVRTC 1");
  }
};

TEST_F(Commands, GemmTakesItsFlags) {
  for (const std::string flags : {"", "--dtype f16 --bias --activation gelu --layout-b column",
                                  "--dtype=bf16 --out_dtype=f32 --alpha=-0.5 --beta 2",
                                  "--precision highest --layout_a column --layout-c column --activation none --beta 0",
                                  "--dtype i8 --activation relu", "--dtype e4m3", "--dtype f64"}) {
    expect_all_verified("gemm 70 41 33 " + flags, 70 * 41);
  }
  expect_all_verified("gemm --m 5 --n 010 --k 0", 50);
  expect_all_verified("gemm 5 6 7 --dtype c64", 60);
  expect_all_verified("gemm 0 6 7", 0);
}

TEST_F(Commands, SoftmaxAndLayerNormTakeTheirFlags) {
  expect_all_verified("softmax", 16 * 16 * 24);
  expect_all_verified("softmax --m=3 --n=50257 --k=8 --batch_count=1 --alpha 0.5 --beta 1 --all-results --seed 7",
                      3 * (2 * 50257 + 2));
  expect_all_verified("layernorm --hidden_dim=50 --valid_word_num=33 --layout=column", 33 * 200);
  expect_all_verified("layernorm --hidden-dim 64 --valid-word-num 8 --all-results --dtype bf16",
                      8 * (256 + 2 * 64 + 2));
}

TEST_F(Commands, GettListsModesFastestFirst) {
  const std::string arguments =
      "gett --modeC=m,a,b,p,q,n,l --modeA=m,l,b,k,a --modeB=k,n,p,q,l --extents='m:8, a:4,b:3,n:9,k:16,l:2,p:3'";
  expect_all_verified(arguments, 8 * 4 * 3 * 3 * 9 * 2);
  EXPECT_EQ(report(arguments).at("einsum"), "akblm,lqpnk->lnqpbam");
}

TEST_F(Commands, LargeProblemsAreVerifiedOnWholeRows) {
  const json tall = report("gemm 3000 1000 4 --iterations 0");
  EXPECT_EQ(tall.at("passed"), true);
  EXPECT_EQ(tall.at("values_checked"), 1500 * 1000);
  expect_all_verified("gemm 3 2100 1024", 3 * 2100);
}

TEST_F(Commands, TimesAndVerifiesOnlyIfAsked) {
  const json timed = report("gemm 64 32 16 --verify=false");
  EXPECT_FALSE(timed.contains("passed"));
  EXPECT_NEAR(timed.at("gflop_per_second").get<double>() * timed.at("milliseconds_per_iteration").get<double>(),
              2e-6 * 64 * 32 * 16, 1e-9);
  const std::string text = succeeds("einfuse gemm 64 32 16 --iterations 0 --device cpu");
  EXPECT_EQ(text.find("gflop"), std::string::npos);
  EXPECT_NE(text.find("device: cpu\n"), std::string::npos);
  EXPECT_TRUE(text.ends_with("Passed\n"));
}

TEST_F(Commands, AWrongResultExitsWithOne) {
  succeeds("einfuse gemm 32 32 256 --tolerance 0.1");
  const Outcome strict = shell("einfuse gemm 32 32 256 --tolerance 0");
  EXPECT_EQ(strict.status, 1);
  EXPECT_NE(strict.out.find("result 0  [m="), std::string::npos);
  EXPECT_TRUE(strict.out.ends_with("Failed\n"));
}

// TF32's bound is wide, and ReLU bends it; the error must still be measured from the true value.
TEST_F(Commands, ErrorsAreMeasuredFromTheTrueValue) {
  const std::string arguments = "gemm 64 64 256 --device cpu --activation relu --iterations 0";
  EXPECT_LT(report(arguments).at("largest_error"), 1e-4);
  EXPECT_EQ(report(arguments + " --tolerance 1e-4").at("passed"), true);
}

TEST_F(Commands, BadUsageIsNamed) {
  refuses("einfuse layernorm --dtype i8", "floating type");
  refuses("einfuse", "a command is needed");
  refuses("einfuse multiply", "multiply");
  refuses("einfuse gemm 1 2 3 4", "einfuse gemm --help");
  refuses("einfuse gemm 1e3", "M is \"1e3\"");
  refuses("einfuse softmax --n=-4", "--n is \"-4\"");
  refuses("einfuse gemm --alpha 0,5", "--alpha is \"0,5\"");
  refuses("einfuse gemm --dtype half", "bf16");
  refuses("einfuse gemm --activation swish", "silu");
  refuses("einfuse gemm --device gpu", "cpu, cuda or cuda:N");
  refuses("einfuse gemm --tolerance=-1", "negative");
  refuses("einfuse gemm 4000000000 8 4000000000", "overflows 64 bits");
  refuses("einfuse gett --modeA=m,k --modeB=k,n --modeC=mn --extents=m:2", "single letters");
  refuses("einfuse gett --modeA=m,k --modeB=k,n --modeC=m,n --extents=x:2", "\"x:2\"");
  refuses("einfuse explain mk,nk f16:8x8 f16:8x8 --gpu h1000", "h100");
  refuses("einfuse explain ...k,nk f16:8xx8 f16:8x8", "f16:8xx8 is \"\"");
  refuses("einfuse prepare mk,nk f16:8x8 f16:8x8 --gpu h100 --range M=1..4", "no array has the extent M");
  refuses("einfuse prepare mk,nk f16:Mx8 f16:8x8 --gpu h100 --range M=4..1", "4..1");
  refuses("einfuse prepare mk,nk f16:8x8 f16:8x8 --device cpu", "--gpu");
}

TEST_F(Commands, AFailingSystemExitsWithThree) {
  refuses("einfuse gemm --device cuda:99", report("info").at("gpus").empty() ? "CPU" : "99", 3);
  refuses("einfuse gemm 10000000 8 10000000", "MiB of memory", 3);
  refuses("einfuse info >/dev/full", "standard output", 3);
}

TEST_F(Commands, ExplainNeedsNoGpu) {
  const json aligned =
      report("explain 'mk,nk->mn' f16:4096x768 f16:3072x768 -e 'gelu(acc + b[n])' -i b=f16:3072 --gpu h100");
  EXPECT_EQ(aligned.at("results"), json::array({"f16:4096x3072"}));
  EXPECT_EQ(aligned.at("plan").size(), 1);
  EXPECT_EQ(aligned.at("workspace_bytes"), 0);
  EXPECT_NE(report("explain mk,nk f16:4096x768/1537,2 f16:3072x768 --gpu h100").at("plan"),
            report("explain mk,nk f16:4096x768 f16:3072x768 --gpu h100").at("plan"));
  EXPECT_EQ(report("explain mk,kn a.npy b.npy --device cpu").at("results"), json::array({"f32:2x2"}));
}

TEST_F(Commands, PrepareFillsTheCacheAndClearEmptiesIt) {
  if (!has_compiler()) GTEST_SKIP() << "no NVRTC";
  succeeds("einfuse cache clear");
  const std::string prepare = "prepare mk,nk f16:Mx64 f16:64x64 --gpu h100 --range M=40..48:4,56";
  const json first = report(prepare);
  EXPECT_EQ(first.at("problems"), 4);
  EXPECT_GE(first.at("kernels"), 1);
  EXPECT_EQ(first.at("compiled"), first.at("kernels"));
  EXPECT_EQ(report(prepare).at("compiled"), 0);
  EXPECT_EQ(report("cache list").at("kernels").size(), first.at("kernels"));
  write("cache/notes.txt", "mine");
  EXPECT_EQ(report("cache clear").at("removed"), first.at("kernels"));
  EXPECT_EQ(report("cache").at("bytes"), 0);
  EXPECT_EQ(read("cache/notes.txt"), "mine");
}

TEST_F(Commands, TuneTimesCandidatesOnAGpuOnly) {
  const std::string tune = "einfuse tune mk,nk bf16:48x1024 bf16:512x1024 --candidates 3";
  refuses(tune + " --device cpu", "on the CPU");
  if (shell("einfuse gemm 8 8 8 --device cuda --iterations 0").status != 0) return;
  const Outcome outcome = shell("EINFUSE_TUNING_FILE=tuning.txt " + tune + " --json");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_NE(outcome.err.find("[3/3] compiling"), std::string::npos);
  const json found = json::parse(outcome.out);
  EXPECT_EQ(found.at("candidates").size(), 3);
  EXPECT_GT(found.at("tuned_microseconds"), 0);
  const std::string plan = succeeds("EINFUSE_TUNING_FILE=tuning.txt einfuse explain mk,nk bf16:48x1024 bf16:512x1024");
  EXPECT_EQ(plan.find("tuned: ") != std::string::npos, found.at("stored").get<bool>());
}

TEST_F(Commands, NameAValueThatReachesNoResult) {
  for (const char* command : {"explain --device cpu", "explain --gpu h100"}) {
    const Outcome outcome =
        shell(std::string("einfuse ") + command + " mk,nk-\\>mn f16:8x8 f16:8x8 -e 'h = 2 * acc; acc'");
    EXPECT_EQ(outcome.status, 0);
    for (const std::string& text : {outcome.out, outcome.err}) {
      EXPECT_NE(text.find("warning: epilogue, line 1: the value \"h\" reaches no result"), std::string::npos) << text;
    }
  }
}

TEST_F(Commands, NameTheDamagedLinesOfATuningFile) {
  write("tuning.txt", "einfuse tuning 1\nmy notes\n");
  for (const char* command : {"info", "explain m-\\>m f16:8 --gpu h100", "prepare m-\\>m f16:8 --gpu a100"}) {
    const Outcome outcome = shell(std::string("EINFUSE_TUNING_FILE=tuning.txt einfuse ") + command);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_NE((outcome.out + outcome.err).find("is damaged in line 2"), std::string::npos) << command;
  }
}

}  // namespace
}  // namespace einfuse::cli
