#include "cuda/tuning/key.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/text.hpp"
#include "cuda/jit/system.hpp"
#include "einfuse/error.hpp"
#include "problem/complex.hpp"

namespace einfuse::cuda {
namespace {

/// How keys spell the operations that are no functions. The words are fixed, and do not follow the enumeration.
constexpr auto kSpellings = std::to_array<std::pair<Op, std::string_view>>({
    {Op::kAccumulator, "0"},
    {Op::kInput, "1"},
    {Op::kScalar, "2"},
    {Op::kIndex, "3"},
    {Op::kConstant, "4"},
    {Op::kCast, "5"},
    {Op::kReduceSum, "6"},
    {Op::kReduceMax, "7"},
    {Op::kReduceMin, "8"},
    {Op::kReduceSumExp, "9"},
    {Op::kReduceSquaredDeviation, "10"},
    {Op::kReduceTop, "top"},
    {Op::kReduceTopPositions, "top_positions"},
});

std::string_view spelling_of(Op op) {
  if (const std::string_view function = function_of(op); !function.empty()) return function;
  const auto* found = std::ranges::find(kSpellings, op, &std::pair<Op, std::string_view>::first);
  if (found == kSpellings.end()) throw Error("internal error: an operation has no spelling in tuning keys.");
  return found->second;
}

std::string_view spelling_of(Precision precision) {
  switch (precision) {
    case Precision::kHighest:
      return "0";
    case Precision::kTf32:
      return "1";
    case Precision::kFast:
      return "2";
  }
  return {};
}

/// A simplified problem has fewer than 64 modes.
std::string text_of(ModeSet modes) { return concat(static_cast<std::uint64_t>(modes)); }

std::string text_of(const Tensor& tensor, const Buffers& buffers) {
  return concat(tensor.buffer, " ", tensor.type, " ", buffers.alignment_of(tensor), " [", join(tensor.strides, ","),
                "]");
}

std::string text_of(const Plane& plane) {
  return plane.buffer == Plane::kOwnBuffer ? concat(plane.offset) : concat(plane.offset, " of ", plane.buffer);
}

std::string text_of(const Node& node) {
  return concat(spelling_of(node.op), " ", node.type, " ", node.storage, " ", node.slot, " ", text_of(node.modes), " ",
                text_of(node.reduced), " [", join(node.arguments, ","), "]");
}

std::string text_of(const Problem& problem, const Buffers& buffers) {
  std::string text = concat("problem ", join(problem.extents, ","), " ", spelling_of(problem.precision));
  if (problem.sorting) text += concat(";sort ", problem.sorting->length, " ", problem.sorting->count);
  if (const auto& product = problem.product) {
    text += concat(";product ", text_of(product->a, buffers), text_of(product->b, buffers),
                   text_of(product->contracted), " ", product->operand_type, " ", product->sum_type);
    for (const Accumulator& sums : product->accumulators) text += concat(" ", text_of(sums.a), ",", text_of(sums.b));
    for (const Addend& addend : product->accumulators.front().addends) {
      text += concat(";addend ", addend.depth);
      for (const Addend::Operand& operand : {addend.a, addend.b})
        text += concat(" ", text_of(operand.tensor, buffers), operand.step);
    }
    if (const auto& groups = product->groups)
      text += concat(";groups ", text_of(groups->rows), " ", text_of(groups->mode),
                     groups->sums_rows ? " summed" : " kept");
    for (const std::optional<Lookup>& lookup : product->lookups) {
      if (lookup) text += concat(";lookup ", text_of(lookup->index, buffers), lookup->step, " ", lookup->count);
    }
    for (const std::optional<Coding>& coding : product->codings) {
      if (!coding) continue;
      text += concat(";coding ", coding->format->name, " ", join(coding->blocks, ","));
      for (const Tensor& table : coding->tables) text += concat(" ", text_of(table, buffers));
    }
  }
  for (const Tensor& input : problem.inputs) text += concat(";input ", text_of(input, buffers));
  for (const Strides& index : problem.indices) text += concat(";index ", join(index, ","));
  for (const Tensor& output : problem.outputs) text += concat(";output ", text_of(output, buffers));
  for (const Node& node : problem.graph.nodes) text += concat(";node ", text_of(node));
  return concat(text, ";results ", join(problem.graph.results, ","), "\n");
}

}  // namespace

TuningFile::Key tuning_key(const Program& program, const Gpu& gpu) {
  std::string text;
  Buffers buffers = program.buffers;
  for (const Problem& problem : program.problems) {
    if (!problem.is_complex()) {
      text += text_of(problem, buffers);
      continue;
    }
    // Keys spell a complex product as the real one that can stand for it.
    for (const Problem& part : with_real_operands(problem, buffers)) text += text_of(part, buffers);
  }
  return {gpu.name, checksum(text)};
}

}  // namespace einfuse::cuda
