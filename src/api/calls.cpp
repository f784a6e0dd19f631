// Each call, written as specs and epilogues.
#include <algorithm>

#include "api/calls.hpp"
#include "api/description.hpp"
#include "core/limits.hpp"
#include "core/quoting.hpp"
#include "core/text.hpp"
#include "core/types.hpp"
#include "core/views.hpp"
#include "einfuse/plan.hpp"
#include "epilogue/function_table.hpp"
#include "epilogue/lexer.hpp"

namespace einfuse {
namespace {

using api::Description;
using api::Stage;

constexpr const char* kGemmSpec = "...mk,...kn->...mn";
constexpr const char* kLinearSpec = "...k,nk->...n";

/// Gathers a call's arguments. They are added in the order that api/prepared.hpp promises.
class Recipe {
 public:
  template <class Options, class Function>
  static Description describe(const std::string& name, const Options& options, Function write) {
    Recipe recipe;
    recipe.description_.name = name;
    recipe.description_.settings = options.settings;
    recipe.description_.stream = options.stream;
    api::in_call(name, [&] { write(recipe); });
    return std::move(recipe.description_);
  }

  int add(const std::string& name, const Value& value) {
    std::vector<Input>& arguments = description_.arguments;
    if (const ConstView* array = value.array()) {
      ConstView view = normalized(*array, name);
      if (arguments.empty()) description_.device = view.device;
      if (view.device != description_.device) {
        throw ValueError(concat(name, " is on ", device_text(view.device), ", but ", arguments[0].name, " is on ",
                                device_text(description_.device), ". Put all arrays on one device."));
      }
      arguments.push_back({name, std::move(view)});
    } else {
      arguments.push_back({name, value});
    }
    return static_cast<int>(arguments.size()) - 1;
  }

  /// If the value is given, makes it an input of the stage and returns `use`; else returns nothing.
  std::string input(Stage& stage, const std::string& name, const std::optional<Value>& value, std::string use = {}) {
    if (!value) return {};
    stage.inputs.push_back(add(name, *value));
    return use;
  }

  void finish(std::vector<Stage> stages, bool is_named_call = true) {
    description_.stages = std::move(stages);
    description_.is_named_call = is_named_call;
  }

