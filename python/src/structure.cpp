#include "structure.hpp"

#include <nanobind/stl/string.h>

#include "api/analysis.hpp"
#include "api/gradient.hpp"
#include "arguments.hpp"

namespace einfuse::python {
namespace {

using epilogue::list_of;
using epilogue::Term;

nb::tuple modes_of(const std::vector<int>& modes) { return tuple_of({modes.begin(), modes.end()}); }

nb::list list_from(const std::vector<std::string>& texts) {
  nb::list items;
  for (const std::string& text : texts) items.append(text);
  return items;
}

std::string output_of(const epilogue::Scope& scope) {
  const ModeSet ellipsis = scope.ellipsis.value_or(0);
  std::string output = ellipsis == 0 ? "..." : "";
  for (const int mode : list_of(scope.all_modes())) {
    if (!contains(ellipsis, mode)) {
      output += scope.mode_names[mode];
    } else if (!output.ends_with('.')) {
      output += "...";
    }
  }
  return output;
}

Contraction contraction_of(const api::Description& call) {
  const api::Stage& stage = call.stages.front();
  std::vector<OperandShape> shapes;
  for (const int operand : stage.operands) {
    shapes.push_back({call.arguments[operand].name, call.arguments[operand].value.array()->extents});
  }
  return read_spec(stage.spec, shapes);
}

}  // namespace

nb::tuple anatomy_of(const Call& einsum) {
  const api::Analysis analysis(einsum.description());
  const epilogue::Scope& scope = analysis.fusion(0).scope();
  const epilogue::Expression& expression = analysis.fusion(0).expression();

  nb::list operands;
  for (const std::vector<int>& modes : contraction_of(einsum.description()).dimensions)
    operands.append(modes_of(modes));
  nb::list results;
  for (const int result : expression.results) results.append(modes_of(list_of(expression.terms[result].modes)));

  nb::dict inputs;
  ModeSet named = 0;
  for (const Term& term : expression.terms) {
    named |= term.over;
    if (term.form != Term::Form::kInput || scope.inputs[term.input].value.array() == nullptr) continue;
    const nb::object readings = inputs.attr("setdefault")(scope.inputs[term.input].name, nb::list());
    readings.attr("append")(modes_of(term.dimensions));
  }
  return nb::make_tuple(output_of(scope), scope.extents.size(), operands, inputs, results, modes_of(list_of(named)));
}

nb::tuple derivative_of(const Call& einsum, bool accumulator, const nb::tuple& inputs, const nb::tuple& upstream) {
  api::GradientRequest request{.accumulator = accumulator};
  for (const nb::handle name : inputs) request.inputs.push_back(nb::cast<std::string>(name));
  for (const nb::handle flag : upstream) request.upstream.push_back(nb::cast<bool>(flag));

  const api::Gradient gradient = api::gradient_of(einsum, request);
  nb::list of_inputs;
  for (const auto& input : gradient.inputs) of_inputs.append(nb::make_tuple(input.name, modes_of(input.axes)));
  return nb::make_tuple(gradient.epilogue, gradient.needs_accumulator, gradient.has_accumulator_gradient,
                        gradient.accumulator_gradient_is_upstream, list_from(gradient.forward_inputs),
                        list_from(gradient.upstream_names), of_inputs);
}

}  // namespace einfuse::python
