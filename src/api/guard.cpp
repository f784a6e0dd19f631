#include "api/guard.hpp"

#include <array>

#include "core/quoting.hpp"
#include "core/text.hpp"
#include "core/types.hpp"
#include "core/views.hpp"

namespace einfuse::api {
namespace {

using Kind = HostScalar::Kind;

bool reads_as_integer(const Program& program, int argument) {
  for (const Problem& problem : program.problems) {
    for (const Node& node : problem.graph.nodes) {
      if (node.op == Op::kScalar && problem.scalars[node.slot].argument == argument && !is_floating(node.type))
        return true;
    }
  }
  return false;
}

bool is_probability(const Description& call, const Analysis& analysis, int argument) {
  for (std::size_t stage = 0; stage < call.stages.size(); ++stage) {
    const std::vector<epilogue::Term>& terms = analysis.fusion(stage).expression().terms;
    for (const epilogue::Term& term : terms) {
      if (!term.drops_out()) continue;
      const epilogue::Term& given = terms[term.arguments[1]];
      if (given.form == epilogue::Term::Form::kInput && call.stages[stage].inputs[given.input] == argument) return true;
    }
  }
  return false;
}

std::string_view name_of(Kind kind) {
  constexpr std::array<std::string_view, 4> kNames{"a boolean", "an integer", "a real number", "a complex number"};
  return kNames.at(static_cast<std::size_t>(kind));
}

}  // namespace

Guard::Guard(const Description& call, const Analysis& analysis, const std::vector<ConstView>& outputs,
             const Program& program) {
  std::vector<int> array_arguments;
  int slot = 0;
  for (std::size_t i = 0; i < call.arguments.size(); ++i) {
    const Input& argument = call.arguments[i];
    if (const ConstView* array = argument.value.array()) {
      arrays_.push_back({argument.name, Footprint(*array), alignment_class(array->data)});
      array_arguments.push_back(static_cast<int>(i));
      continue;
    }
    const Kind kind = argument.value.scalar()->kind;
    scalars_.push_back({argument.name, kind == Kind::kInteger && !reads_as_integer(program, slot) ? Kind::kReal : kind,
                        is_probability(call, analysis, static_cast<int>(i))});
    slot += kind == Kind::kComplex ? 2 : 1;
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    ArrayRule rule{output_name(i), Footprint(outputs[i]), alignment_class(outputs[i].data)};
    for (const int argument : array_arguments)
      rule.may_replace.push_back(analysis.may_replace(i, outputs[i], argument));
    rule.may_replace.resize(arrays_.size());
    arrays_.push_back(std::move(rule));
  }
}

void Guard::check_pointers(std::span<void* const> pointers) const {
  if (pointers.size() != arrays_.size()) {
    throw ValueError(concat("the plan takes ", counted(arrays_.size(), "array"), ", not ", pointers.size(), "."));
  }
  for (std::size_t i = 0; i < arrays_.size(); ++i) {
    const ArrayRule& rule = arrays_[i];
    if (rule.footprint.empty()) continue;
    if (pointers[i] == nullptr) throw ValueError(concat("the address of ", rule.name, " is null."));
    if (alignment_class(pointers[i]) < rule.alignment) {
      throw ValueError(concat(rule.name, " is aligned to ", alignment_class(pointers[i]),
                              " bytes, but the plan was made for ", rule.alignment,
                              ". Make a plan with an address like this one."));
    }
    for (std::size_t j = 0; j < rule.may_replace.size(); ++j) {
      if (!rule.footprint.may_overlap(pointers[i], arrays_[j].footprint, pointers[j])) continue;
      if (pointers[i] == pointers[j] && rule.may_replace[j]) continue;
      throw ValueError(concat(rule.name, " may overlap ", arrays_[j].name,
                              ". An output can share memory only with an epilogue input that is the same view and is "
                              "read at the output's own coordinates. Write to a separate array."));
    }
  }
}

void Guard::check_workspace(std::span<void* const> pointers, const void* workspace, const Footprint& footprint) const {
  if (footprint.empty()) return;
  if (workspace == nullptr || reinterpret_cast<std::uintptr_t>(workspace) % Buffers::kWorkspaceAlignment != 0) {
    throw ValueError(concat("the workspace is ", workspace == nullptr ? "null" : "misaligned",
                            ". The plan needs workspace_bytes() bytes, aligned to ", Buffers::kWorkspaceAlignment,
                            "."));
  }
  for (std::size_t i = 0; i < arrays_.size(); ++i) {
    if (footprint.may_overlap(workspace, arrays_[i].footprint, pointers[i])) {
      throw ValueError(concat("the workspace may overlap ", arrays_[i].name, ". It needs memory of its own."));
    }
  }
}

std::vector<Number> Guard::numbers(std::span<const HostScalar> scalars) const {
  if (scalars.size() != scalars_.size()) {
    throw ValueError(concat("the plan takes ", counted(scalars_.size(), "number"), ", not ", scalars.size(), "."));
  }
  std::vector<Number> numbers;
  numbers.reserve(2 * scalars.size());
  for (std::size_t i = 0; i < scalars.size(); ++i) {
    const ScalarRule& rule = scalars_[i];
    if (scalars[i].kind > rule.widest) {
      throw TypeError(concat(rule.name, " is ", name_of(scalars[i].kind), ", but the plan was made for ",
                             name_of(rule.widest), ". Make a plan with a value of this kind."));
    }
    if (rule.is_probability && !(scalars[i].real >= 0 && scalars[i].real <= 1))
      throw ValueError(concat(rule.name, " is ", scalars[i].real, ", but a probability must be from 0 to 1."));
    numbers.push_back({scalars[i].real, scalars[i].integer});
    if (rule.widest == Kind::kComplex) numbers.push_back({scalars[i].imag});
  }
  return numbers;
}

}  // namespace einfuse::api
