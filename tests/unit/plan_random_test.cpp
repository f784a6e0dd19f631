// Any call that is not too large has a plan whose launches the driver would take.
#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include <iostream>
#include "api/prepared.hpp"
#include "core/text.hpp"
#include "core/types.hpp"
#include "cuda/codegen/code.hpp"
#include "cuda/devices.hpp"
#include "cuda/jit/jit.hpp"
#include "cuda/jit/system.hpp"
#include "cuda/kernels.hpp"
#include "cuda/plan/search/planner.hpp"
#include "einfuse/error.hpp"
#include "problem/rewrite.hpp"

namespace einfuse {
namespace {

using enum DType;

double bytes_of(DType type, const std::vector<std::int64_t>& extents) {
  double bytes = size_of(type);
  for (const std::int64_t extent : extents) bytes *= static_cast<double>(extent);
  return bytes;
}

/// Draws a call without data, and describes it as the arguments of `einfuse explain`.
class RandomCall {
 public:
  explicit RandomCall(int seed) : random_(seed) {
    draw_modes();
    const DType type = pick({kF16, kF16, kBF16, kBF16, kF32, kF32, kF64, kI8, kE4M3, kC64, kC128, kU8, kI32});
    std::vector<ConstView> operands;
    for (const std::string& modes : operand_modes_) {
      operands.push_back(array(modes, one_in(12) ? pick({kF16, kF32, kI8, kE5M2}) : type, ""));
    }
    options_.epilogue = epilogue(type);
    options_.settings.precision = pick({Precision::kHighest, Precision::kHighest, Precision::kTf32, Precision::kFast});
    options_.settings.batch_invariant = one_in(6);
    const std::string spec = concat(join(operand_modes_, ","), "->", output_);
    text =
        concat("seed ", seed, ": '", spec, "'", text, " -e '", options_.epilogue, "', precision ",
               static_cast<int>(options_.settings.precision), options_.settings.batch_invariant ? ", invariant" : "");
    call = Call::einsum(spec, operands, options_);
  }

  /// Of the contraction's space: no array and no pass of the call is larger.
  [[nodiscard]] double elements() const {
    double count = 1;
    for (const std::int64_t extent : extents_) count *= static_cast<double>(std::max<std::int64_t>(extent, 1));
    return count;
  }

  std::string text;
  double bytes = 0;  ///< Of its operands and inputs.
  std::optional<Call> call;

 private:
  bool one_in(unsigned count) { return random_() % count == 0; }
  template <class Choice>
  Choice pick(std::initializer_list<Choice> choices) {
    return choices.begin()[random_() % choices.size()];
  }
  std::string shuffled(std::string modes) {
    for (std::size_t i = modes.size(); i > 1; --i) std::swap(modes[i - 1], modes[random_() % i]);
    return modes;
  }

