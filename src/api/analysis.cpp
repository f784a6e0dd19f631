#include "api/analysis.hpp"

#include <algorithm>

#include "core/overlap.hpp"
#include "core/quoting.hpp"
#include "core/stack.hpp"
#include "core/text.hpp"
#include "core/types.hpp"
#include "core/views.hpp"
#include "problem/products.hpp"

namespace einfuse::api {

std::string output_name(std::size_t output) { return concat("output ", output); }

std::vector<ConstView> normalized_outputs(const std::vector<View>& outputs) {
  std::vector<ConstView> views;
  views.reserve(outputs.size());
  for (const View& output : outputs) views.push_back(normalized(output, output_name(views.size())));
  return views;
}

std::string Stage::text() const {
  if (sequel.empty()) return epilogue;
  // Equal results are one value, so that an output can serve as what the stage hands on.
  std::string statements = concat("z = ", epilogue);
  std::string returned = "; return ";
  for (std::size_t i = 0; i < sequel.size(); ++i) {
    const auto first = std::ranges::find(sequel, sequel[i]) - sequel.begin();
    if (first == i) statements += concat("; result", i, " = ", sequel[i]);
    returned += concat("result", first, ", ");
  }
  return statements + returned;
}

std::vector<Input> Analysis::values_of(const std::vector<int>& positions) const {
  std::vector<Input> values;
  values.reserve(positions.size());
  for (const int position : positions) {
    if (position >= 0) {
      values.push_back(call_.arguments[position]);
      continue;
    }
    const int stage = Stage::handed_by(position);
    const ResultType handed = fusions_[stage].result_type(fusions_[stage].results() - 1);
    values.push_back({call_.stages[stage].handed_as, ConstView{.type = handed.type, .extents = handed.extents}});
  }
  return values;
}

Analysis::Analysis(const Description& call) : call_(call) {
  fusions_.reserve(call.stages.size());
  for (const Stage& stage : call.stages) {
    const std::string text = stage.text();
    fusions_.emplace_back(stage.spec, values_of(stage.operands), epilogue::Source{text, call.is_named_call},
                          values_of(stage.inputs));
  }
  for (std::size_t stage = fusions_.size(); stage-- > 0;) {
    const Fusion& fusion = fusions_[stage];
    for (int position = 0; position < fusion.results() - (call.stages[stage].hands_on() ? 1 : 0); ++position) {
      const bool is_cast = fusion.expression().outermost_cast(fusion.expression().results[position]) != nullptr;
      results_.push_back({stage, position, fusion.result_type(position), is_cast ? "its cast" : ""});
    }
  }
  apply_out_types();
  for (const Result& result : results_) checked_count(result.type.extents, size_of(result.type.type), "a result");
}

void Analysis::apply_out_types() {
  const std::vector<DType>& types = call_.settings.out_types;
  if (types.empty()) return;
  if (types.size() != 1 && types.size() != results_.size()) {
    throw ValueError(concat(types.size(), " output types are given for ", counted(results_.size(), "result"),
                            ". Give one for all, or one for each."));
  }
  std::size_t typed = results_.size();
  if (types.size() == 1) typed -= call_.stages[0].statistics;
  for (std::size_t i = 0; i < typed; ++i)
    set_type(results_[i], i, types[types.size() == 1 ? 0 : i], "the type asked for");
}

void Analysis::set_type(Result& result, std::size_t number, DType type, std::string_view asked_by) const {
  const DType own = result.type.type;
  if (type > DType::kC128) throw TypeError(concat(asked_by, " is no valid element type."));
  if (type != own && !result.fixed_by.empty()) {
    throw TypeError(concat("result ", number, " is ", own, " by ", result.fixed_by, ", but ", asked_by, " is ", type,
                           ". They must agree."));
  }
  if (is_complex(own) && !is_complex(type)) {
    throw TypeError(
        concat("result ", number, " is complex, but ", asked_by, " is ", type, ". Take real(), imag() or abs()."));
  }
  if (type == DType::kBool && own != DType::kBool) {
    throw TypeError(concat("result ", number, " is a number, but ", asked_by, " is bool. Compare it, as in acc != 0."));
  }
  result.type.type = type;
  result.fixed_by = asked_by;
}

std::vector<ResultType> Analysis::result_types() const {
  std::vector<ResultType> types;
  types.reserve(results_.size());
  for (const Result& result : results_) types.push_back(result.type);
  return types;
}

std::vector<ResultType> Analysis::results_of(std::size_t stage) const {
  std::vector<ResultType> types;
  for (const Result& result : results_) {
    if (result.stage == stage) types.push_back(result.type);
  }
  if (call_.stages[stage].hands_on()) types.push_back(fusions_[stage].result_type(fusions_[stage].results() - 1));
  return types;
}

void Analysis::check_outputs(const std::vector<ConstView>& outputs) const {
  if (outputs.size() != results_.size()) {
    throw ValueError(concat("the call has ", counted(results_.size(), "result"), " but is given ",
                            counted(outputs.size(), "output"), "."));
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const ConstView& output = outputs[i];
    const std::string name = output_name(i);
    Result result = results_[i];
    if (output.device != call_.device) {
      throw ValueError(concat(name, " is on ", device_text(output.device), ", but the operands are on ",
                              device_text(call_.device), ". Put all arrays on one device."));
    }
    if (output.extents != result.type.extents) {
      throw ValueError(concat(name, " is ", shape_text(output.extents), ", but the result is ",
                              shape_text(result.type.extents), "."));
    }
    set_type(result, i, output.type, name);
    if (Footprint(output).may_overlap_itself()) {
      throw ValueError(concat(name, " (", shape_text(output.extents), ", strides ", join(output.strides, ", "),
                              ") may overlap itself. Give each element its own memory."));
    }
  }
}

Fusion::Placed Analysis::hand_on(std::size_t stage, Program& program, Fusion::Memory& memory) const {
  const Fusion& fusion = fusions_[stage];
  const int handed = fusion.results() - 1;
  const ResultType type = fusion.result_type(handed);
  const std::vector<int>& terms = fusion.expression().results;
  for (const auto& [result, place] : memory.stores) {
    if (terms[result] == terms[handed] && place.view.type == type.type) return place;
  }
  ConstView view{.type = type.type, .extents = type.extents};
  if (!view.extents.empty()) view.extents.back() = padded_row(view.extents.back(), type.type);
  view = normalized(view, "the first product");
  const std::int64_t elements = is_empty(view.extents) ? 0 : checked_count(view.extents, 1, "the first product");
  view.extents = type.extents;
  memory.stores.push_back({handed, {program.buffers.add_temporary(elements * size_of(type.type)), view}});
  return memory.stores.back().second;
}

Program Analysis::program(const std::vector<ConstView>& outputs) const {
  check_outputs(outputs);
  return with_ample_stack([&] { return lowered(outputs); });
}

Program Analysis::lowered(const std::vector<ConstView>& outputs) const {
  Program program;
  std::vector<int> slots;
  int scalars = 0;
  for (const Input& argument : call_.arguments) {
    const ConstView* array = argument.value.array();
    slots.push_back(array != nullptr ? program.buffers.add_argument(alignment_class(array->data)) : scalars);
    if (array == nullptr) scalars += argument.value.scalar()->kind == HostScalar::Kind::kComplex ? 2 : 1;
  }
  std::vector<Fusion::Memory> memories(fusions_.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const int buffer = program.buffers.add_argument(alignment_class(outputs[i].data));
    memories[results_[i].stage].stores.push_back({results_[i].position, {buffer, outputs[i]}});
  }

  if (call_.forward) {
    call_.forward(program, call_, outputs);
    return program;
  }

  std::vector<Fusion::Placed> handed(fusions_.size());
  const auto placed = [&](int position) {
    return position < 0 ? handed[Stage::handed_by(position)]
                        : Fusion::Placed{slots[position], *call_.arguments[position].value.array()};
  };
  for (std::size_t i = 0; i < fusions_.size(); ++i) {
    const Stage& stage = call_.stages[i];
    Fusion::Memory& memory = memories[i];
    for (const int operand : stage.operands) memory.operands.push_back(placed(operand));
    for (const int input : stage.inputs) memory.inputs.push_back(slots.at(input));
    if (stage.hands_on()) handed[i] = hand_on(i, program, memory);
    fusions_[i].append_to(program, std::move(memory), call_.settings);
  }
  return program;
}

bool Analysis::may_replace(std::size_t output, const ConstView& view, int argument) const {
  const Result& result = results_[output];
  for (std::size_t i = 0; i < fusions_.size(); ++i) {
    if (i != result.stage && std::ranges::count(call_.stages[i].inputs, argument) != 0) return false;
  }
  const std::vector<int>& inputs = call_.stages[result.stage].inputs;
  const auto input = std::ranges::find(inputs, argument);
  return input != inputs.end() &&
         fusions_[result.stage].may_replace(result.position, view, static_cast<int>(input - inputs.begin()));
}

}  // namespace einfuse::api
