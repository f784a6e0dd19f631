#include "api/routine.hpp"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>

#include "api/analysis.hpp"
#include "core/text.hpp"
#include "core/views.hpp"
#include "problem/addends.hpp"
#include "problem/quantized.hpp"
#include "problem/routing.hpp"

namespace einfuse::api {
namespace {

constexpr std::string_view kPartName = "an intermediate array";

std::vector<std::size_t> in_order(std::size_t rank) {
  std::vector<std::size_t> dimensions(rank);
  std::iota(dimensions.begin(), dimensions.end(), 0);
  return dimensions;
}

/// A dimension of extent 1 keeps its place, and so do all of an array that repeats its elements.
std::vector<std::size_t> slowest_first(const ConstView& view) {
  std::vector<std::size_t> order = in_order(view.extents.size());
  std::vector<std::size_t> places = order;
  std::erase_if(places, [&](std::size_t dimension) { return view.extents[dimension] == 1; });
  const auto stride_of = [&](std::size_t dimension) { return std::abs(view.strides[dimension]); };
  if (std::ranges::count(places, 0, stride_of) != 0) return order;
  std::vector<std::size_t> sorted = places;
  std::ranges::sort(sorted, std::greater{}, stride_of);
  for (std::size_t i = 0; i < places.size(); ++i) order[places[i]] = sorted[i];
  return order;
}

}  // namespace

bool Routine::uses(int slot) const {
  return std::ranges::any_of(steps,
                             [&](const Step& step) { return std::ranges::count(step.places, slot, &Place::slot); });
}

Part Part::viewed(std::vector<std::int64_t> extents, std::vector<std::int64_t> strides, std::int64_t offset) const {
  const ConstView& whole = view();
  const std::int64_t bytes = offset * size_of(whole.type);
  const auto* address = std::bit_cast<const void*>(std::bit_cast<std::uintptr_t>(whole.data) + bytes);
  ConstView part{address, whole.type, whole.device, std::move(extents), std::move(strides)};
  part.conjugated = whole.conjugated;
  return {normalized(std::move(part), kPartName), {place.slot, place.byte_offset + bytes}};
}

Part Part::narrowed(std::size_t dimension, std::int64_t first, std::int64_t count) const {
  std::vector<std::int64_t> extents = view().extents;
  extents[dimension] = count;
  return viewed(std::move(extents), view().strides, first * view().strides[dimension]);
}

RoutineWriter::RoutineWriter(const Description& call, Precision precision)
    : blank_{.name = call.name,
             .device = call.device,
             .settings = {precision, call.settings.batch_invariant, {}, call.settings.options}} {}

Part RoutineWriter::given(const Value& value) {
  const ConstView* array = value.array();
  return {array != nullptr ? Value(normalized(*array, kPartName)) : value, {routine_.given++}};
}

Part RoutineWriter::made(DType type, const std::vector<std::int64_t>& extents) {
  return made(type, extents, in_order(extents.size()));
}

Part RoutineWriter::made_like(DType type, const ConstView& model) {
  return made(type, model.extents, slowest_first(model));
}

Part RoutineWriter::made(DType type, const std::vector<std::int64_t>& extents,
                         const std::vector<std::size_t>& slowest_first) {
  checked_count(extents, size_of(type), kPartName);
  View array{nullptr, type, blank_.device, extents, extents};
  std::int64_t stride = 1;
  for (std::size_t i = extents.size(); i-- > 0;) {
    array.strides[slowest_first[i]] = stride;
    stride *= std::max<std::int64_t>(extents[slowest_first[i]], 1);
  }
  const int slot = routine_.given + static_cast<int>(routine_.made.size());
  return {normalized(routine_.made.emplace_back(std::move(array)), kPartName), {slot}};
}

Part RoutineWriter::blank(DType type, const std::vector<std::int64_t>& extents) const {
  return {ConstView{nullptr, type, blank_.device, extents, std::vector<std::int64_t>(extents.size())}};
}

void RoutineWriter::add(const PartEinsum& einsum, const std::vector<Part>& outputs) {
  Description call = blank_;
  Routine::Step step;
  call.arguments.reserve(einsum.operands.size() + einsum.inputs.size());
  step.places.reserve(call.arguments.capacity() + outputs.size());
  const auto position_of = [&](std::string name, const Part& part) {
    const auto position = static_cast<int>(call.arguments.size());
    std::vector<Input> tables = part.value.array() != nullptr ? tables_of(name, part.view()) : std::vector<Input>();
    call.arguments.push_back({std::move(name), part.value});
    step.places.push_back(part.place);
    for (Input& table : tables) {
      step.places.push_back({step.places.back().slot + 1});
      call.arguments.push_back(std::move(table));
    }
    return position;
  };
  Stage& stage = call.stages.emplace_back(Stage{einsum.spec, {}, einsum.epilogue});
  for (const Part& operand : einsum.operands) {
    stage.operands.push_back(position_of(concat("operand ", stage.operands.size()), operand));
  }
  for (const auto& [name, part] : einsum.inputs) stage.inputs.push_back(position_of(name, part));
  add_step(Call(std::move(call)), std::move(step), outputs);
}

void RoutineWriter::add(const Call& call, const std::vector<Part>& outputs) {
  Routine::Step step;
  for (int slot = 0; slot < std::ssize(call.description().arguments); ++slot) step.places.push_back({slot});
  add_step(call, std::move(step), outputs);
}

void RoutineWriter::add_step(Call call, Routine::Step step, const std::vector<Part>& outputs) {
  Job& job = routine_.jobs.emplace_back(Job{std::move(call), {}});
  for (const Part& output : outputs) {
    const ConstView& view = output.view();
    job.outputs.push_back({const_cast<void*>(view.data), view.type, view.device, view.extents, view.strides});
    step.places.push_back(output.place);
  }
  routine_.steps.push_back(std::move(step));
}

Routine RoutineWriter::finish(std::vector<int> results) {
  std::vector<Routine::Step*> last_users(routine_.given + routine_.made.size());
  for (Routine::Step& step : routine_.steps) {
    for (const auto& [slot, byte_offset] : step.places) {
      if (slot == Routine::kNoSlot) continue;
      if (std::exchange(last_users[slot], &step) == nullptr && slot >= routine_.given) step.first_uses.push_back(slot);
    }
  }
  for (int slot = 0; slot < std::ssize(last_users); ++slot) {
    if (last_users[slot] != nullptr && std::ranges::count(results, slot) == 0)
      last_users[slot]->last_uses.push_back(slot);
  }
  routine_.results = std::move(results);
  return std::move(routine_);
}

Routine routine_of(const Call& call, const std::vector<View>& outputs, bool are_given) {
  const Description& description = call.description();
  return in_call(description.name, [&] {
    RoutineWriter writer(description, description.settings.precision);
    for (const Input& argument : description.arguments) writer.given(argument.value);
    std::vector<Part> parts;
    std::vector<int> results;
    for (const ConstView& output : normalized_outputs(outputs)) {
      parts.push_back(are_given ? writer.given(output) : writer.made(output.type, output.extents));
      results.push_back(parts.back().place.slot);
    }
    writer.add(call, parts);
    return writer.finish(std::move(results));
  });
}

double product_operations(const Routine& routine) {
  double operations = 0;
  for (const auto& [call, outputs] : routine.jobs) {
    for (const Problem& problem : program_of(call, outputs).problems) {
      if (!problem.product) continue;
      for (const Problem& summand : summands_of(problem)) {
        const double terms =
            std::accumulate(summand.extents.begin(), summand.extents.end(), 1.0, std::multiplies<double>());
        operations += 2 * terms * share_of_terms(problem) * static_cast<double>(summand.product->accumulators.size()) *
                      (problem.is_complex() ? 2 : 1);
      }
    }
  }
  return operations;
}

}  // namespace einfuse::api
