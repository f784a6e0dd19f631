#include "api/tape.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "core/types.hpp"

namespace einfuse::api {

DType gradient_product_type(const std::vector<DType>& operands) {
  std::optional<DType> common;
  for (const DType operand : operands) {
    const DType type = size_of(operand) > 1 ? operand : DType::kBF16;
    common = promote(common.value_or(type), type);
  }
  return *common;
}

Tape::Tape(const Description& call, const Analysis& analysis, const GradientTypes& wanted) {
  for (const auto& [name, value] : call.arguments) {
    values.push_back({name, value, wanted[values.size()], static_cast<int>(values.size())});
  }
  for (const Entry& entry : values) {
    const ConstView* view = entry.value.array();
    if (view == nullptr || !view->quantization) continue;
    for (const Entry& part : std::span(&entry, view->quantization->zeros ? 3 : 2)) {
      if (part.gradient_type)
        throw ValueError(concat(part.name, " is quantised data, which has no gradient; detach it."));
    }
  }
  for (int stage = 0; stage < std::ssize(call.stages); ++stage) add_stage(call, analysis, stage);
  for (const Analysis::Result& result : analysis.results())
    results.push_back(stages[result.stage].results[result.position]);
}

int Tape::add_value(Entry entry, const ResultType& type, bool needs_gradient) {
  entry.value = ConstView{.type = type.type, .extents = type.extents};
  if (needs_gradient && is_floating(type.type)) entry.gradient_type = type.type;
  entry.home = static_cast<int>(values.size());
  return values.emplace_back(std::move(entry)).home;
}

std::vector<Input> Tape::inputs_of(const std::vector<int>& numbers) const {
  std::vector<Input> inputs;
  inputs.reserve(numbers.size());
  for (const int number : numbers) inputs.push_back({values[number].name, values[number].value});
  return inputs;
}

void Tape::add_stage(const Description& call, const Analysis& analysis, int number) {
  const Stage& stage = call.stages[number];
  const Fusion& whole = analysis.fusion(number);
  StageValues own{stage.operands, stage.inputs};
  // The stages of a call that writes its own program need not name all that it reads.
  bool trains =
      call.forward && std::ranges::any_of(values, [](const Entry& one) { return one.gradient_type.has_value(); });
  for (std::vector<int>* list : {&own.operands, &own.inputs}) {
    for (int& value : *list) {
      if (value < 0) value = stages[Stage::handed_by(value)].results.back();
      trains = trains || values[value].gradient_type;
      if (const ConstView* view = values[value].value.array(); view != nullptr && view->quantization)
        values[value].decoded_type = is_fp8(whole.operand_type()) ? DType::kF32 : real_part_of(whole.operand_type());
    }
  }
  // Gives a value the array of an earlier result with the same expression and type.
  const auto share_array = [&](int value, std::string_view expression) {
    for (std::size_t i = 0; i < std::min(own.results.size(), stage.sequel.size()); ++i) {
      const Entry& earlier = values[own.results[i]];
      if (stage.sequel[i] != expression || earlier.value.array()->type != values[value].value.array()->type) continue;
      values[value].home = earlier.home;
    }
  };

  const std::vector<ResultType> types = analysis.results_of(number);
  for (std::size_t i = 0; i < types.size(); ++i) {
    const ModeSet modes = whole.expression().terms[whole.expression().results[i]].modes;
    const int value = add_value({.value = 0, .stage = number, .modes = modes}, types[i], trains);
    if (stage.hands_on() && i + 1 == types.size()) {
      values[value].name = stage.handed_as;
      if (!stage.sequel.empty()) share_array(value, stage.sequel[i]);
    }
    own.results.push_back(value);
  }

  // An integer or FP8 result's type says nothing of the precision that `z` needs, so the product then runs again.
  const DType principal = (stage.hands_on() ? types.back() : types.front()).type;
  const bool keeps_z = !stage.sequel.empty() && is_floating(principal) && !is_fp8(principal);
  if (trains && !call.backward && !keeps_z) links.push_back({stage.spec, own.operands, own.inputs, own.results, whole});
  if (trains && !call.backward && keeps_z) {
    Fusion head(stage.spec, inputs_of(own.operands), {stage.epilogue, true}, inputs_of(own.inputs));
    // However narrow the results, the derivative needs `z` as precisely as the operands have it.
    std::vector<DType> operand_types;
    for (const int operand : own.operands) {
      const ConstView& view = *values[operand].value.array();
      operand_types.push_back(view.quantization ? head.operand_type() : view.type);
    }
    ResultType type = head.result_type(0);
    type.type = promote(promote(principal, gradient_product_type(operand_types)), type.type);
    const auto reaches_z = [&](const epilogue::Term& term) {
      return term.form == epilogue::Term::Form::kInput && values[own.inputs[term.input]].gradient_type;
    };
    const bool needs_gradient =
        std::ranges::any_of(own.operands, [&](int value) { return values[value].gradient_type.has_value(); }) ||
        std::ranges::any_of(head.expression().terms, reaches_z);
    own.z =
        add_value({.name = "z", .value = 0, .stage = number, .modes = head.scope().all_modes()}, type, needs_gradient);
    share_array(*own.z, "z");

    const std::string modes = head.output_subscripts();
    const std::string spec = concat(modes, "->", modes);
    const std::string text = Stage{.epilogue = "acc", .sequel = stage.sequel}.text();
    links.push_back({stage.spec, own.operands, own.inputs, {*own.z}, std::move(head)});
    Fusion sequel(spec, inputs_of({*own.z}), {text, true}, inputs_of(own.inputs));
    links.push_back({spec, {*own.z}, own.inputs, own.results, std::move(sequel), true});
  }
  stages.push_back(std::move(own));
}

}  // namespace einfuse::api
