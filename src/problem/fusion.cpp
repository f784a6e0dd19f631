#include "problem/fusion.hpp"

#include <algorithm>

#include "core/cache.hpp"
#include "core/text.hpp"
#include "core/types.hpp"
#include "core/views.hpp"
#include "einfuse/error.hpp"
#include "epilogue/lowering.hpp"
#include "problem/products.hpp"
#include "problem/writer.hpp"

namespace einfuse {
namespace {

using epilogue::list_of;
using epilogue::Positions;
using epilogue::Term;

constexpr std::size_t kKnownStructures = 1024;

/// Gives an epilogue its values from a Problem under construction.
class ProblemLeaves final : public epilogue::Leaves {
 public:
  ProblemLeaves(ProblemWriter& writer, const Problem& blank, Sum sum, const epilogue::Scope& scope,
                std::span<const int> slots)
      : writer_(writer), extents_(blank.extents), sum_(std::move(sum)), scope_(scope), slots_(slots) {}

  Parts accumulator(const Positions& positions) override { return writer_.evaluate(sum_, positions); }

  Parts input(const Term& term, const Positions& positions, DType type) override {
    const int slot = slots_[term.input];
    if (const ConstView* array = scope_.inputs[term.input].value.array()) {
      return writer_.load(array_of(slot, *array, term.dimensions, extents_), positions);
    }
    return {writer_.scalar({.argument = slot}, type, 0),
            is_complex(term.type) ? writer_.scalar({.argument = slot + 1}, type, 0) : Wire{}};
  }

  Wire index(int mode) override { return writer_.index(mode); }

  Wire count(ModeSet modes, DType type) override {
    std::int64_t product = 1;
    for (const int mode : list_of(modes)) product *= extents_[mode];
    return writer_.scalar({.fixed = {static_cast<double>(product), product}}, type, modes);
  }

  Wire fixed(double value, DType type) override {
    // A count's meaning is a set of output modes, which has fewer bits than these.
    const auto known = std::ranges::find(fixed_, value) - fixed_.begin();
    if (known == std::ssize(fixed_)) fixed_.push_back(value);
    return writer_.scalar({.fixed = {value}}, type, ~static_cast<std::uint64_t>(known));
  }

 private:
  ProblemWriter& writer_;
  std::span<const std::int64_t> extents_;
  Sum sum_;
  const epilogue::Scope& scope_;
  std::span<const int> slots_;
  std::vector<double> fixed_;
};

Key structure_key(std::string_view spec, std::span<const Input> operands, const epilogue::Source& source,
                  std::span<const Input> inputs) {
  Key key;
  key.add_all(spec, source.text, source.internal, operands.size());
  for (const Input& operand : operands) key.add_all(operand.value.array()->type, operand.value.array()->extents.size());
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
  for (const Input& operand : operands) {
    const ConstView& view = *operand.value.array();
    operand_type_ = shapes.empty() ? view.type : promote(operand_type_, view.type);
    shapes.push_back({operand.name, view.extents});
  }
  const Key key = structure_key(spec, operands, source, inputs);
  scope_.inputs = std::move(inputs);
  structure_ = known.find(key);
  if (structure_) {
    bind(structure_->spec, shapes);
    // Where the extents do not fit, reading the text again gives an error that points into it.
    if (expression().holds_in(scope_)) return;
  }
  Structure structure{key, Spec(spec, shapes)};
  bind(structure.spec, shapes);
  structure.expression = epilogue::read_expression(source, scope_);
  structure_ = known.insert(key, std::make_shared<const Structure>(std::move(structure)));
}

void Fusion::bind(const Spec& spec, std::span<const OperandShape> operands) {
  contraction_ = spec.with_extents(operands);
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
  return named;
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
  for (const int mode : list_of(term.modes)) found.extents.push_back(scope_.extents[mode]);
  if (const Term* cast = expression().outermost_cast(expression().results[result])) {
    found.type = cast->argument_type;
  } else if (term.type == DType::kBool) {
    found.type = DType::kBool;
  } else if (term.dropped != 0) {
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

bool Fusion::may_replace(int result, const ConstView& output, int input) const {
  const ConstView* array = scope_.inputs[input].value.array();
  if (array == nullptr || array->type != output.type) return false;
  const Strides strides = array_of(0, output, list_of(term_of(result).modes), scope_.extents).tensor.strides;
  const auto reads_elsewhere = [&](const Term& term) {
    return term.form == Term::Form::kInput && term.input == input &&
           array_of(0, *array, term.dimensions, scope_.extents).tensor.strides != strides;
  };
  return std::ranges::none_of(expression().terms, reads_elsewhere) && expression().reads_in_place(input, result);
}

void Fusion::append_to(Program& program, const Memory& memory, const Settings& settings) const {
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

  const Problem blank = blank_problem(contraction_, settings.precision, settings.batch_invariant);
  Sum sum{.sum_type = real_part_of(scope_.accumulator_type)};
  if (needs_product && !is_empty(contraction_.extents)) {
    std::vector<Array> operands;
    for (const Placed& operand : memory.operands) {
      operands.push_back(
          array_of(operand.buffer, operand.view, contraction_.dimensions[operands.size()], blank.extents));
    }
    sum = last_product(program, blank, std::move(operands), contraction_.output_modes(), operand_type_);
  }

  ProblemWriter writer(blank);
  ProblemLeaves leaves(writer, blank, std::move(sum), scope_, memory.inputs);
  epilogue::Lowering lowering(expression(), scope_, writer.builder(), leaves);
  for (const auto& [result, place] : memory.stores) {
    const Array output = array_of(place.buffer, place.view, list_of(term_of(result).modes), blank.extents);
    for (const auto& [positions, value] : lowering.result(expression().results[result]))
      writer.store(output, value, positions);
  }
  program.problems.push_back(writer.finish());
}

}  // namespace einfuse
