#include "problem/fusion.hpp"

#include <algorithm>
#include <list>
#include <ranges>
#include <set>
#include <utility>

#include "core/cache.hpp"
#include "core/limits.hpp"
#include "core/quoting.hpp"
#include "core/text.hpp"
#include "core/types.hpp"
#include "core/views.hpp"
#include "einfuse/error.hpp"
#include "problem/epilogue_writer.hpp"
#include "problem/network.hpp"
#include "problem/products.hpp"
#include "problem/quantized.hpp"
#include "problem/selectors.hpp"
#include "problem/summands.hpp"
#include "problem/writer.hpp"

namespace einfuse {
namespace {

using epilogue::Term;

constexpr std::size_t kKnownStructures = 1024;

/// The ranked modes come between the output's and the summed ones.
Contraction with_ranked_modes(Contraction contraction, const epilogue::Expression& expression) {
  const auto added = static_cast<int>(expression.ranked.size());
  for (std::vector<int>& dimensions : contraction.dimensions) {
    for (int& mode : dimensions) mode += mode < contraction.output_rank ? 0 : added;
  }
  for (Factor& factor : contraction.factors)
    factor.stack_mode += factor.stack_mode < contraction.output_rank ? 0 : added;
  for (const epilogue::Ranked& mode : std::views::reverse(expression.ranked)) {
    contraction.extents.insert(contraction.extents.begin() + contraction.output_rank, mode.count);
    contraction.mode_names.insert(contraction.mode_names.begin() + contraction.output_rank, mode.name);
  }
  return contraction;
}

/// Only a plain network may have more modes than a Problem.
void check_width(const Contraction& contraction, std::span<const Input> arrays, std::size_t ranked) {
  const auto selectors = std::ranges::count_if(contraction.factors, &Factor::selects);
  if (contraction.rank() + ranked + selectors <= limits::kModes) return;
  const auto is_quantized = [](const Input& array) { return array.value.array()->quantization != nullptr; };
  if (selectors == 0 && !contraction.has_stacks() && contraction.summands() == 1 &&
      std::ranges::none_of(arrays, is_quantized))
    return;
  throw ValueError(concat("a spec with a sum, a stack, a quantised operand, a segments or a one_hot may have ",
                          limits::kModes, " modes. The last two, and each k of topk, count as a further mode."));
}

/// Multiplies a network down to its last factors, and leaves `blank` with only their modes, after the first `named`.
std::vector<Array> narrowed(Program& program, Problem& blank, const Contraction& contraction, int named,
                            const std::vector<Fusion::Placed>& operands, DType type) {
  std::vector<Labelled> values;
  for (const auto& [buffer, view] : operands) {
    std::vector<int> modes = contraction.dimensions[values.size()];
    const std::set<int> own(modes.begin(), modes.end());
    std::vector<int> labels(own.begin(), own.end());
    for (int& mode : modes) mode = static_cast<int>(std::distance(own.begin(), own.find(mode)));
    values.push_back({array_of(buffer, view, modes, blank_over(blank, labels).extents), std::move(labels)});
  }
  if (!values.empty()) {
    values = last_factors(program, blank, values, epilogue::list_of(contraction.output_modes()), real_part_of(type),
                          contraction.path);
  }
  std::set<int> kept;
  for (int mode = 0; mode < named; ++mode) kept.insert(mode);
  for (const Labelled& value : values) kept.insert(value.labels.begin(), value.labels.end());
  if (kept.size() > limits::kModes)
    throw ValueError(concat("the last product has ", kept.size(), " modes; the limit is ", limits::kModes, "."));
  const std::vector<int> labels(kept.begin(), kept.end());
  blank = blank_over(blank, labels);
  std::vector<Array> factors;
  factors.reserve(values.size());
  for (const Labelled& value : values) factors.push_back(value.over(labels));
  return factors;
}

void check_stack_types(const Contraction& contraction, std::span<const Input> arrays) {
  for (int array = 0; array < std::ssize(arrays); ++array) {
    const auto& [first_name, first] = arrays[contraction.factor_of(array).first];
    const auto& [name, value] = arrays[array];
    const auto type_of = [](const ConstView& view) {
      return view.quantization ? quantization_text(view) : concat(view.type);
    };
    if (type_of(*value.array()) == type_of(*first.array())) continue;
    throw TypeError(concat(first_name, " (", type_of(*first.array()), ") and ", name, " (", type_of(*value.array()),
                           ") are in one stack, so they need the same type."));
  }
}

Key structure_key(std::string_view spec, std::span<const Input> operands, const epilogue::Source& source,
                  std::span<const Input> inputs) {
  Key key;
  key.add_all(spec, source.text, source.internal, operands.size());
  for (const Input& operand : operands) {
    const ConstView& view = *operand.value.array();
    key.add_all(view.type, view.extents.size(), view.quantization ? quantization_text(view) : "");
  }
  for (const Input& input : inputs) {
    key.add_all(input.name, input.value.array() != nullptr);
    if (const ConstView* array = input.value.array()) key.add_all(array->type, array->extents.size());
    if (const HostScalar* scalar = input.value.scalar()) key.add(scalar->kind);
  }
  return key;
}

}  // namespace

Fusion::Fusion(std::string_view spec, std::span<const Input> operands, const epilogue::Source& source,
               std::vector<Input> inputs) {
  static auto& known = Cache<const Structure>::lasting(kKnownStructures);
  std::vector<OperandShape> shapes;
  shapes.reserve(operands.size());
  std::list<std::vector<std::int64_t>> decoded_shapes;
  for (const auto& [name, value] : operands) {
    const ConstView& view = *value.array();
    shapes.push_back({name, view.quantization ? decoded_shapes.emplace_back(shape_of(view)) : view.extents});
  }
  const Key key = structure_key(spec, operands, source, inputs);
  scope_.inputs = std::move(inputs);
  structure_ = known.find(key);
  if (structure_) {
    bind(structure_->spec, shapes, operands);
    // Where the extents do not fit, reading the text again gives an error that points into it.
    if (expression().holds_in(scope_)) return;
  }
  Structure structure{key, Spec(spec, shapes)};
  bind(structure.spec, shapes, operands);
  check_stack_types(contraction_, operands);
  structure.expression = epilogue::read_expression(source, scope_);
  check_width(contraction_, operands, structure.expression.ranked.size());
  structure_ = known.insert(key, std::make_shared<const Structure>(std::move(structure)));
}

void Fusion::bind(const Spec& spec, std::span<const OperandShape> shapes, std::span<const Input> operands) {
  contraction_ = spec.with_extents(shapes);
  check_width(contraction_, operands, 0);
  std::vector<const ConstView*> values;
  values.reserve(operands.size());
  for (int position = 0; position < std::ssize(operands); ++position) {
    if (!contraction_.factor_of(position).selects()) values.push_back(operands[position].value.array());
  }
  operand_type_ = operand_type_of(values);
  check_selectors(contraction_, operands);
  scope_.fixed = fixed_modes_of(contraction_, operands);
  const int rank = contraction_.output_rank;
  scope_.mode_names.assign(contraction_.mode_names.begin(), contraction_.mode_names.begin() + rank);
  scope_.extents.assign(contraction_.extents.begin(), contraction_.extents.begin() + rank);
  scope_.ellipsis = contraction_.ellipsis;
  scope_.accumulator_type = computing_type_of(operand_type_);
  checked_count(scope_.extents, 1, "the product");
}

std::string Fusion::output_subscripts() const {
  const ModeSet ellipsis = scope_.ellipsis.value_or(0);
  std::string output = ellipsis == 0 ? "..." : "";
  for (int mode = 0; mode < contraction_.output_rank; ++mode) {
    if (!contains(ellipsis, mode)) {
      output += scope_.mode_names[mode];
    } else if (!output.ends_with('.')) {
      output += "...";
    }
  }
  return output;
}

ModeSet Fusion::named_modes() const {
  ModeSet named = 0;
  for (const Term& term : expression().terms) named |= term.over;
  return named & scope_.all_modes();
}

std::shared_ptr<const epilogue::Gradient> Fusion::gradient(epilogue::GradientRequest request,
                                                           const std::vector<DType>& stored_types) const {
  static auto& known = Cache<const epilogue::Gradient>::lasting(kKnownStructures);
  for (std::size_t i = 0; i < stored_types.size(); ++i) {
    request.upstream[i] = request.upstream[i] && is_floating(stored_types[i]);
  }
  Key key;
  key.add_all(structure_->key.bytes(), request.accumulator, request.inputs, request.upstream, request.may_pass_upstream,
              request.product_modes, stored_types);
  // An input's gradient is summed along the dimensions that it broadcasts.
  for (const Input& input : scope_.inputs) {
    if (input.value.array() == nullptr) continue;
    for (const std::int64_t extent : input.value.array()->extents) key.add(extent == 1);
  }
  if (auto found = known.find(key)) return found;
  return known.insert(
      key, std::make_shared<const epilogue::Gradient>(differentiate(expression(), scope_, request, stored_types)));
}

ResultType Fusion::result_type(int result) const {
  const Term& term = term_of(result);
  ResultType found{result_type_of(operand_type_)};
  for (const int mode : dimensions_of(result)) found.extents.push_back(expression().extent_in(scope_, mode));
  if (is_packed(result)) {
    if (found.extents.empty() || found.extents.back() % 2 != 0) {
      throw ValueError(concat("result ", result, " (", shape_text(found.extents),
                              ") has 4 bits, so its last dimension must be even: two elements share a byte."));
    }
    found.extents.back() /= 2;
    found.type = DType::kU8;
  } else if (const Term* cast = expression().outermost_cast(expression().results[result])) {
    found.type = cast->argument_type;
  } else if (term.type == DType::kBool) {
    found.type = DType::kBool;
  } else if (term.dropped != 0 || term.has_ranks) {
    found.type = is_integer(term.type) ? DType::kI64 : term.type;
  } else if (is_complex(term.type)) {
    found.type = operand_type_ == DType::kI64 ? DType::kC128 : complex_of(found.type);
  } else {
    if (found.type == DType::kBool) found.type = DType::kI64;
    const DType floating = operand_type_ == DType::kI64 ? DType::kF64 : DType::kF32;
    found.type = is_floating(term.type) && is_integer(found.type) ? floating : real_part_of(found.type);
  }
  return found;
}

bool Fusion::is_packed(int result) const {
  const Term* cast = expression().outermost_cast(expression().results[result]);
  return cast != nullptr && cast->to_four_bits;
}

bool Fusion::may_replace(int result, const ConstView& output, int input) const {
  if (is_packed(result)) return false;
  const ConstView* array = scope_.inputs[input].value.array();
  if (array == nullptr || array->type != output.type || !expression().reads_in_place(input, result)) return false;
  const Strides strides = array_of(0, output, dimensions_of(result), scope_.extents).tensor.strides;
  const auto reads_elsewhere = [&](const Term& term) {
    return term.form == Term::Form::kInput && term.input == input &&
           array_of(0, *array, term.dimensions, scope_.extents).tensor.strides != strides;
  };
  return std::ranges::none_of(expression().terms, reads_elsewhere);
}

void Fusion::append_requirements(Program& program, const Memory& memory) const {
  for (const Factor& factor : contraction_.factors) {
    const auto& [buffer, view] = memory.operands[factor.first];
    if (!factor.selects() || is_empty(view.extents) || memory.are_checked) continue;
    program.requirements.push_back(requirement_of(factor.mark, concat("operand ", factor.first), buffer, view));
  }
}

bool Fusion::only_decodes(const Memory& memory) const {
  return memory.operands.size() == 1 && memory.operands[0].view.quantization && !contraction_.has_stacks() &&
         contraction_.dimensions[0] == epilogue::list_of(contraction_.output_modes()) && memory.stores.size() == 1 &&
         term_of(memory.stores[0].first).form == Term::Form::kAccumulator &&
         !is_complex(memory.stores[0].second.view.type);
}

void Fusion::append_to(Program& program, Memory memory, const Settings& settings) const {
  append_requirements(program, memory);
  if (only_decodes(memory)) {
    const Placed& to = memory.stores[0].second;
    return append_decoding(program, memory.operands[0].buffer, memory.operands[0].view, to.buffer, to.view);
  }
  const auto temporary = [&](DType type, std::vector<std::int64_t> extents, const std::string& what) {
    const std::int64_t bytes = checked_count(extents, size_of(type), what) * size_of(type);
    return Placed{program.buffers.add_temporary(bytes),
                  normalized({.type = type, .extents = std::move(extents)}, what)};
  };
  // On a diagonal, one mode would have two lengths of block.
  for (const Factor& factor : contraction_.factors) {
    const std::vector<int>& modes = contraction_.dimensions[factor.first];
    if (!memory.operands[factor.first].view.quantization || std::set(modes.begin(), modes.end()).size() == modes.size())
      continue;
    for (Placed& operand : std::span(memory.operands).subspan(factor.first, factor.arrays)) {
      const DType type = is_fp8(operand_type_) ? DType::kF32 : real_part_of(operand_type_);
      const Placed coded = std::exchange(operand, temporary(type, shape_of(operand.view), "a decoded operand"));
      append_decoding(program, coded.buffer, coded.view, operand.buffer, operand.view);
    }
  }
  // Results of 4 bits are stored a byte each, and packed afterwards.
  std::vector<std::pair<Placed, Placed>> packings;
  for (auto& [result, place] : memory.stores) {
    if (!is_packed(result) || is_empty(place.view.extents)) continue;
    std::vector<std::int64_t> extents = place.view.extents;
    extents.back() *= 2;
    place = packings.emplace_back(temporary(DType::kI8, std::move(extents), "a 4-bit result"), place).first;
  }
  append_product(program, memory, settings);
  for (const auto& [from, to] : packings) append_packing(program, from.buffer, from.view, to.buffer, to.view);
}

void Fusion::append_product(Program& program, const Memory& memory, const Settings& settings) const {
  std::vector<int> roots;
  for (const auto& [result, place] : memory.stores) {
    if (!is_empty(place.view.extents)) roots.push_back(expression().results[result]);
  }
  if (roots.empty()) return;
  const std::vector<bool> needed = expression().needed_by(roots);
  bool needs_product = false;
  for (std::size_t i = 0; i < needed.size(); ++i) {
    needs_product = needs_product || (needed[i] && expression().terms[i].form == Term::Form::kAccumulator);
  }

  const Contraction contraction = with_flat_modes(with_ranked_modes(contraction_, expression()));
  needs_product = needs_product && !is_empty(scope_.extents);
  Problem blank = blank_problem(contraction, settings.precision, settings.batch_invariant);
  Sum sum{.sum_type = real_part_of(scope_.accumulator_type)};
  std::vector<Array> operands;
  PlacedEpilogue placed{expression(), scope_, memory.inputs, {}};
  if (std::cmp_greater(contraction.rank(), limits::kModes)) {
    const int named = contraction.output_rank + static_cast<int>(expression().ranked.size());
    const bool has_terms = needs_product && !is_empty(contraction.extents);
    operands = narrowed(program, blank, contraction, named, has_terms ? memory.operands : std::vector<Placed>(),
                        operand_type_);
    if (has_terms) sum = last_product(program, blank, std::move(operands), contraction.output_modes(), operand_type_);
  } else {
    for (const auto& [buffer, view] : memory.operands)
      operands.push_back(operand_of(contraction, static_cast<int>(operands.size()), buffer, view, blank.extents));
    for (const epilogue::FixedMode& mode : scope_.fixed) placed.selectors.push_back(operands[mode.selector]);
    if (needs_product) sum = whole_sum(program, blank, contraction, std::move(operands), operand_type_, expression());
  }
  if (contraction.has_selectors() || contraction.summands() > 1) program.path.clear();

  for (const auto& [result, place] : memory.stores) {
    placed.stores.emplace_back(expression().results[result],
                               array_of(place.buffer, place.view, dimensions_of(result), blank.extents));
  }
  write_epilogue(program, std::move(blank), sum, placed);
}

}  // namespace einfuse
