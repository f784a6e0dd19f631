// What the planner chooses for an H100, and the arithmetic that it shares with the kernels.
#include <gtest/gtest.h>

#include <array>
#include <functional>
#include <set>

#include "api/prepared.hpp"
#include "cuda/codegen/kernel_builder.hpp"
#include "cuda/devices.hpp"
#include "cuda/plan/kernel/box.hpp"
#include "cuda/plan/search/planner.hpp"
#include "einfuse/einfuse.hpp"
#include "shared/parameters.hpp"

namespace einfuse::cuda {
namespace {

using Extents = std::vector<std::int64_t>;

ConstView array(Extents extents) { return {nullptr, DType::kBF16, Device::cuda(), std::move(extents), {}}; }

std::vector<Step> steps_of(const Call& call, std::string_view options = {}) {
  return plan(api::program_of(call, api::dense_outputs(call)), named_gpu("h100"), Options::parse(options)).steps;
}

std::string explained(std::string_view spec, Extents a, Extents b, std::string_view options = {}) {
  std::string text;
  for (const Step& step : steps_of(Call::einsum(spec, {array(std::move(a)), array(std::move(b))}), options)) {
    text += step.description + "\n";
  }
  return text;
}

TEST(Divisor, IsExactForEveryDividendOf31Bits) {
  for (const std::uint32_t divisor : {1U, 2U, 3U, 7U, 132U, 641U, 65535U, 65537U, 0x40000001U, 0x7FFFFFFFU}) {
    const Step step = KernelBuilder::build({}, [&](KernelBuilder& kernel) {
      kernel.divisor(divisor);
      return KernelBuilder::Launch{};
    });
    const std::array<device::i64, 2> words{step.words[0], step.words[1]};
    const std::uint32_t last_multiple = 0x7FFFFFFFU / divisor * divisor;
    for (const std::uint32_t dividend : {0U, divisor - 1, divisor, last_multiple - 1, last_multiple, 0x7FFFFFFFU}) {
      EXPECT_EQ(device::Divisor<0>::quotient(words.data(), dividend), dividend / divisor)
          << dividend << " / " << divisor;
    }
  }
}

TEST(Boxes, FillTheirSideAndAddWithoutCarry) {
  const Problem problem{.extents = {24, 5, 72}};
  for (const int length : {24, 64, 192, 256}) {
    for (const Box& box : boxes_of({0, 1, 2}, length, problem)) {
      int weight = 1;
      for (const BoxMode& part : box) {
        const auto coordinate = [&](int position) { return position / weight % part.size; };
        for (int position = 0; position < length; ++position) {
          ASSERT_EQ(coordinate(position), coordinate(position / 8 * 8) + coordinate(position % 8));
        }
        weight *= part.size;
      }
      EXPECT_EQ(weight, length);
    }
  }
}

TEST(Planner, ReadsEveryAlignedMatrixLayoutInPlace) {
  EXPECT_EQ(steps_of(Call::einsum("mk,nk->mn", {array({2000, 1024}), array({3000, 1024})})).size(), 1);
  EXPECT_EQ(steps_of(Call::einsum("km,kn->nm", {array({1024, 2048}), array({1024, 3072})})).size(), 1);
  EXPECT_EQ(steps_of(Call::einsum("aebd,ce->dcba", {array({64, 40, 56, 64}), array({24, 40})})).size(), 1);
}

TEST(Planner, BlamesNoOptionWhereNoKernelKeepsOneOrderOfSums) {
  ConstView repeated = array({22, 16, 8});
  repeated.strides = {0, 8, 1};
  const Call call =
      Call::einsum("kmi,nki->mn", {repeated, array({24, 22, 8})}, {.settings = {.batch_invariant = true}});
  EXPECT_EQ(steps_of(call, "tile=64x32").back().source, steps_of(call).back().source);
}

TEST(Planner, ExplainsPacksAndSplits) {
  EXPECT_NE(explained("mk,nk->mn", {3000, 3001}, {3000, 3001}).find("pack A"), std::string::npos);
  EXPECT_NE(explained("mk,nk->mn", {200, 50000}, {136, 50000}).find("K split"), std::string::npos);
}

TEST(Planner, TransposesAfterwardsWhereTheResultsFastestModeIsABatch) {
  EXPECT_NE(explained("klm,lnk->nml", {256, 48, 192}, {48, 160, 256}).find("finish: transpose"), std::string::npos);
}

TEST(Planner, CompilesFewKernelsForEveryRowCount) {
  for (const auto& [columns, depth] : {std::pair{4096, 4096},
                                       {3072, 768},
                                       {1024, 14336},
                                       {1023, 1023},
                                       {512, 32768},
                                       {1024, 4088},
                                       {768, 8191},
                                       {4097, 4093}}) {
    std::set<std::string> kernels;
    for (std::int64_t rows = 1; rows <= 8192; rows += columns == 4096 ? 1 : 1 + rows / 24) {
      const Call call = Call::linear(array({rows, depth}), array({columns, depth}), {.bias = array({columns})});
      for (const Step& step : steps_of(call)) kernels.insert(step.source);
    }
    EXPECT_LE(kernels.size(), 12) << columns << " columns, depth " << depth;
  }
}

/// The distinct kernels of a call at 300 lengths that lie `step` apart.
std::size_t kernels_over_lengths(std::int64_t step, const std::function<Call(std::int64_t)>& call_at) {
  std::set<std::string> kernels;
  for (std::int64_t place = 1; place <= 300; ++place) {
    for (const Step& kernel : steps_of(call_at(place * step))) kernels.insert(kernel.source);
  }
  return kernels.size();
}

TEST(Planner, CompilesFewKernelsForEverySequenceLength) {
  const auto causal_softmax = [](std::int64_t length) {
    return Call::einsum("bhqd,bhkd->bhqk", {array({2, 12, length, 64}), array({2, 12, length, 64})},
                        {.epilogue = "softmax(where(index(k) <= index(q), 0.125 * acc, -inf), k)"});
  };
  const auto heads = [](std::int64_t length) {
    return Call::einsum("bsk,hdk->bhsd", {array({4, length, 1024}), array({16, 64, 1024})});
  };
  const auto gated = [](std::int64_t length) {
    return Call::einsum("mk,gnk->mgn", {array({length, 1024}), array({2, 3072, 1024})},
                        {.epilogue = "silu(acc[g=0]) * acc[g=1]"});
  };
  const auto normed = [](std::int64_t length) {
    return Call::einsum("mk,nk->mn", {array({length, 3072}), array({768, 3072})}, {.epilogue = "layer_norm(acc, n)"});
  };
  for (const std::int64_t step : {1, 7, 13}) {
    SCOPED_TRACE(step);
    EXPECT_LE(kernels_over_lengths(step, causal_softmax), 16);
    EXPECT_LE(kernels_over_lengths(step, heads), 16);
    EXPECT_LE(kernels_over_lengths(step, gated), 16);
    EXPECT_LE(kernels_over_lengths(step, normed), 16);
  }
}

// The rates are fitted to the work of finished plans, and the search counts it by shortcuts.
TEST(Planner, SearchesWithTheEstimatesThatItsPlansHave) {
  const Gpu gpu = named_gpu("h100");
  for (const Call& call :
       {Call::einsum("mk,kn->mn", {array({2800, 1280}), array({1280, 1000})}),
        Call::einsum("km,kn->mn", {array({30000, 200}), array({30000, 136})}),
        Call::einsum("mk,nk->mn", {array({900, 512}), array({3000, 512})}, {.epilogue = "softmax(acc, n)"})}) {
    const Program program = api::program_of(call, api::dense_outputs(call));
    const std::vector<Candidate> candidates = survey(program, gpu, {}, Breadth::kMenu, 1.2);
    ASSERT_FALSE(candidates.empty());
    for (const Candidate& candidate : candidates) {
      EXPECT_NEAR(plan(program, gpu, candidate.options).estimated_seconds, candidate.seconds, 0.01 * candidate.seconds)
          << candidate.options.text();
    }
  }
}

TEST(Planner, TakesTileWidthAndClusterAtRunTime) {
  const auto kernel = [](const char* tile, const char* cluster) {
    const Call call = Call::einsum("mk,nk->mn", {array({1500, 2816}), array({1000, 2816})});
    const std::string options =
        concat("tile=", tile, ",cluster=", cluster, ",schedule=cooperative,swap=0,detour=0,depth=64");
    return steps_of(call, options).at(0).source;
  };
  EXPECT_EQ(kernel("128x208", "1x1"), kernel("128x256", "2x2"));
  EXPECT_NE(kernel("128x208", "1x1"), kernel("128x128", "1x1"));
}

TEST(Planner, LeavesRoomWithHalfAMultiprocessorAndNoKernelOfItsOwn) {
  const auto step = [](std::int64_t rows, const char* room) {
    const Call call = Call::einsum("mk,nk->mn", {array({rows, 256}), array({256, 256})});
    return steps_of(call, concat("tile=64x64,cluster=1x1,swap=0,depth=64,room=", room)).at(0);
  };
  const Step half = step(1024, "1");
  EXPECT_EQ(half.source, step(1024, "0").source);
  EXPECT_EQ(half.threads, 256);
  EXPECT_LE(2 * (half.shared_bytes + 1024), 228 * 1024);
  EXPECT_THROW(step(8192, "1"), ValueError);
}

TEST(Planner, LoopsOnlyOverLongEpilogues) {
  const auto loops = [](const char* epilogue) {
    const Call call = Call::einsum("mk,nk->mn", {array({8192, 1024}), array({4096, 1024})}, {.epilogue = epilogue});
    return steps_of(call).at(0).description.find("epilogue in a loop") != std::string::npos;
  };
  EXPECT_FALSE(loops("relu(acc)"));
  EXPECT_TRUE(loops("gelu(acc) * tanh(acc + 1) + erf(acc * 3)"));
}

TEST(Planner, StartsLateWhereBlocksMustLieInOrder) {
  const auto starts_early = [](std::int64_t rows, std::int64_t depth, const char* tile, const char* cluster) {
    const Call call = Call::einsum("mk,nk->mn", {array({rows, depth}), array({4096, depth})});
    return steps_of(call, concat("tile=", tile, ",cluster=", cluster, ",swap=0,detour=0")).at(0).dependent_launch;
  };
  EXPECT_FALSE(starts_early(3000, 2048, "128x128", "1x1"));
  EXPECT_TRUE(starts_early(3000, 2048, "128x128", "2x1")) << "multicast";
  EXPECT_TRUE(starts_early(3000, 2048, "128x256", "1x1")) << "a large tile";
  EXPECT_TRUE(starts_early(1000, 256, "128x128", "1x1")) << "a short call";
  EXPECT_TRUE(starts_early(64, 65536, "64x32", "1x1")) << "an operand that is read once";
}

TEST(Planner, StoresOddRowsOfTallTilesInWholeLines) {
  for (const std::int64_t columns : {1307, 2833, 3157, 11369}) {
    const Call call = Call::einsum("mk,nk->mn", {array({7000, 2112}), array({columns, 2112})});
    EXPECT_NE(steps_of(call).at(0).source.find("kShifts = true"), std::string::npos) << columns;
  }
}

TEST(Planner, ReadsOnlyAlignedRowsOfAnInputInPieces) {
  const auto reads_pieces = [](std::int64_t columns) {
    const Call call = Call::einsum("mk,nk->mn", {array({512, 64}), array({columns, 64})},
                                   {.epilogue = "acc + c[m,n]", .inputs = {{"c", array({512, columns})}}});
    return steps_of(call, "swap=0").at(0).source.find("Read::kPieces") != std::string::npos;
  };
  EXPECT_TRUE(reads_pieces(520));
  EXPECT_FALSE(reads_pieces(516));
}

TEST(Planner, GivesFewRowsMoreThreads) {
  const auto described = [](std::int64_t rows, const char* epilogue = "logsumexp(acc, n)") {
    return steps_of(Call::einsum("mn->mn", {array({rows, 2048})}, {.epilogue = epilogue})).at(0).description;
  };
  EXPECT_NE(described(16).find(" 64 threads a row"), std::string::npos) << described(16);
  EXPECT_NE(described(8192).find(" 32 threads a row"), std::string::npos) << described(8192);
  EXPECT_TRUE(described(8192, "layer_norm(acc, n)").ends_with(" 64 threads a row, rows kept in registers"));
}

TEST(Planner, NeverRepeatsAnOperandAlongAModeThatItLacks) {
  for (const DType type : {DType::kF16, DType::kF32}) {
    const ConstView a{nullptr, type, Device::cuda(), {3, 1024, 384, 5}, {1936, 0, 5, 1}};
    const ConstView b{nullptr, type, Device::cuda(), {5, 384, 520, 3}, {399361, 1040, 1, 0}};
    for (const Precision precision : {Precision::kHighest, Precision::kTf32}) {
      const Call call =
          Call::einsum("bmki,iknb->bmn", {a, b}, {.epilogue = "min(acc, n)", .settings = {.precision = precision}});
      const Steps steps = plan(api::program_of(call, api::dense_outputs(call)), named_gpu("h100"), {});
      EXPECT_LT(steps.buffers.workspace_bytes(), 16 << 20) << name_of(type);
      EXPECT_LT(steps.estimated_seconds, 2e-3) << name_of(type);
    }
  }
}

TEST(Planner, RefusesOptionsThatItCannotHonour) {
  for (const char* options : {"tiles=128x128", "tile=100x100", "stages=many", "stages=99", "family=sm70", "swap=2",
                              "cluster=2", "rows=16x"}) {
    EXPECT_THROW(explained("mk,nk->mn", {512, 512}, {512, 512}, options), ValueError) << options;
  }
}

}  // namespace
}  // namespace einfuse::cuda
