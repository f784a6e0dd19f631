#include "trial.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <optional>

#include "api/gradient.hpp"
#include "api/guard.hpp"
#include "api/prepared.hpp"
#include "core/text.hpp"
#include "core/types.hpp"
#include "core/views.hpp"
#include "cpu/backend.hpp"
#include "interpreter.hpp"
#include "reference/elements.hpp"
#include "soundness.hpp"

namespace einfuse::fuzz {
namespace {

using enum DType;
using reference::Shape;

constexpr double kMostElements = 2048;

double size_of_space(const Shape& extents) {
  double size = 1;
  for (const std::int64_t extent : extents) size *= static_cast<double>(std::max<std::int64_t>(extent, 1));
  return size;
}

std::uint32_t seed_of(const std::uint8_t* input) {
  std::uint32_t seed = 0;
  std::memcpy(&seed, input, kSeedBytes);
  return seed;
}

DType draw_operand_type(reference::Random& random) {
  return random.pick({kI8, kU8, kI32, kE4M3, kE5M2, kF16, kF16, kBF16, kF32, kF32, kF32, kF64, kF64, kC64, kC128});
}

/// In row-major order.
std::vector<Complex> elements_of(const ConstView& view) {
  std::vector<Complex> elements;
  for (const std::int64_t offset : reference::offsets_of(view.extents, view.strides)) {
    elements.push_back(element_of(view, offset));
  }
  return elements;
}

void compare(const ConstView& output, const std::vector<Dual>& expected) {
  const DType type = real_part_of(output.type);
  const auto matches = [&](double found, double right, bool exact) {
    const double slack = exact ? 0 : 1e-4 * (1 + std::abs(right));
    return found >= reference::round_to(type, right - slack) && found <= reference::round_to(type, right + slack);
  };
  const std::vector<Complex> found = elements_of(output);
  require(found.size() == expected.size(), "a result has the interpreter's size");
  for (std::size_t i = 0; i < found.size(); ++i) {
    const Complex right = expected[i].value;
    if (!(std::abs(right) < 1e15)) continue;
    const bool exact = is_exact(right);
    if (matches(found[i].real(), right.real(), exact) && matches(found[i].imag(), right.imag(), exact)) continue;
    require(false, concat("element ", i, " of a result is (", found[i].real(), ", ", found[i].imag(), "), not (",
                          right.real(), ", ", right.imag(), ")"));
  }
}

void run_on_cpu(const Executable& executable, const api::RawArguments& raw) {
  constexpr std::align_val_t kAlignment{Buffers::kWorkspaceAlignment};
  void* workspace = ::operator new(executable.workspace_bytes(), kAlignment);
  std::memset(workspace, 0x55, executable.workspace_bytes());
  executable.run({raw.pointers, api::program_scalars(raw.scalars), workspace});
  ::operator delete(workspace, kAlignment);
}

/// The derivative of a real loss, given its gradient with respect to a value that moves with this slope.
double slope_of_loss(Complex gradient, Complex slope) {
  return is_exact(gradient) ? (std::conj(gradient) * slope).real() : kUnknownPart;
}

/// The loss's slope when an array moves along the interpreter's direction. `gradient` is as Gradient describes it.
double slope_through(const std::vector<Dual>& gradient, const Shape& extents, const std::vector<int>& axes,
                     DType type) {
  Shape strides(extents.size());
  std::int64_t stride = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); stride *= extents.at(*axis++)) strides.at(*axis) += stride;
  double slope = 0;
  std::size_t next = 0;
  for (const std::int64_t place : reference::offsets_of(extents, strides)) {
    slope += slope_of_loss(gradient.at(next++).value, direction_at(place, type));
  }
  return slope;
}

void require_cause(const Error& error, std::initializer_list<std::string_view> causes) {
  const std::string_view message = error.what();
  const auto is_named = [&](std::string_view cause) { return message.find(cause) != std::string_view::npos; };
  require(std::ranges::any_of(causes, is_named), concat("a checked call is refused: ", message));
}

}  // namespace

