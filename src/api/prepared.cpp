#include "api/prepared.hpp"

#include <algorithm>
#include <new>

#include "api/analysis.hpp"
#include "api/guard.hpp"
#include "core/quoting.hpp"
#include "core/text.hpp"
#include "cpu/backend.hpp"
#include "cuda/backend.hpp"
#include "cuda/driver/memory.hpp"
#include "cuda/dump.hpp"

namespace einfuse::api {
namespace {

class HostWorkspace {
 public:
  explicit HostWorkspace(std::int64_t bytes) : data_(::operator new(bytes, kAlignment, std::nothrow)) {
    if (data_ == nullptr) throw DeviceError(concat("out of host memory for a workspace of ", bytes, " bytes."));
  }
  HostWorkspace(const HostWorkspace&) = delete;
  HostWorkspace& operator=(const HostWorkspace&) = delete;
  ~HostWorkspace() { ::operator delete(data_, kAlignment); }

  [[nodiscard]] void* data() const { return data_; }

 private:
  static constexpr std::align_val_t kAlignment{Buffers::kWorkspaceAlignment};
  void* data_;
};

/// Null where there is nothing to do.
std::unique_ptr<Executable> prepare(Program program, const Description& call) {
  const cuda::Overrides overrides = parse_overrides(call.settings.options);
  if (program.problems.empty()) return nullptr;
  if (call.device.kind == Device::Kind::kCpu) return cpu::prepare(std::move(program));
  return cuda::prepare(std::move(program), call.device.index, overrides);
}

std::string layout_text(const Value& value) {
  const ConstView* view = value.array();
  if (view == nullptr) return "a number";
  return concat(view->type, " ", shape_text(view->extents), " with strides (", join(view->strides, ", "), ") on ",
                device_text(view->device));
}

void check_layout(std::string_view name, const Value& planned, const Value& given) {
  const ConstView* was = planned.array();
  const ConstView* is = given.array();
  if (was == nullptr && is == nullptr) return;
  if (was != nullptr && is != nullptr && was->type == is->type && was->device == is->device &&
      was->extents == is->extents && was->strides == is->strides) {
    return;
  }
  throw ValueError(concat(name, " is ", layout_text(given), ", but the plan was made for ", layout_text(planned),
                          ". Make a new plan."));
}

bool same_operation(const Description& first, const Description& second) {
  return first.stages == second.stages && first.settings == second.settings &&
         std::ranges::equal(first.arguments, second.arguments, {}, &Input::name, &Input::name);
}

}  // namespace

struct Prepared::State {
  State(const Description& description, const Analysis& analysis, std::vector<ConstView> views, Program program)
      : call(description),
        outputs(std::move(views)),
        warnings(analysis.warnings()),
        guard(call, analysis, outputs, program),
        executable(prepare(std::move(program), call)),
        workspace_bytes(executable ? executable->workspace_bytes() : 0),
        workspace({.type = DType::kU8, .extents = {workspace_bytes}, .strides = {1}}) {}

  Description call;  ///< Its addresses are never followed.
  std::vector<ConstView> outputs;
  std::vector<std::string> warnings;
  Guard guard;
  std::unique_ptr<Executable> executable;
  std::int64_t workspace_bytes;
  Footprint workspace;
};

Prepared::Prepared(const Call& call, const std::vector<View>& outputs) {
  in_call(call.description().name, [&] {
    const Analysis analysis(call.description());
    const std::vector<ConstView> views = normalized_outputs(outputs);
    state_ = std::make_unique<State>(call.description(), analysis, views, analysis.program(views));
  });
}

Prepared::~Prepared() = default;

Device Prepared::device() const { return state_->call.device; }
std::int64_t Prepared::workspace_bytes() const { return state_->workspace_bytes; }

const std::vector<std::string>& Prepared::warnings() const { return state_->warnings; }

std::string Prepared::explain() const {
  std::string steps = state_->executable ? state_->executable->explain() : "nothing to do: every result is empty";
  if (!steps.ends_with('\n')) steps += '\n';
  return concat(state_->call.name, " on ", device_text(device()), ", workspace ", workspace_bytes(), " bytes\n",
                warning_lines(warnings()), steps);
}

void Prepared::check_matches(const Call& call, const std::vector<View>& outputs) const {
  const Description& planned = state_->call;
  const Description& given = call.description();
  in_call(given.name, [&] {
    if (!same_operation(planned, given) || outputs.size() != state_->outputs.size()) {
      throw ValueError(concat("the plan was made for ",
                              planned.name == given.name ? "other options or arguments" : planned.name,
                              ". Only addresses, numbers and the stream may change; make a new plan."));
    }
    for (std::size_t i = 0; i < given.arguments.size(); ++i) {
      check_layout(given.arguments[i].name, planned.arguments[i].value, given.arguments[i].value);
    }
    const std::vector<ConstView> views = normalized_outputs(outputs);
    for (std::size_t i = 0; i < views.size(); ++i) check_layout(output_name(i), state_->outputs[i], views[i]);
  });
}

void Prepared::run(std::span<void* const> pointers, std::span<const HostScalar> scalars, void* workspace,
                   void* stream) const {
  const std::vector<Number> numbers = in_call(state_->call.name, [&] {
    state_->guard.check_pointers(pointers);
    state_->guard.check_workspace(pointers, workspace, state_->workspace);
    return state_->guard.numbers(scalars);
  });
  if (state_->executable) state_->executable->run({pointers, numbers, workspace, stream});
}

void Prepared::run_allocating(std::span<void* const> pointers, std::span<const HostScalar> scalars,
                              void* stream) const {
  if (workspace_bytes() == 0) {
    run(pointers, scalars, nullptr, stream);
  } else if (device().kind == Device::Kind::kCpu) {
    run(pointers, scalars, HostWorkspace(workspace_bytes()).data(), stream);
  } else {
    run(pointers, scalars, cuda::StreamWorkspace(device().index, stream, workspace_bytes()).data(), stream);
  }
}

std::string dump_plans(const Call& call, const std::vector<View>& outputs) {
  return cuda::dump_on_every_model(program_of(call, outputs.empty() ? dense_outputs(call) : outputs),
                                   parse_overrides(call.description().settings.options));
}

}  // namespace einfuse::api