 private:
  Description description_;
};

void check_input_name(const std::vector<Input>& inputs, const std::string& name) {
  if (!epilogue::is_name(name) || name == "acc" || name == "inf" || name == "return") {
    throw ValueError(concat(in_quotes(name),
                            " cannot name an input. Use letters, digits and underscores, "
                            "but not acc, inf or return."));
  }
  if (std::ranges::count(inputs, name, &Input::name) > 1)
    throw ValueError(concat("two inputs are named ", in_quotes(name), "."));
}

std::string activated(const std::string& activation, const std::string& value) {
  if (activation.empty()) return value;
  std::vector<std::string_view> names;
  for (const epilogue::Function& function : epilogue::functions()) {
    const bool is_pointwise = function.arity == 1 && function.modes == epilogue::Modes::kNone;
    if (is_pointwise && epilogue::is_name(function.name)) names.push_back(function.name);
  }
  if (std::ranges::find(names, activation) == names.end()) {
    throw ValueError(concat("unknown activation ", in_quotes(activation), ". Choose from ", join(names, ", "), "."));
  }
  return concat(activation, "(", value, ")");
}

/// Unlike einsum, the named calls do not broadcast the summed dimension.
void check_inner_extents(std::string_view left_name, const ConstView& left, std::int64_t left_extent,
                         std::string_view right_name, const ConstView& right, std::int64_t right_extent,
                         std::string_view rule) {
  if (left_extent == right_extent) return;
  throw ValueError(concat("the summed dimension is ", left_extent, " in ", left_name, " (", shape_text(left.extents),
                          ") but ", right_extent, " in ", right_name, " (", shape_text(right.extents), "). ", rule));
}

void check_rank(std::string_view name, const ConstView& view, bool holds, std::string_view rule) {
  if (holds) return;
  throw ValueError(concat(name, " (", shape_text(view.extents), ") has ", counted(view.extents.size(), "dimension"),
                          "; it must be ", rule, "."));
}

Stage linear_stage(Recipe& recipe, const ConstView& x, const std::string& weight_name, const ConstView& weight) {
  Stage stage{kLinearSpec, {recipe.add("x", x), recipe.add(weight_name, weight)}};
  check_rank("x", x, !x.extents.empty(), "(..., in)");
  check_rank(weight_name, weight, weight.extents.size() == 2, "(out, in)");
  check_inner_extents("x", x, x.extents.back(), weight_name, weight, weight.extents[1], "A weight is (out, in).");
  return stage;
}

/// The epilogue of the stage is alpha * acc + beta * c, where a zero factor ignores what it multiplies, as in BLAS.
template <class Options>
Stage gemm_stage(Recipe& recipe, const ConstView& a, const ConstView& b, const Options& options) {
  Stage stage{kGemmSpec, {recipe.add("a", a), recipe.add("b", b)}};
  check_rank("a", a, a.extents.size() >= 2, "(..., M, K); give a vector a dimension of 1");
  check_rank("b", b, b.extents.size() >= 2, "(..., K, N); give a vector a dimension of 1");
  check_inner_extents("a", a, a.extents.back(), "b", b, b.extents[b.extents.size() - 2],
                      "They must be (M, K) and (K, N).");
  recipe.input(stage, "c", options.c);
  const auto scaled = [&](const std::string& name, const std::optional<Value>& factor, const std::string& value) {
    if (!factor) return value;
    if (const ConstView* array = factor->array()) check_rank(name, *array, array->extents.empty(), "a number or 0-d");
    return recipe.input(stage, name, factor, concat("where(", name, " == 0.0, 0, ", name, " * ", value, ")"));
  };
  stage.epilogue = scaled("alpha", options.alpha, "acc");
  const std::string addend = scaled("beta", options.beta, "c[...]");
  if (options.c) {
    stage.epilogue += " + " + addend;
  } else if (options.beta) {
    const HostScalar* beta = options.beta->scalar();
    if (beta == nullptr || beta->real != 0 || beta->imag != 0) throw ValueError("beta scales c, which is not given.");
  }
  return stage;
}

/// Ends the stage with the norm. Its results so far are the normalised `y`, if wanted, and those that the flags ask
/// for.
template <class Options>
void add_norm(Recipe& recipe, Stage& stage, const Options& options, const std::string& scale,
              const std::string& bias_name, const std::optional<ConstView>& bias, bool return_normalized) {
  const std::string shift = recipe.input(stage, "beta", options.beta, " + beta[n]");
  std::string prenorm = "acc" + recipe.input(stage, bias_name, bias, concat(" + ", bias_name, "[n]"));
  prenorm += recipe.input(stage, "residual", options.residual, " + residual[...]");
  if (!(options.eps >= 0)) throw ValueError(concat("eps is ", options.eps, "; it must be at least 0."));
  recipe.input(stage, "eps", options.eps);
  stage.epilogue = concat("z = ", prenorm, "; y = ", options.rms ? "rms_norm" : "layer_norm", "(z, n, eps=eps)", scale,
                          shift, "; spread = ", options.rms ? "mean(z * z, n)" : "_variance(z, n)", "; return ");
  if (return_normalized) stage.epilogue += "y, ";
  if (options.return_prenorm) stage.epilogue += "z, ";
  if (options.return_stats) {
    // The first form is a zero with the shape and type of a statistic.
    stage.epilogue += concat(options.rms ? "where(spread < 0, spread, 0)" : "mean(z, n)", ", rsqrt(spread + eps), ");
    stage.statistics = 2;
  }
}

void check_target(const ConstView& x, const ConstView& target) {
  if (!is_integer(target.type)) throw TypeError(concat("target is ", target.type, "; it must hold integer classes."));
  const std::span<const std::int64_t> rows = std::span(x.extents).first(x.extents.size() - 1);
  if (std::ranges::equal(rows, target.extents)) return;
  throw ValueError(concat("target is ", shape_text(target.extents),
                          ", but must have one class for each row of x: ", shape_text(rows), "."));
}

}  // namespace

Call::Call(Description description) : description_(std::make_shared<const Description>(std::move(description))) {}

Call Call::einsum(std::string_view spec, const std::vector<ConstView>& operands, const EinsumOptions& options) {
  return Call(Recipe::describe(concat("einsum(", in_quotes(spec), ")"), options, [&](Recipe& recipe) {
    if (operands.empty() || operands.size() > limits::kOperands) {
      throw ValueError(
          concat("there are ", operands.size(), " operands; the limits are 1 and ", limits::kOperands, "."));
    }
    if (options.inputs.size() > limits::kInputs) {
      throw ValueError(concat("there are ", options.inputs.size(), " inputs; the limit is ", limits::kInputs, "."));
    }
    Stage stage{std::string(spec), {}, options.epilogue};
    for (const ConstView& operand : operands) {
      stage.operands.push_back(recipe.add(concat("operand ", stage.operands.size()), operand));
    }
    for (const Input& input : options.inputs) {
      check_input_name(options.inputs, input.name);
      recipe.input(stage, input.name, input.value);
    }
    recipe.finish({std::move(stage)}, false);
  }));
}

Call Call::gemm(const ConstView& a, const ConstView& b, const GemmOptions& options) {
  return Call(Recipe::describe("gemm", options, [&](Recipe& recipe) {
    Stage stage = gemm_stage(recipe, a, b, options);
    stage.epilogue = activated(options.activation, stage.epilogue);
    recipe.finish({std::move(stage)});
  }));
}

Call Call::linear(const ConstView& x, const ConstView& weight, const LinearOptions& options) {
  return Call(Recipe::describe("linear", options, [&](Recipe& recipe) {
    Stage stage = linear_stage(recipe, x, "weight", weight);
    stage.epilogue = activated(options.activation, "acc" + recipe.input(stage, "bias", options.bias, " + bias[n]"));
    stage.epilogue += recipe.input(stage, "residual", options.residual, " + residual[...]");
    recipe.finish({std::move(stage)});
  }));
}

Call Call::gemm_softmax(const ConstView& a, const ConstView& b, const GemmSoftmaxOptions& options) {
  return Call(Recipe::describe("gemm_softmax", options, [&](Recipe& recipe) {
    Stage stage = gemm_stage(recipe, a, b, options);
    // Statistics are floating, also where the logits are integers.
    const std::string_view maximum = is_floating(a.type) || is_floating(b.type) ? "max(z, n)" : "max(z * 1.0, n)";
    stage.epilogue = concat("z = ", stage.epilogue, "; return softmax(z, n)", options.return_logits ? ", z" : "",
                            options.return_stats ? concat(", ", maximum, ", _sum_exp(z, n)") : "");
    stage.statistics = options.return_stats ? 2 : 0;
    recipe.finish({std::move(stage)});
  }));
}

Call Call::linear_layernorm(const ConstView& x, const ConstView& weight, const ConstView& gamma,
                            const LinearLayerNormOptions& options) {
  return api::linear_layernorm(x, weight, gamma, options);
}

Call api::linear_layernorm(const ConstView& x, const ConstView& weight, const std::optional<ConstView>& gamma,
                           const LinearLayerNormOptions& options) {
  return Call(Recipe::describe("linear_layernorm", options, [&](Recipe& recipe) {
    Stage stage = linear_stage(recipe, x, "weight", weight);
    const std::string scale = recipe.input(stage, "gamma", gamma, " * gamma[n]");
    add_norm(recipe, stage, options, scale, "bias", options.bias, true);
    recipe.finish({std::move(stage)});
  }));
}

Call Call::linear_layernorm_linear(const ConstView& x, const ConstView& w0, const ConstView& gamma, const ConstView& w1,
                                   const LinearLayerNormLinearOptions& options) {
  return api::linear_layernorm_linear(x, w0, gamma, w1, options);
}

Call api::linear_layernorm_linear(const ConstView& x, const ConstView& w0, const std::optional<ConstView>& gamma,
                                  const ConstView& w1, const LinearLayerNormLinearOptions& options) {
  return Call(Recipe::describe("linear_layernorm_linear", options, [&](Recipe& recipe) {
    Stage first = linear_stage(recipe, x, "w0", w0);
    const std::string scale = recipe.input(first, "gamma", gamma, " * gamma[n]");
    Stage second{kLinearSpec, {Stage::kHandedOn, recipe.add("w1", w1)}};
    check_rank("w1", w1, w1.extents.size() == 2, "(out, in)");
    check_inner_extents("the result of w0", w0, w0.extents[0], "w1", w1, w1.extents[1], "A weight is (out, in).");
    add_norm(recipe, first, options, scale, "bias0", options.bias0, options.return_normalized);
    first.epilogue += 'y';
    first.hands_on = true;
    second.epilogue =
        activated(options.activation, "acc" + recipe.input(second, "bias1", options.bias1, " + bias1[n]"));
    recipe.finish({std::move(first), std::move(second)});
  }));
}

Call Call::linear_cross_entropy(const ConstView& x, const ConstView& weight, const ConstView& target,
                                const LinearCrossEntropyOptions& options) {
  return api::linear_cross_entropy(x, weight, target, options, false);
}

Call api::linear_cross_entropy(const ConstView& x, const ConstView& weight, const ConstView& target,
                               const LinearCrossEntropyOptions& options, bool in_terms) {
  return Call(Recipe::describe("linear_cross_entropy", options, [&](Recipe& recipe) {
    Stage rows = linear_stage(recipe, x, "weight", weight);
    recipe.input(rows, "target", target);
    check_target(x, target);
    const std::string bias = recipe.input(rows, "bias", options.bias, " + bias[n]");
    recipe.input(rows, "ignore_index", options.ignore_index);
    std::vector<std::string> row_modes;
    for (std::size_t mode = 0; mode < target.extents.size(); ++mode) row_modes.push_back(concat('_', mode));
    rows.epilogue = concat("z = acc", bias, "; t = target[", join(row_modes, ", "), "]; total = logsumexp(z, n)\n",
                           "picked = where(t >= 0 & t < extent(n), sum(where(index(n) == t, z, 0.0), n), inf - inf)\n",
                           "shift = where(abs(max(z, n)) == inf, 0, max(z, n))\n",
                           "loss = where(t == ignore_index, 0, total - picked); return ");
    const std::string_view statistic = in_terms ? "total - shift, shift, " : options.return_logsumexp ? "total, " : "";
    rows.statistics = static_cast<int>(std::ranges::count(statistic, ','));
    rows.hands_on = options.reduction != Reduction::kNone;
    rows.epilogue += rows.hands_on ? concat(statistic, "loss") : concat("loss, ", statistic);
    if (!rows.hands_on) return recipe.finish({std::move(rows)});
    Stage all{"...->...", {Stage::kHandedOn}, "sum(acc)", {rows.inputs.front(), rows.inputs.back()}};
    if (options.reduction == Reduction::kMean) all.epilogue += " / sum(target[...] != ignore_index)";
    recipe.finish({std::move(rows), std::move(all)});
  }));
}

}  // namespace einfuse