Trial::Trial(const std::uint8_t* input, std::size_t size)
    : text_(reinterpret_cast<const char*>(input + kSeedBytes), size - kSeedBytes),
      random_(seed_of(input)),
      usual_type_(draw_operand_type(random_)) {}

DType Trial::operand_type() { return random_.chance(0.85) ? usual_type_ : draw_operand_type(random_); }

DType Trial::any_type() { return random_.chance(0.1) ? random_.pick({kBool, kI64}) : operand_type(); }

View Trial::array(DType type, const Shape& extents, bool is_output) {
  if (size_of_space(extents) > kMostElements) {
    is_large_ = true;
    return {.type = type, .extents = extents};
  }
  reference::Array& array = arrays_.emplace_back(reference::Array{type, extents, Shape(extents.size())});
  std::vector<std::size_t> order(extents.size());
  std::iota(order.rbegin(), order.rend(), 0);
  const bool is_dense = random_.chance(0.6);
  if (!is_dense) order = random_.shuffled(order);
  std::int64_t span = 1;
  for (const std::size_t dimension : order) {
    std::int64_t& stride = array.strides[dimension];
    stride = is_dense ? span : random_.pick<std::int64_t>({span, span, span + 1, -span, is_output ? span : 0});
    const std::int64_t reach = std::abs(stride) * std::max<std::int64_t>(extents[dimension] - 1, 0);
    array.origin += stride < 0 ? reach : 0;
    span += reach;
  }
  array.bytes.resize(span * size_of(type));
  array.randomize(random_.bits(), type == kBool ? 0 : -1, type == kBool ? 1 : 2, true);
  return {&array.bytes[array.origin * size_of(type)], type, Device::cpu(), extents, array.strides};
}

std::vector<View> Trial::outputs_for(const Checked& checked) {
  std::vector<View> outputs;
  for (const ResultType& result : checked.analysis.result_types()) {
    outputs.push_back(array(random_.chance(0.05) ? any_type() : result.type, result.extents, true));
    for (const Input& argument : checked.call.description().arguments) {
      const ConstView* input = argument.value.array();
      if (input == nullptr || input->extents != result.extents || input->type != result.type) continue;
      if (!random_.chance(argument.name.starts_with("operand") ? 0.02 : 0.3)) continue;
      outputs.back() = {const_cast<void*>(input->data), input->type, input->device, input->extents, input->strides};
    }
  }
  return outputs;
}

Trial::Results Trial::run(const Checked& checked) {
  const auto& [call, analysis] = checked;
  const api::Description& description = call.description();
  const std::vector<View> outputs = outputs_for(checked);
  const std::vector<ConstView> views = api::normalized_outputs(outputs);
  const Program program = analysis.program(views);
  check_soundness(program);
  const api::Guard guard(description, analysis, views, program);
  const std::unique_ptr<Executable> executable = cpu::prepare(program);

  std::vector<ConstView> operands;
  std::vector<OperandShape> shapes;
  for (const int argument : description.stages[0].operands) {
    operands.push_back(*description.arguments[argument].value.array());
    shapes.push_back({"", description.arguments[argument].value.array()->extents});
  }
  const Contraction contraction = read_spec(description.stages[0].spec, shapes);
  // The interpreter knows only plain products.
  if (contraction.has_stacks() || contraction.summands() > 1) return {};
  const Fusion& fusion = analysis.fusion(0);
  const double space = size_of_space(contraction.extents);
  if (is_large_ || space > kMostElements || space * static_cast<double>(fusion.expression().terms.size()) > 20000) {
    return {};
  }
  const api::RawArguments raw = api::raw_arguments(call, outputs);
  guard.check_pointers(raw.pointers);
  Results expected = interpret(contraction, operands, fusion.scope(), fusion.expression());

  // Putting the outputs' old elements back must leave every array as it was.
  const std::deque<reference::Array> before = arrays_;
  run_on_cpu(*executable, raw);
  for (std::size_t i = 0; i < views.size(); ++i) compare(views[i], expected[i]);
  for (std::size_t i = 0; i < arrays_.size(); ++i) {
    reference::Array& array = arrays_[i];
    const int bytes = size_of(array.type);
    if (std::ranges::count(outputs, &array.bytes[array.origin * bytes], &View::data) != 0) {
      for (const std::int64_t position : array.positions()) {
        std::copy_n(&before[i].bytes[position * bytes], bytes, &array.bytes[position * bytes]);
      }
    }
    require(array.bytes == before[i].bytes, "only the outputs' elements are written");
  }
  return expected;
}

