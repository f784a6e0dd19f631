#include "api/training.hpp"

#include <algorithm>

#include "api/backward.hpp"
#include "core/cache.hpp"
#include "core/quoting.hpp"
#include "core/text.hpp"
#include "problem/quantized.hpp"

namespace einfuse::api {
namespace {

constexpr std::size_t kKnownStructures = 1024;

Key structure_of(const Description& call, const Tape& tape) {
  Key key;
  key.add_all(call.name, call.kept_results, tape.links.size());
  for (const Tape::Link& link : tape.links)
    key.add_all(link.fusion.structure().bytes(), link.operands, link.inputs, link.results);
  for (const Tape::Entry& entry : tape.values) {
    const ConstView* array = entry.value.array();
    key.add_all(entry.name, array != nullptr, array != nullptr ? array->type : DType::kBool,
                entry.gradient_type.has_value(), entry.home);
  }
  return key;
}

/// A backward product sums along the other dimension of a quantised operand, so the pass decodes each one first.
void decode_operands(BackwardPass& pass) {
  for (int slot = 0; slot < std::ssize(pass.values); ++slot) {
    const Tape::Entry& entry = pass.tape.values[slot];
    if (!entry.decoded_type) continue;
    Quantization quantization = *entry.value.array()->quantization;
    quantization.scales = pass.values[slot + 1].view();
    if (quantization.zeros) quantization.zeros = pass.values[slot + 2].view();
    Part& part = pass.values[slot];
    ConstView codes = part.view();
    codes.quantization = nullptr;
    const Part coded{with_quantization(std::move(codes), std::move(quantization), entry.name), part.place};
    part = pass.writer.made(*entry.decoded_type, shape_of(coded.view()));
    pass.writer.add({"...->...", {coded}}, {part});
  }
}

void require_like(const ConstView& given, const Value& value, Device device, std::string_view what) {
  if (given.extents == value.array()->extents && given.device == device) return;
  throw ValueError(concat(what, " is ", shape_text(given.extents), " on ", device_text(given.device),
                          ", but the forward pass had ", shape_text(value.array()->extents), " on ",
                          device_text(device), "."));
}

}  // namespace

Training::Training(const Call& call, const Analysis& analysis, const GradientTypes& wanted)
    : call_(call), tape_(call.description(), analysis, wanted) {
  if (std::ranges::none_of(wanted, [](const std::optional<DType>& type) { return type.has_value(); })) return;
  // What a backward pass reads does not depend on extents, and with fewer upstream gradients it reads no more.
  static auto& known = Cache<const std::vector<int>>::lasting(kKnownStructures);
  const Key key = structure_of(call.description(), tape_);
  if (const auto found = known.find(key)) {
    saved_ = *found;
    return;
  }
  const Routine fullest = backward(usual(results()));
  for (int slot = 0; slot < std::ssize(tape_.values); ++slot) {
    if (tape_.values[slot].value.array() != nullptr && fullest.uses(slot)) saved_.push_back(slot);
  }
  known.insert(key, std::make_shared<const std::vector<int>>(saved_));
}

Training::Given Training::usual(int results) const {
  const Description& call = call_.description();
  const auto view_of = [&](int value) {
    ConstView view = *tape_.values[value].value.array();
    view.device = call.device;
    return view;
  };
  Given given{.precision = call.settings.precision};
  for (const int slot : saved_) given.saved.push_back(view_of(slot));
  given.upstream.resize(this->results());
  for (int i = 0; i < results; ++i) given.upstream[i] = view_of(tape_.results[i]);
  return given;
}

Routine Training::forward() const {
  const Description& call = call_.description();
  RoutineWriter writer(call, call.settings.precision);
  std::vector<Part> values;
  for (const Tape::Entry& entry : tape_.values) {
    const ConstView* array = entry.value.array();
    values.push_back(entry.stage < 0 ? writer.given(entry.value) : writer.made(array->type, array->extents));
  }
  const auto parts_of = [&](const std::vector<int>& numbers) {
    std::vector<Part> parts;
    parts.reserve(numbers.size());
    for (const int number : numbers) parts.push_back(values[tape_.values[number].home]);
    return parts;
  };

  if (call.backward) writer.add(call_, parts_of(tape_.results));
  const auto is_saved = [&](int value) { return std::ranges::count(saved_, value) != 0; };
  for (std::size_t number = call.first_two ? 1 : 0; number < call.stages.size() && !call.backward; ++number) {
    const bool is_joint = call.first_two && number == 1;
    const Stage& stage = is_joint ? *call.first_two : call.stages[number];
    const Tape::StageValues& own = tape_.stages[number];
    Stage stored{.epilogue = stage.epilogue};
    std::vector<int> outputs;
    for (std::size_t i = 0; i < own.results.size(); ++i) {
      if (tape_.values[own.results[i]].home != own.results[i]) continue;
      outputs.push_back(own.results[i]);
      if (!stage.sequel.empty()) stored.sequel.push_back(stage.sequel[i]);
    }
    if (own.z && is_saved(*own.z)) {
      outputs.push_back(*own.z);
      stored.sequel.emplace_back("z");
    }
    if (const int handed = tape_.stages[0].results.back(); is_joint && is_saved(handed)) {
      outputs.push_back(handed);
      stored.sequel.push_back(call.stages[0].handed_as);
    }
    PartEinsum einsum{stage.spec, parts_of(is_joint ? stage.operands : own.operands), stored.text()};
    for (const int input : is_joint ? stage.inputs : own.inputs)
      einsum.inputs.emplace_back(tape_.values[input].name, values[tape_.values[input].home]);
    writer.add(einsum, parts_of(outputs));
  }
  std::vector<int> kept(tape_.results.begin(), tape_.results.begin() + results());
  kept.insert(kept.end(), saved_.begin(), saved_.end());
  return writer.finish(std::move(kept));
}

Routine Training::backward(const Given& given) const {
  const Description& call = call_.description();
  return in_call(call.name, [&] {
    RoutineWriter writer(call, given.precision);
    BackwardPass pass{writer, tape_, {}, {}, {}, call.slab_elements};
    pass.values.reserve(tape_.values.size());
    for (const Tape::Entry& entry : tape_.values) {
      const auto saved = std::ranges::find(saved_, std::ssize(pass.values)) - saved_.begin();
      if (saved < std::ssize(saved_)) require_like(given.saved.at(saved), entry.value, call.device, "a saved array");
      Part part = writer.given(saved < std::ssize(saved_) ? Value(given.saved[saved]) : entry.value);
      pass.values.push_back(entry.home < std::ssize(pass.values) ? pass.values[entry.home] : std::move(part));
    }
    pass.upstream.resize(tape_.results.size());
    for (int i = 0; i < results(); ++i) {
      const std::optional<ConstView>& upstream = given.upstream.at(i);
      if (!upstream) continue;
      require_like(*upstream, tape_.values[tape_.results[i]].value, call.device, "an upstream gradient");
      const Part part = writer.given(*upstream);
      if (tape_.values[tape_.results[i]].gradient_type) pass.upstream[i] = part;
    }
    std::vector<int> slots(call.arguments.size(), Routine::kNoSlot);
    pass.gradients.resize(slots.size());
    for (std::size_t i = 0, output = 0; i < slots.size(); ++i) {
      const Tape::Entry& argument = tape_.values[i];
      if (!argument.gradient_type) continue;
      pass.gradients[i] = given.outputs.empty() ? writer.made_like(*argument.gradient_type, *argument.value.array())
                                                : writer.given(given.outputs.at(output++));
      slots[i] = pass.gradients[i]->place.slot;
    }
    decode_operands(pass);
    call.backward ? call.backward(pass) : write_derived_backward(pass);
    return writer.finish(std::move(slots));
  });
}

}  // namespace einfuse::api
