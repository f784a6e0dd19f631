#include "structure.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bound.hpp"
#include "problem/quantized.hpp"

namespace einfuse::python {
namespace {

using epilogue::list_of;
using epilogue::Term;

nb::tuple modes_of(const std::vector<int>& modes) { return tuple_of({modes.begin(), modes.end()}); }

/// A ranked mode is minus its extent.
nb::tuple modes_in(const epilogue::Expression& expression, std::vector<int> modes) {
  for (int& mode : modes) {
    if (mode >= expression.output_rank)
      mode = -static_cast<int>(expression.ranked[mode - expression.output_rank].count);
  }
  return modes_of(modes);
}

void construct(Checked* self, const nb::str& function, const nb::dict& values, const nb::dict& attributes,
               const nb::tuple& wanted) {
  Arguments arguments(function, attributes);
  arguments.read(values, nb::tuple(), Arrays::kDescribed);
  arguments.want_gradients(wanted);
  new (self) Checked(arguments);
}

nb::tuple stage_of(const Checked& checked, std::size_t number) {
  const api::Description& call = checked.call.description();
  const api::Stage& stage = call.stages[number];
  const Fusion& fusion = checked.analysis.fusion(number);
  const epilogue::Expression& expression = fusion.expression();
  const auto name_of = [&](int position) {
    return position < 0 ? call.stages[api::Stage::handed_by(position)].handed_as : call.arguments[position].name;
  };

  nb::list operands;
  for (std::size_t i = 0; i < stage.operands.size(); ++i) {
    operands.append(nb::make_tuple(name_of(stage.operands[i]), modes_of(fusion.contraction().dimensions[i])));
  }
  nb::dict inputs;
  for (const int input : stage.inputs) inputs[name_of(input).c_str()] = nb::list();
  for (const Term& term : expression.terms) {
    if (term.form != Term::Form::kInput) continue;
    nb::list modes(modes_in(expression, term.dimensions));
    for (std::size_t i = 0; i < term.dimensions.size(); ++i) {
      if (term.dimensions[i] >= 0) continue;
      const int selector = fusion.scope().fixed[epilogue::fixed_mode(term.dimensions[i])].selector;
      modes[i] = fusion.contraction().dimensions[selector].back();
    }
    inputs[name_of(stage.inputs[term.input]).c_str()].attr("append")(nb::tuple(modes));
  }
  nb::list results;
  for (const ResultType& type : checked.analysis.results_of(number)) {
    const std::vector<int> modes = fusion.dimensions_of(static_cast<int>(results.size()));
    results.append(nb::make_tuple(static_cast<int>(type.type), modes_in(expression, modes)));
  }
  nb::dict stacked;
  nb::dict repeated;
  for (const Factor& factor : fusion.contraction().factors) {
    if (factor.selects()) repeated[nb::int_(factor.first)] = factor.mark == Mark::kSegments ? 0 : -1;
    if (factor.is_stack()) stacked[nb::int_(factor.stack_mode)] = fusion.contraction().extents[factor.stack_mode];
  }
  nb::list packed_operands;
  for (std::size_t i = 0; i < stage.operands.size(); ++i) {
    const ConstView* view = stage.operands[i] < 0 ? nullptr : call.arguments[stage.operands[i]].value.array();
    if (view != nullptr && shape_of(*view) != view->extents) packed_operands.append(i);
  }
  return nb::make_tuple(stage.spec, stage.epilogue, nb::tuple(nb::cast(stage.sequel)), stage.handed_as,
                        fusion.output_subscripts(), fusion.contraction().output_rank, operands, inputs, results,
                        modes_of(list_of(fusion.named_modes())), stacked, fusion.contraction().summands(), repeated,
                        packed_operands);
}

nb::list stages_of(const Checked& checked) {
  nb::list stages;
  while (stages.size() < checked.call.description().stages.size()) stages.append(stage_of(checked, stages.size()));
  return stages;
}

nb::list outputs_of(const Checked& checked) {
  const api::Training& training = checked.training();
  std::vector<int> slots(training.tape().results.begin(), training.tape().results.begin() + training.results());
  for (const int slot : training.saved()) {
    if (training.tape().values[slot].stage >= 0 && std::ranges::count(slots, slot) == 0) slots.push_back(slot);
  }
  nb::list outputs;
  for (const int slot : slots) {
    const api::Tape::Entry& entry = training.tape().values[slot];
    const epilogue::Expression& expression = checked.analysis.fusion(entry.stage).expression();
    const std::vector<int>& results = training.tape().stages[entry.stage].results;
    const auto result = std::ranges::find(results, slot);
    const bool is_packed = result != results.end() &&
                           checked.analysis.fusion(entry.stage).is_packed(static_cast<int>(result - results.begin()));
    outputs.append(nb::make_tuple(static_cast<int>(entry.value.array()->type), entry.stage,
                                  modes_in(expression, expression.dimensions_of(entry.modes)), is_packed));
  }
  return outputs;
}

double backward_operations(const Checked& checked, const std::vector<bool>& has_upstream) {
  api::Training::Given given = checked.training().usual(checked.training().results());
  for (std::size_t i = 0; i < given.upstream.size(); ++i) {
    if (!has_upstream.at(i)) given.upstream[i].reset();
  }
  return api::product_operations(checked.training().backward(given));
}

}  // namespace

void define_outline(nb::module_& module) {
  nb::class_<Checked>(module, "Outline")
      .def("__init__", construct)
      .def("stages", stages_of)
      .def("outputs", outputs_of)
      .def("results", [](const Checked& self) { return self.training().results(); })
      .def("saved_places", &Checked::saved_places)
      .def("forward_operations", [](const Checked& self) { return api::product_operations(self.forward({})); })
      .def("backward_operations", backward_operations);
}

}  // namespace einfuse::python