void Trial::check_gradient(const Checked& forward, const std::vector<ConstView>& operands, const Results& expected) {
  const api::Analysis& analysis = forward.analysis;
  const epilogue::Scope& scope = analysis.fusion(0).scope();
  const auto value_named = [&](const std::string& name) {
    return std::ranges::find(scope.inputs, name, &Input::name)->value;
  };
  api::GradientRequest request;
  for (const Input& input : scope.inputs) {
    if (input.value.array() != nullptr && is_floating(input.value.array()->type)) request.inputs.push_back(input.name);
  }
  const api::Gradient gradient = api::gradient_of(forward.call, request);

  EinsumOptions options{gradient.epilogue};
  for (const std::string& name : gradient.forward_inputs) options.inputs.push_back({name, value_named(name)});
  double forward_slope = 0;
  double backward_slope = 0;
  const std::vector<ResultType> results = analysis.result_types();
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!is_floating(results[i].type)) continue;
    const ConstView upstream = array(results[i].type, results[i].extents);
    if (!gradient.upstream_names[i].empty()) options.inputs.push_back({gradient.upstream_names[i], upstream});
    if (expected.empty()) continue;
    std::int64_t place = 0;
    for (const Complex element : elements_of(upstream)) {
      forward_slope += slope_of_loss(element, expected[i][place].slope);
      if (gradient.accumulator_gradient_is_upstream == static_cast<int>(i)) {
        backward_slope += slope_of_loss(element, direction_at(place, scope.accumulator_type));
      }
      ++place;
    }
  }
  if (!gradient.epilogue.empty()) {
    const Checked backward(Call::einsum(forward.call.description().stages[0].spec, operands, options));
    const std::vector<ResultType> shapes = backward.analysis.result_types();
    const Results gradients = run(backward);
    if (gradients.empty()) return;
    std::size_t next = 0;
    if (gradient.has_accumulator_gradient) {
      require(shapes[0].extents == scope.extents, "the accumulator's gradient has its extents");
      backward_slope += slope_through(gradients[next++], {std::ssize(gradients[0])}, {0}, scope.accumulator_type);
    }
    for (const auto& [name, axes, modes, result_modes] : gradient.inputs) {
      const ConstView input = *value_named(name).array();
      Shape extents;
      for (const int axis : axes) extents.push_back(shapes[next].extents.at(axis));
      require(reference::count_of(extents) == reference::count_of(input.extents), "a gradient has its input's size");
      backward_slope += slope_through(gradients[next], shapes[next].extents, axes, input.type);
      ++next;
    }
  }
  require(expected.empty() || !(std::abs(forward_slope - backward_slope) > 0),
          concat("the gradient gives the slope ", backward_slope, ", not ", forward_slope));
}

void Trial::check(const std::string& spec, const std::vector<ConstView>& operands, const EinsumOptions& options) {
  std::optional<Checked> checked;
  try {
    checked.emplace(Call::einsum(spec, operands, options));
  } catch (const Error&) {
    return;
  }
  try {
    check_gradient(*checked, operands, run(*checked));
  } catch (const ValueError& error) {
    require_cause(error, {"the limit", "may overlap"});
  } catch (const TypeError& error) {
    require_cause(error, {", but output "});
  }
}

}  // namespace einfuse::fuzz
