#include "api/slabs.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/integers.hpp"
#include "core/limits.hpp"
#include "epilogue/slabs.hpp"
#include "problem/fusion.hpp"

namespace einfuse::api {
namespace {

using epilogue::Term;

Fusion fusion_of(const PartEinsum& einsum) {
  std::vector<Input> operands;
  std::vector<Input> inputs;
  operands.reserve(einsum.operands.size());
  inputs.reserve(einsum.inputs.size());
  for (const Part& operand : einsum.operands) operands.push_back({"an operand", operand.value});
  for (const auto& [name, part] : einsum.inputs) inputs.push_back({name, part.value});
  return {einsum.spec, operands, {einsum.epilogue, true}, std::move(inputs)};
}

/// The modes of each input's dimensions. There are none if an input is read along the mode in two ways.
std::optional<std::vector<std::vector<int>>> readings_of(const Fusion& fusion, int mode) {
  std::vector<std::vector<int>> readings(fusion.scope().inputs.size());
  for (const Term& term : fusion.expression().terms) {
    if (term.form != Term::Form::kInput) continue;
    std::vector<int>& known = readings[term.input];
    const bool has_mode = contains(term.modes | epilogue::set_of(known), mode);
    if (has_mode && !known.empty() && known != term.dimensions) return std::nullopt;
    known = term.dimensions;
  }
  return readings;
}

}  // namespace

std::int64_t slab_width(std::int64_t extent, std::int64_t elements_each, std::int64_t slab_elements) {
  constexpr std::int64_t kWidestTile = 256;
  const std::int64_t fitting = slab_elements / elements_each / kWidestTile * kWidestTile;
  return std::max(kWidestTile, std::min(fitting, round_up(extent, kWidestTile)));
}

Part slab_of(Part array, const std::vector<int>& dimensions, int mode, std::int64_t first, std::int64_t count) {
  for (std::size_t dimension = 0; dimension < dimensions.size(); ++dimension) {
    if (dimensions[dimension] == mode && array.view().extents[dimension] != 1)
      array = array.narrowed(dimension, first, count);
  }
  return array;
}

bool write_in_slabs(RoutineWriter& writer, const PartEinsum& einsum, DType type, const std::vector<Part>& outputs,
                    int mode, std::int64_t width, const SlabConsumer& consume) {
  PartEinsum whole = einsum;
  const Fusion given = fusion_of(einsum);
  // Writing its functions out makes an epilogue longer and deeper.
  const std::vector<Term>& terms = given.expression().terms;
  if (terms.size() > limits::kEpilogueTerms / 16 ||
      std::ranges::max(terms, {}, &Term::depth).depth > limits::kEpilogueDepth / 8)
    return false;
  whole.epilogue = with_bare_reductions(given.expression(), given.scope());
  const Fusion fusion = fusion_of(whole);
  const epilogue::Expression& expression = fusion.expression();
  const std::optional<epilogue::SlabTexts> texts = in_slabs(expression, fusion.scope(), mode);
  auto readings = readings_of(fusion, mode);
  if (!texts || !readings || texts->statistics.size() + outputs.size() > limits::kResults) return false;

  PartEinsum cut = whole;
  cut.epilogue = texts->of_slab;
  std::vector<Part> of_whole;
  for (const int statistic : texts->statistics) {
    const Term& term = expression.terms[statistic];
    std::vector<std::int64_t> extents;
    for (const int own : readings->emplace_back(expression.dimensions_of(term.modes)))
      extents.push_back(expression.extent_in(fusion.scope(), own));
    cut.inputs.emplace_back(texts->statistic_names[of_whole.size()], writer.made(term.type, extents));
    of_whole.push_back(cut.inputs.back().second);
  }
  std::vector<std::pair<Part, std::vector<int>>> of_slabs;
  for (int result = 1; result < fusion.results(); ++result) {
    std::vector<int> dimensions = fusion.dimensions_of(result);
    if (std::ranges::count(dimensions, mode) == 0) {
      of_whole.push_back(outputs[result - 1]);
    } else {
      of_slabs.emplace_back(outputs[result - 1], std::move(dimensions));
    }
  }
  whole.epilogue = texts->of_whole;
  if (!of_whole.empty()) writer.add(whole, of_whole);

  std::vector<std::int64_t> extents = fusion.scope().extents;
  const std::int64_t extent = std::exchange(extents[mode], width);
  const Part memory = writer.made(type, extents);
  for (std::int64_t first = 0; first < extent; first += width) {
    const std::int64_t count = std::min(width, extent - first);
    PartEinsum slab = cut;
    for (std::size_t i = 0; i < slab.operands.size(); ++i)
      slab.operands[i] = slab_of(slab.operands[i], fusion.contraction().dimensions[i], mode, first, count);
    for (std::size_t i = 0; i < slab.inputs.size(); ++i)
      slab.inputs[i].second = slab_of(slab.inputs[i].second, (*readings)[i], mode, first, count);
    slab.inputs.emplace_back(texts->first_name, Part{first});
    std::vector<Part> results{memory.narrowed(mode, 0, count)};
    for (const auto& [output, dimensions] : of_slabs)
      results.push_back(slab_of(output, dimensions, mode, first, count));
    writer.add(slab, results);
    consume(results.front(), first);
  }
  return true;
}

}  // namespace einfuse::api