  void draw_modes() {
    const bool many = one_in(10);
    double work = 1;
    const auto group = [&](int count) {
      std::string modes;
      for (int i = 0; i < count; ++i) {
        std::int64_t extent = pick<std::int64_t>({1, 2, 3, 8, 16, 17, 64, 100, 128, 255, 512, 768, 1000, 4096, 50257});
        if (one_in(25)) extent = pick<std::int64_t>({0, 1 << 20, (1 << 24) + 1, std::int64_t{1} << 31, 5'000'000'000});
        if (many || work * static_cast<double>(extent) > 1e13) extent = pick({2, 2, 3});
        work *= static_cast<double>(std::max<std::int64_t>(extent, 1));
        modes += static_cast<char>('a' + extents_.size());
        extents_.push_back(extent);
      }
      return modes;
    };
    const auto count = [&] { return many ? pick({4, 5, 6}) : pick({0, 1, 1, 1, 1, 1, 2, 2, 3}); };
    const std::string m = group(count());
    const std::string n = group(count());
    const std::string k = group(count());
    const std::string batch = group(pick({0, 0, 0, 1, 2}));
    operand_modes_ = {batch + m + k, batch + n + k};
    output_ = batch + m + n;
    if (one_in(12)) operand_modes_.push_back(one_in(2) ? n : m + n);
    if (one_in(20)) operand_modes_ = {output_ + k};
    // A diagonal along a huge mode would need an array larger than any that is allowed.
    if (one_in(20)) operand_modes_[0] += one_in(2) ? group(1) : operand_modes_[0].substr(0, work < 1e9 ? 1 : 0);
    for (std::string& modes : operand_modes_) modes = one_in(2) ? shuffled(modes) : modes;
    if (one_in(3)) output_ = shuffled(output_);
  }

  ConstView array(const std::string& modes, DType type, const std::string& flag) {
    ConstView view{.type = type, .device = Device::cuda()};
    for (const char mode : modes) view.extents.push_back(extents_[mode - 'a']);
    view.strides.resize(modes.size());
    const bool odd = one_in(4);
    std::int64_t stride = odd ? pick({1, 1, 2}) : 1;
    for (std::size_t i = modes.size(); i-- > 0;) {
      view.strides[i] = stride * (odd ? pick({1, 1, 1, 1, -1, 0}) : 1);
      stride = stride * view.extents[i] + (odd && modes.size() < 6 ? pick({0, 1, 8}) : 0);
    }
    const int offset = one_in(8) ? size_of(type) : 0;
    view.data = reinterpret_cast<void*>(std::uintptr_t{4096} + offset);  // NOLINT(performance-no-int-to-ptr)
    text += concat(" ", flag, type, ":", join(view.extents, "x"), "/", join(view.strides, ","));
    bytes += bytes_of(type, view.extents);
    if (offset != 0) text += "(misaligned)";
    return view;
  }

  std::string input(const std::string& available, DType type) {
    std::string modes = available;
    if (!one_in(3)) std::erase_if(modes, [&](char) { return one_in(2); });
    const std::string name = concat("x", options_.inputs.size());
    options_.inputs.push_back({name, array(modes, one_in(3) ? kF32 : type, concat("-i ", name, "="))});
    return modes.empty() ? name : concat(name, "[", join(modes, ","), "]");
  }

  std::string epilogue(DType type) {
    std::string modes = output_;
    std::string value = is_complex(type) ? "real(acc)" : "acc";
    std::string program;
    std::vector<std::string> results;
    const int steps = pick({0, 1, 1, 2, 2, 3, 4, 12});
    for (int step = 0; step < steps; ++step) {
      const unsigned kind = modes.empty() ? 0 : random_() % 8;
      const char mode = modes.empty() ? ' ' : one_in(3) ? modes[random_() % modes.size()] : modes.back();
      if (kind <= 2) {
        value = concat(value, pick({" + ", " * "}), input(modes, is_complex(type) ? kF32 : type));
      } else if (kind == 3) {
        value = concat(pick({"gelu", "relu", "silu", "f16", "e4m3", "i8"}), "(", value, ")");
      } else if (kind == 4) {
        value = concat("where(index(", mode, ") > 1, ", value, ", 0)");
      } else if (kind == 5) {
        value = concat(pick({"softmax", "log_softmax", "layer_norm", "rms_norm"}), "(", value, ", ", mode, ")");
      } else if (kind == 6 || extents_[mode - 'a'] != 2) {
        value = concat(pick({"sum", "mean", "max", "logsumexp"}), "(", value, ", ", mode, ")");
        std::erase(modes, mode);
      } else {
        value = concat("silu(", value, "[", mode, "=0]) * ", value, "[", mode, "=1]");
        std::erase(modes, mode);
      }
      program += concat("v", step, " = ", value, "; ");
      value = concat("v", step);
      if (step + 1 < steps && one_in(5)) results.push_back(value);
    }
    results.push_back(value);
    return steps == 0 ? "" : concat(program, "return ", join(results, ", "));
  }

  std::mt19937 random_;
  std::vector<std::int64_t> extents_;  ///< Of the modes a, b, ...
  std::vector<std::string> operand_modes_;
  std::string output_;
  EinsumOptions options_;
};

void expect_encodable(const cuda::TensorMapSpec& map) {
  EXPECT_LE(map.extents.size(), 5);
  EXPECT_EQ(map.address.byte_offset % 16, 0);
  EXPECT_EQ(map.box[0] * map.element_bytes % 16, 0);
  for (const std::int64_t extent : map.extents) EXPECT_TRUE(extent >= 1 && extent <= std::int64_t{1} << 32) << extent;
  for (const int size : map.box) EXPECT_TRUE(size >= 1 && size <= 256) << size;
  for (const std::int64_t stride : map.byte_strides) {
    EXPECT_TRUE(stride >= 0 && stride < std::int64_t{1} << 40 && stride % 16 == 0) << stride;
  }
}

void expect_launchable(const cuda::Step& step, const cuda::Gpu& gpu) {
  SCOPED_TRACE(step.description);
  EXPECT_TRUE(step.blocks >= 1 && step.blocks <= INT32_MAX && step.blocks % step.cluster == 0) << step.blocks;
  EXPECT_TRUE(step.threads >= 32 && step.threads <= 1024) << step.threads;
  EXPECT_LE(step.shared_bytes, gpu.shared_bytes_per_block);
  EXPECT_LE(128 * step.tensor_maps.size() + 8 * step.words.size(), 32764);
  for (const cuda::TensorMapSpec& map : step.tensor_maps) expect_encodable(map);
}

int number_from(const char* variable, int otherwise) {
  const std::string text = cuda::environment(variable);
  return text.empty() ? otherwise : std::stoi(text);
}

// Larger calls can take thousands of steps.
constexpr double kMostPrintedElements = 0x1p36;

TEST(RandomCalls, HaveLaunchablePlans) {
  const int first = number_from("EINFUSE_TEST_SEED", 0);
  const int count = number_from("EINFUSE_TEST_CALLS", 200);
  const bool compiles = number_from("EINFUSE_TEST_COMPILE", 0) != 0;
  for (int seed = first; seed < first + count; ++seed) {
    const RandomCall drawn(seed);
    if (cuda::environment("EINFUSE_TEST_PRINT") == "plans" && drawn.elements() < kMostPrintedElements)
      std::cout << drawn.text << '\n' << api::dump_plans(*drawn.call, {});
    const cuda::Gpu gpu = cuda::named_gpu(seed % 3 == 0 ? "a100" : "h100");
    SCOPED_TRACE(concat(gpu.name, ", ", drawn.text));
    try {
      const Program program = api::program_of(*drawn.call, api::dense_outputs(*drawn.call));
      for (const cuda::Step& step : cuda::plan(program, gpu, {}).steps) {
        expect_launchable(step, gpu);
        if (compiles) cuda::cubin_for(cuda::source_of(step));
      }
    } catch (const ValueError& error) {
      // A pass takes about 2^30 elements a launch, and a call 2^14 launches over all its passes.
      EXPECT_THAT(error.what(), testing::HasSubstr("kernel launches"));
      EXPECT_GT(drawn.elements(), 0x1p40);
    }
  }
}

/// A slab holds all that one reduction takes. Under batch invariance it holds every reduced and contracted mode.
bool resists_slabs(const Problem& problem) {
  ModeSet whole = problem.product && problem.batch_invariant ? problem.product->contracted : 0;
  return std::ranges::any_of(problem.graph.nodes, [&](const Node& node) {
    if (problem.batch_invariant) whole |= node.reduced;
    return elements_in(problem, whole | node.reduced) > 1 << 25;
  });
}

TEST(RandomCalls, KeepTheirWorkspaceBounded) {
  constexpr double kLargestMemoryBytes = 0x1p38;
  int large = 0;
  for (int seed = 0; seed < number_from("EINFUSE_TEST_CALLS", 600); ++seed) {
    const RandomCall drawn(seed);
    if (drawn.elements() > kMostPrintedElements) continue;
    const Program program = api::program_of(*drawn.call, api::dense_outputs(*drawn.call));
    double arrays = drawn.bytes;
    for (const ResultType& result : drawn.call->results()) arrays += bytes_of(result.type, result.extents);
    const double bound = std::max(0x1p30, arrays / 4);
    // What passes between the problems of a program is not the planner's.
    if (arrays > kLargestMemoryBytes || static_cast<double>(program.buffers.workspace_bytes()) > bound / 2) continue;
    if (std::ranges::any_of(program.problems, resists_slabs)) continue;
    const cuda::Steps steps = cuda::plan(program, cuda::named_gpu(seed % 3 == 0 ? "a100" : "h100"), {});
    EXPECT_LE(steps.buffers.workspace_bytes(), bound) << drawn.text;
    large += static_cast<double>(steps.buffers.workspace_bytes()) > bound / 4 ? 1 : 0;
  }
  EXPECT_GT(large, 10);
}

// Each call is planned after hundreds of others, whose kernels a careless fingerprint would confuse with its own.
TEST(RandomCalls, GetTheSourceThatTheyWouldSpell) {
  const cuda::Gpu gpu = cuda::named_gpu("h100");
  for (int seed = 0; seed < 400; ++seed) {
    const RandomCall drawn(seed);
    if (drawn.elements() > kMostPrintedElements) continue;
    const Program program = api::program_of(*drawn.call, api::dense_outputs(*drawn.call));
    const cuda::Steps recalled = cuda::plan(program, gpu, {});
    const cuda::Spelling spelling;
    EXPECT_TRUE(std::ranges::equal(recalled.steps, cuda::plan(program, gpu, {}).steps, {}, &cuda::Step::source,
                                   &cuda::Step::source))
        << drawn.text;
  }
}

TEST(HugeCalls, AreRefusedOnceTheyTakeTooManyLaunches) {
  const ConstView vector{.type = kF16, .device = Device::cuda(), .extents = {1 << 27}};
  const Call call = Call::einsum("m,n->mn", {vector, vector});
  EXPECT_THAT([&] { cuda::plan(api::program_of(call, api::dense_outputs(call)), cuda::named_gpu("h100"), {}); },
              testing::ThrowsMessage<ValueError>(testing::HasSubstr("kernel launches")));
}

}  // namespace
}  // namespace einfuse
