#include "cuda/plan/rows/rescale.hpp"

#include <optional>
#include <utility>

#include "core/integers.hpp"
#include "cuda/codegen/kernel_builder.hpp"
#include "problem/rewrite.hpp"

namespace einfuse::cuda::rows {
namespace {

constexpr int kThreads = 128;
constexpr int kVectors = 4;
constexpr std::int64_t kCountLimit = std::int64_t{1} << 30;

}  // namespace

std::optional<Step> rescaling_step(const Rescaling& rescaling, const Gpu& gpu) {
  const Problem& problem = rescaling.problem;
  const int along = rescaling.along;
  const Node& result = problem.graph.nodes[problem.graph.results[0]];
  const Tensor& values = problem.outputs[0];
  if (result.op != Op::kMultiply || values.strides[along] != 1) return std::nullopt;
  const Tensor& factors = problem.inputs[problem.graph.nodes[result.arguments[1]].slot];

  const ModeSet row_modes = modes_of(values.strides) & ~mode_bit(along);
  const std::int64_t length = problem.extents[along];
  const std::int64_t rows = elements_in(problem, row_modes);
  const int vector = kVectorBytes / size_of(values.type);
  const std::int64_t segments = ceil_div(length + vector - 1, std::int64_t{kThreads} * kVectors * vector);
  if (length > kCountLimit || rows > kCountLimit / segments) return std::nullopt;

  return KernelBuilder::build(gpu, [&](KernelBuilder& kernel) -> KernelBuilder::Launch {
    std::vector<int> modes{rescaling.part};
    std::vector<Code> digits{Code("Digit<0, Fixed<1>, ", kernel.divisor(segments), ">")};
    for (const int mode : in_order_of(values.strides, row_modes)) {
      digits.push_back(Code("Digit<", modes.size(), ", Fixed<1>, ", kernel.divisor(problem.extents[mode]), ">"));
      modes.push_back(mode);
    }
    Members config;
    config.type("Values", kernel.tensor(values, modes)).type("Factors", kernel.tensor(factors, modes));
    config.type("Digits", list_of(digits)).type("Length", kernel.word(length));
    config.integer("kWidth", rescaling.width).integer("kThreads", kThreads).integer("kVectors", kVectors);
    return {.name = "einfuse_rescale",
            .header = "rows/rescale.hpp",
            .entry = Code("Rescale<", kernel.declare("Config", config), ">::run"),
            .description = concat("rescale: ", rows, " rows of ", length, " in place, vectors of ", vector),
            .blocks = rows * segments,
            .threads = kThreads};
  });
}

std::vector<Pass> rescaling_passes(Rescaling rescaling) {
  auto& [problem, along, part, width] = rescaling;
  const std::int64_t length = std::exchange(problem.extents[along], width);
  for (std::vector<Tensor>* tensors : {&problem.inputs, &problem.outputs}) {
    for (Tensor& tensor : *tensors) tensor.strides[part] += width * tensor.strides[along];
  }
  const std::int64_t whole = length / width;
  std::vector<Pass> passes{{"rescale", sliced(problem, part, 0, whole)}};
  problem.extents[along] = length % width;
  if (problem.extents[along] > 0) passes.push_back({"rescale", sliced(problem, part, whole, whole + 1)});
  return passes;
}

}  // namespace einfuse::cuda::rows
