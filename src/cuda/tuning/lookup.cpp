#include "cuda/tuning/lookup.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "cuda/jit/system.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cuda {
namespace {

std::string text_of(const Tensor& tensor, const Buffers& buffers) {
  return concat(tensor.buffer, " ", tensor.type, " ", buffers.alignment_of(tensor), " [", join(tensor.strides, ","),
                "]");
}

std::string text_of(const Node& node) {
  const std::string_view function = function_of(node.op);
  return concat(function.empty() ? concat(static_cast<int>(node.op)) : function, " ", node.type, " ", node.storage, " ",
                node.slot, " ", node.modes, " ", node.reduced, " [", join(node.arguments, ","), "]");
}

std::string text_of(const Problem& problem, const Buffers& buffers) {
  std::string text = concat("problem ", join(problem.extents, ","), " ", static_cast<int>(problem.precision));
  if (const auto& product = problem.product) {
    text += concat(";product ", text_of(product->a, buffers), text_of(product->b, buffers), product->contracted, " ",
                   product->operand_type, " ", product->sum_type);
    for (const Accumulator& sums : product->accumulators) text += concat(" ", sums.a_offset, ",", sums.b_offset);
  }
  for (const Tensor& input : problem.inputs) text += concat(";input ", text_of(input, buffers));
  for (const Strides& index : problem.indices) text += concat(";index ", join(index, ","));
  for (const Tensor& output : problem.outputs) text += concat(";output ", text_of(output, buffers));
  for (const Node& node : problem.graph.nodes) text += concat(";node ", text_of(node));
  return concat(text, ";results ", join(problem.graph.results, ","), "\n");
}

std::optional<Steps> tuned_plan(const Program& program, const Gpu& gpu) try {
  const TuningFile file = TuningFile::from_environment();
  const TuningFile::Entries entries = file.read();
  const auto found = entries.empty() ? entries.end() : entries.find(tuning_key(program, gpu));
  if (found == entries.end()) return std::nullopt;
  Steps steps = plan(program, gpu, found->second.options);
  if (steps.steps.empty()) return std::nullopt;
  steps.steps.back().description += concat("\ntuned: ", options_text(found->second.options), ", from ", file.path());
  return steps;
} catch (const Error&) {
  // Tuning only saves time, so no fault of the file fails a call.
  return std::nullopt;
}

}  // namespace

TuningFile::Key tuning_key(const Program& program, const Gpu& gpu) {
  std::string text;
  for (const Problem& problem : program.problems) text += text_of(problem, program.buffers);
  return {gpu.name, checksum(text)};
}

Steps preferred_plan(Program program, const Gpu& gpu, const Overrides& overrides) {
  if (overrides.empty() && std::ranges::none_of(program.problems, &Problem::batch_invariant)) {
    if (auto steps = tuned_plan(program, gpu)) return std::move(*steps);
  }
  return plan(std::move(program), gpu, overrides);
}

}  // namespace einfuse::cuda
