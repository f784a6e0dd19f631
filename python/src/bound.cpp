#include "bound.hpp"

#include <nanobind/stl/string.h>

#include <algorithm>

#include "calls.hpp"
#include "core/cache.hpp"
#include "core/text.hpp"
#include "cuda/tuning/file.hpp"

namespace einfuse::python {
namespace {

enum class Direction : std::uint8_t { kForward, kBackward };

Cache<Bound>& cache() {
  constexpr std::size_t kPasses = 4096;
  static auto& passes = Cache<Bound>::lasting(kPasses);
  return passes;
}

/// `other` is the pass that this one follows from, if any.
Key key_of(Direction direction, const Bound* other) {
  Key key;
  key.add_all(direction, other != nullptr ? other->serial : 0, cuda::tuning_updates());
  return key;
}

std::shared_ptr<Bound> forward_of(const Arguments& arguments, std::unique_ptr<const Checked> checked,
                                  api::Routine routine) {
  auto bound = std::make_shared<Bound>(std::move(routine), checked->call.description().device,
                                       concat("einfuse::", arguments.function()));
  bound->warnings = checked->analysis.warnings();
  bound->has_own_precision = !arguments.text("precision").empty();
  bound->checked = std::move(checked);
  return bound;
}

std::shared_ptr<Bound> new_forward(const Arguments& arguments) {
  auto checked = std::make_unique<const Checked>(arguments);
  api::Routine routine = checked->forward(arguments.output_views());
  return forward_of(arguments, std::move(checked), std::move(routine));
}

/// Results that are not given have the plan's types.
std::shared_ptr<Bound> forward_on(Bound& plan, const Arguments& arguments) {
  auto checked = std::make_unique<const Checked>(arguments);
  std::vector<View> outputs = arguments.output_views();
  const bool are_given = !outputs.empty();
  if (!are_given) {
    for (const View& planned : plan.pass.routine().jobs.front().outputs) {
      outputs.push_back({nullptr, planned.type, planned.device, planned.extents});
    }
  }
  const Pass::Plans& plans = plan.pass.prepare();
  plans.front()->check_matches(checked->call, outputs);
  api::Routine routine = api::routine_of(checked->call, outputs, are_given);
  std::shared_ptr<Bound> bound = forward_of(arguments, std::move(checked), std::move(routine));
  bound->pass.adopt(plans);
  return bound;
}

}  // namespace

Checked::Checked(const Arguments& arguments)
    : call(call_from(arguments, nullptr)),
      analysis(api::in_call(call.description().name, [&] { return api::Analysis(call.description()); })),
      trains(arguments.trains()) {
  for (const Input& argument : call.description().arguments) {
    positions.push_back(arguments.position_of(argument.name));
    wanted.push_back(arguments.items().at(positions.back()).gradient_type);
  }
}

const api::Training& Checked::training() const {
  if (!training_) training_.emplace(call, analysis, wanted);
  return *training_;
}

api::Routine Checked::forward(const std::vector<View>& outputs) const {
  if (!outputs.empty()) return api::routine_of(call, outputs, true);
  if (trains || call.description().runs_apart) return training().forward();
  std::vector<View> dense;
  for (const api::Analysis::Result& result : analysis.results()) {
    dense.push_back({nullptr, result.type.type, call.description().device, result.type.extents});
  }
  return api::routine_of(call, dense, false);
}

nb::list Checked::saved_places() const {
  const api::Tape& tape = training().tape();
  const std::span results = std::span(tape.results).first(training().results());
  nb::list places;
  std::size_t further = results.size();
  for (const int slot : training().saved()) {
    if (tape.values[slot].stage < 0) {
      places.append(tape.values[slot].name);
    } else {
      const std::size_t result = std::ranges::find(results, slot) - results.begin();
      places.append(result < results.size() ? result : further++);
    }
  }
  return places;
}

Bound::Bound(api::Routine routine, Device on_device, const std::string& profiled_as)
    : pass(std::move(routine)), device(on_device), name(profiled_as.data(), profiled_as.size()) {
  static std::uint64_t count = 0;
  serial = ++count;
}

std::shared_ptr<Bound> bound_forward(const Arguments& arguments, Bound* plan) {
  Key key = key_of(Direction::kForward, plan);
  arguments.add_to(key);
  if (std::shared_ptr<Bound> found = cache().find(key)) return found;
  return cache().insert(key, plan != nullptr ? forward_on(*plan, arguments) : new_forward(arguments));
}

std::shared_ptr<Bound> bound_backward(const Bound& forward, api::Training::Given given, bool tf32) {
  const Precision usual = tf32 ? Precision::kTf32 : Precision::kHighest;
  given.precision = forward.has_own_precision ? forward.checked->call.description().settings.precision : usual;
  Key key = key_of(Direction::kBackward, &forward);
  key.add_all(given.precision, given.saved, given.outputs);
  for (const std::optional<ConstView>& upstream : given.upstream) {
    key.add(upstream.has_value());
    if (upstream) key.add(*upstream);
  }
  if (std::shared_ptr<Bound> found = cache().find(key)) return found;
  return cache().insert(key, std::make_shared<Bound>(forward.checked->training().backward(given), forward.device,
                                                     concat(forward.name.c_str(), "_backward")));
}

}  // namespace einfuse::python
