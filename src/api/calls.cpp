// Each call, written as specs and epilogues.
#include <algorithm>
#include <cmath>

#include "api/calls.hpp"
#include "api/description.hpp"
#include "api/loss_backward.hpp"
#include "api/recipe.hpp"
#include "core/limits.hpp"
#include "core/quoting.hpp"
#include "core/text.hpp"
#include "core/types.hpp"
#include "einfuse/plan.hpp"
#include "epilogue/lexer.hpp"
#include "problem/quantized.hpp"
#include "problem/spec.hpp"

namespace einfuse {
namespace {

using api::activated;
using api::check_rank;
using api::Description;
using api::LearntFactors;
using api::LossFormulas;
using api::NormExtras;
using api::Recipe;
using api::Stage;

constexpr const char* kGemmSpec = "...mk,...kn->...mn";
constexpr const char* kLinearSpec = "...k,nk->...n";

void check_input_name(const std::vector<Input>& inputs, const std::string& name) {
  if (!epilogue::is_name(name) || name == "acc" || name == "inf" || name == "return") {
    throw ValueError(concat(in_quotes(name),
                            " cannot name an input. Use letters, digits and underscores, "
                            "but not acc, inf or return."));
  }
  if (std::ranges::count(inputs, name, &Input::name) > 1)
    throw ValueError(concat("two inputs are named ", in_quotes(name), "."));
}

/// Applies the activation, if there is one, and then appends `rest`.
void activate(Stage& stage, const std::string& activation, const std::string& rest = {}) {
  if (activation.empty()) {
    stage.epilogue += rest;
  } else {
    stage.sequel = {activated(activation, "z") + rest};
  }
}

/// Unlike einsum, the named calls do not broadcast the summed dimension.
void check_inner_extents(std::string_view left_name, const ConstView& left, std::int64_t left_extent,
                         std::string_view right_name, const ConstView& right, std::int64_t right_extent,
                         std::string_view rule) {
  if (left_extent == right_extent) return;
  throw ValueError(concat("the summed dimension is ", left_extent, " in ", left_name, " (", shape_text(shape_of(left)),
                          ") but ", right_extent, " in ", right_name, " (", shape_text(shape_of(right)), "). ", rule));
}

bool are_alike(const ConstView& a, const ConstView& b) {
  return a.type == b.type && a.extents == b.extents && a.strides == b.strides && !a.quantization && !b.quantization;
}

/// A gate and its up projection as one product. Each stage's epilogue starts with `acc`.
Stage stacked(const Stage& gate, const Stage& up, const api::FeedForwardOptions& options) {
  const auto at = [](int position, const Stage& stage) {
    return concat("acc[g=", position, "]", std::string_view(stage.epilogue).substr(std::string_view("acc").size()));
  };
  Stage both{options.transposed ? "...k,[2]gkn->...gn" : "...k,[2]gnk->...gn",
             {gate.operands[0], gate.operands[1], up.operands[1]},
             concat(at(1, up), "; gate = ", at(0, gate)),
             up.inputs,
             {activated(options.activation, "gate") + " * z"}};
  both.inputs.insert(both.inputs.end(), gate.inputs.begin(), gate.inputs.end());
  return both;
}

/// A product of the operand at `position` with a weight. The summed dimension is `extent` in `source`.
Stage weighted_stage(Recipe& recipe, int position, std::string_view source_name, const ConstView& source,
                     std::int64_t extent, const std::string& weight_name, const ConstView& weight,
                     bool transposed = false) {
  Stage stage{transposed ? "...k,kn->...n" : kLinearSpec, {position, recipe.add(weight_name, weight)}, "acc"};
  check_rank(weight_name, weight, weight.extents.size() == 2, transposed ? "(in, out)" : "(out, in)");
  check_inner_extents(source_name, source, extent, weight_name, weight, shape_of(weight)[transposed ? 0 : 1],
                      transposed ? "A weight is (in, out)." : "A weight is (out, in).");
  return stage;
}

Stage linear_stage(Recipe& recipe, const ConstView& x, const std::string& weight_name, const ConstView& weight,
                   bool transposed = false) {
  const int position = recipe.add("x", x);
  check_rank("x", x, !x.extents.empty(), "(..., in)");
  return weighted_stage(recipe, position, "x", x, shape_of(x).back(), weight_name, weight, transposed);
}

void add_bias(Recipe& recipe, Stage& stage, const std::string& name, const std::optional<ConstView>& bias) {
  if (bias) stage.epilogue += recipe.input(stage, name, bias, concat(" + ", name, "[n]"));
}

void add_dropout(Recipe& recipe, Stage& stage, const std::optional<api::Dropout>& dropout) {
  if (!dropout) return;
  recipe.input(stage, "probability", dropout->probability);
  stage.epilogue =
      recipe.input(stage, "seed", dropout->seed, concat("_flat_dropout(", stage.epilogue, ", probability, seed)"));
}

/// The epilogue of the stage is alpha * acc + beta * c.
template <class Options>
Stage gemm_stage(Recipe& recipe, const ConstView& a, const ConstView& b, const Options& options, LearntFactors learnt) {
  Stage stage{kGemmSpec, {recipe.add("a", a), recipe.add("b", b)}};
  check_rank("a", a, a.extents.size() >= 2, "(..., M, K); give a vector a dimension of 1");
  check_rank("b", b, b.extents.size() >= 2, "(..., K, N); give a vector a dimension of 1");
  check_inner_extents("a", a, shape_of(a).back(), "b", b, b.extents[b.extents.size() - 2],
                      "They must be (M, K) and (K, N).");
  recipe.input(stage, "c", options.c);
  const auto scaled = [&](const std::string& name, const std::optional<Value>& factor, bool is_learnt,
                          const std::string& value) {
    if (!factor) return value;
    if (const ConstView* array = factor->array()) check_rank(name, *array, array->extents.empty(), "a number or 0-d");
    const std::string product = concat(name, " * ", value);
    return recipe.input(stage, name, factor,
                        is_learnt ? product : concat("where(", name, " == 0.0, 0, ", product, ")"));
  };
  stage.epilogue = scaled("alpha", options.alpha, learnt.alpha, "acc");
  const std::string addend = scaled("beta", options.beta, learnt.beta, "c[...]");
  if (options.c) {
    stage.epilogue += " + " + addend;
  } else if (options.beta) {
    const HostScalar* beta = options.beta->scalar();
    if (beta == nullptr || beta->real != 0 || beta->imag != 0) throw ValueError("beta scales c, which is not given.");
  }
  return stage;
}

/// Ends the stage with the norm, and returns the normalised value. The stage's results so far are that, if it is
/// wanted, and those that the flags ask for. `scale` is the text that applies gamma.
template <class Options>
std::string add_norm(Recipe& recipe, Stage& stage, const Options& options, const NormExtras& extras,
                     const std::string& scale, const std::string& bias_name, const std::optional<ConstView>& bias,
                     bool return_normalized) {
  const std::string shift = recipe.input(stage, "beta", options.beta, " + beta[n]");
  add_bias(recipe, stage, bias_name, bias);
  const std::string residual = recipe.input(stage, "residual", options.residual, " + residual[...]");
  if (!(options.eps >= 0)) throw ValueError(concat("eps is ", options.eps, "; it must be at least 0."));
  recipe.input(stage, "eps", extras.eps ? Value(*extras.eps) : Value(options.eps));
  add_dropout(recipe, stage, extras.dropout);
  if (extras.keep) {
    recipe.input(stage, "scale", extras.scale);
    stage.epilogue =
        recipe.input(stage, "keep", extras.keep, concat("where(keep[...], scale * (", stage.epilogue, "), 0)"));
  }
  stage.epilogue += residual;

  std::string normalized = concat(options.rms ? "rms_norm" : "layer_norm", "(z, n, eps=eps)", scale, shift);
  if (return_normalized) stage.sequel.push_back(normalized);
  if (options.return_prenorm) stage.sequel.emplace_back("z");
  if (options.return_stats) {
    const std::string_view spread = options.rms ? "mean(z * z, n)" : "_variance(z, n)";
    // The first form is a zero with the shape and type of a statistic.
    stage.sequel.push_back(options.rms ? concat("where(", spread, " < 0, ", spread, ", 0)") : "mean(z, n)");
    stage.sequel.push_back(concat("rsqrt(", spread, " + eps)"));
    stage.statistics = 2;
  }
  return normalized;
}

void check_target(const ConstView& x, const ConstView& target) {
  if (!is_integer(target.type)) throw TypeError(concat("target is ", target.type, "; it must hold integer classes."));
  const std::span<const std::int64_t> rows = std::span(x.extents).first(x.extents.size() - 1);
  if (std::ranges::equal(rows, target.extents)) return;
  throw ValueError(concat("target is ", shape_text(target.extents),
                          ", but must have one class for each row of x: ", shape_text(rows), "."));
}

void add_loss_options(Recipe& recipe, Stage& rows, const LinearCrossEntropyOptions& options, std::int64_t classes) {
  const auto add = [&](const std::string& name, double value, bool is_valid, std::string_view rule) {
    if (!is_valid || !std::isfinite(value)) throw ValueError(concat(name, " is ", value, "; it must be ", rule, "."));
    recipe.input(rows, name, value);
  };
  const LossFormulas on(options);
  if (options.softcap) add("softcap", *options.softcap, *options.softcap > 0, "positive and finite");
  if (on.has_temperature) add("temperature", options.temperature, options.temperature > 0, "positive and finite");
  const double smoothing = options.label_smoothing;
  if (on.smooths) add("label_smoothing", smoothing, smoothing > 0 && smoothing <= 1, "from 0 to 1");
  if (on.has_z_loss) add("z_loss", options.z_loss, options.z_loss > 0, "finite and not negative");
  if (!options.weight_by_class) return;
  if (const ConstView& weights = *options.weight_by_class; weights.extents != std::vector{classes}) {
    throw ValueError(concat("weight_by_class is ", shape_text(weights.extents),
                            "; it must have one number for each of the ", classes, " classes."));
  }
  recipe.input(rows, "weight_by_class", options.weight_by_class);
}

/// Statements that name each row's `loss`, and `total`, the logsumexp of its logits.
std::string row_losses(const LossFormulas& formulas, std::size_t row_rank) {
  std::vector<std::string> row_modes;
  for (std::size_t mode = 0; mode < row_rank; ++mode) row_modes.push_back(concat('_', mode));
  std::string loss = formulas.weighs ? "weight * (total - picked)" : "total - picked";
  if (formulas.smooths) {
    const std::string_view spread = formulas.weighs
                                        ? "total * mean(weight_by_class[n], n) - mean(weight_by_class[n] * z, n)"
                                        : "total - mean(z, n)";
    loss = concat("(1 - label_smoothing) * (", loss, ") + label_smoothing * (", spread, ")");
  }
  if (formulas.has_z_loss) loss += " + z_loss * total * total";
  return concat(formulas.logits(), "t = target[", join(row_modes, ", "), "]; total = logsumexp(z, n)\n",
                "picked = where(t >= 0 & t < extent(n), sum(where(index(n) == t, z, 0.0), n), inf - inf)\n",
                formulas.target_weight(), "loss = where(t == ignore_index, 0, ", loss, ")",
                formulas.weighs && formulas.averages ? " / sum(weight)\n" : "\n");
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
    std::vector<Mark> marks;
    for (const ConstView& operand : operands) {
      if (operand.selects == Selects::kNothing) {
        stage.operands.push_back(recipe.add(concat("operand ", stage.operands.size()), operand));
        continue;
      }
      marks.resize(stage.operands.size());
      marks.push_back(operand.selects == Selects::kSegments ? Mark::kSegments : Mark::kOneHot);
      const ConstView integers{operand.data, operand.type, operand.device, operand.extents, operand.strides};
      stage.operands.push_back(recipe.add(concat("operand ", stage.operands.size()), integers));
    }
    if (!marks.empty()) stage.spec = with_marks(spec, marks);
    stage.spec = with_path(stage.spec, options.path);
    for (const Input& input : options.inputs) {
      check_input_name(options.inputs, input.name);
      recipe.input(stage, input.name, input.value);
    }
    recipe.add_stage(std::move(stage));
    recipe.description().is_named_call = false;
  }));
}

Call Call::gemm(const ConstView& a, const ConstView& b, const GemmOptions& options) {
  return api::gemm(a, b, options, {});
}

Call api::gemm(const ConstView& a, const ConstView& b, const GemmOptions& options, LearntFactors learnt) {
  return Call(Recipe::describe("gemm", options, [&](Recipe& recipe) {
    Stage stage = gemm_stage(recipe, a, b, options, learnt);
    activate(stage, options.activation);
    recipe.add_stage(std::move(stage));
  }));
}

Call Call::linear(const ConstView& x, const ConstView& weight, const LinearOptions& options) {
  return Call(Recipe::describe("linear", options, [&](Recipe& recipe) {
    Stage stage = linear_stage(recipe, x, "weight", weight);
    add_bias(recipe, stage, "bias", options.bias);
    activate(stage, options.activation, recipe.input(stage, "residual", options.residual, " + residual[...]"));
    recipe.add_stage(std::move(stage));
  }));
}

Call Call::gemm_softmax(const ConstView& a, const ConstView& b, const GemmSoftmaxOptions& options) {
  return api::gemm_softmax(a, b, options, {});
}

Call api::gemm_softmax(const ConstView& a, const ConstView& b, const GemmSoftmaxOptions& options,
                       LearntFactors learnt) {
  return Call(Recipe::describe("gemm_softmax", options, [&](Recipe& recipe) {
    Stage stage = gemm_stage(recipe, a, b, options, learnt);
    stage.sequel = {"softmax(z, n)"};
    if (options.return_logits) stage.sequel.emplace_back("z");
    if (options.return_stats) {
      // Statistics are floating, also where the logits are integers.
      stage.sequel.emplace_back(is_floating(a.type) || is_floating(b.type) ? "max(z, n)" : "max(z * 1.0, n)");
      stage.sequel.emplace_back("_sum_exp(z, n)");
      stage.statistics = 2;
    }
    recipe.add_stage(std::move(stage));
  }));
}

Call Call::linear_layernorm(const ConstView& x, const ConstView& weight, const ConstView& gamma,
                            const LinearLayerNormOptions& options) {
  return api::linear_layernorm(x, weight, options, {.gamma = gamma});
}

Call api::linear_layernorm(const ConstView& x, const ConstView& weight, const LinearLayerNormOptions& options,
                           const NormExtras& extras) {
  return Call(Recipe::describe("linear_layernorm", options, [&](Recipe& recipe) {
    Stage stage = linear_stage(recipe, x, "weight", weight);
    const std::string scale = recipe.input(stage, "gamma", extras.gamma, " * gamma[n]");
    add_norm(recipe, stage, options, extras, scale, "bias", options.bias, true);
    recipe.add_stage(std::move(stage));
  }));
}

Call Call::linear_layernorm_linear(const ConstView& x, const ConstView& w0, const ConstView& gamma, const ConstView& w1,
                                   const LinearLayerNormLinearOptions& options) {
  return api::linear_layernorm_linear(x, w0, w1, options, {.gamma = gamma});
}

Call api::linear_layernorm_linear(const ConstView& x, const ConstView& w0, const ConstView& w1,
                                  const LinearLayerNormLinearOptions& options, const NormExtras& extras) {
  return Call(Recipe::describe("linear_layernorm_linear", options, [&](Recipe& recipe) {
    Stage first = linear_stage(recipe, x, "w0", w0);
    const std::string scale = recipe.input(first, "gamma", extras.gamma, " * gamma[n]");
    Stage second = weighted_stage(recipe, Stage::handed_by(0), "the result of w0", w0, w0.extents[0], "w1", w1);
    std::string normalized =
        add_norm(recipe, first, options, extras, scale, "bias0", options.bias0, options.return_normalized);
    first.sequel.push_back(std::move(normalized));
    first.handed_as = "the first product";
    add_bias(recipe, second, "bias1", options.bias1);
    activate(second, options.activation);
    recipe.add_stage(std::move(first));
    recipe.add_stage(std::move(second));
  }));
}

Call api::feed_forward(const ConstView& x, const Projection& up, const Projection& down,
                       const FeedForwardOptions& options) {
  return Call(Recipe::describe("feed_forward", options, [&](Recipe& recipe) {
    Stage hidden = linear_stage(recipe, x, "up_weight", up.weight, options.transposed);
    add_bias(recipe, hidden, "up_bias", up.bias);
    hidden.handed_as = "hidden";
    hidden.sequel = {options.gate ? activated(options.activation, "gate[...]") + " * z"
                                  : activated(options.activation, "z")};
    if (options.gate) {
      Stage gate = weighted_stage(recipe, hidden.operands[0], "x", x, x.extents.back(), "gate_weight",
                                  options.gate->weight, options.transposed);
      add_bias(recipe, gate, "gate_bias", options.gate->bias);
      gate.handed_as = "gate";
      if (are_alike(options.gate->weight, up.weight)) recipe.description().first_two = stacked(gate, hidden, options);
      hidden.inputs.push_back(recipe.add_stage(std::move(gate)));
    }
    Stage last =
        weighted_stage(recipe, recipe.add_stage(std::move(hidden)), "the result of up_weight", up.weight,
                       up.weight.extents[options.transposed ? 1 : 0], "down_weight", down.weight, options.transposed);
    add_bias(recipe, last, "down_bias", down.bias);
    add_dropout(recipe, last, options.dropout);
    recipe.add_stage(std::move(last));
    recipe.description().runs_apart = true;
  }));
}

Call Call::linear_cross_entropy(const ConstView& x, const ConstView& weight, const ConstView& target,
                                const LinearCrossEntropyOptions& options) {
  return api::linear_cross_entropy(x, weight, target, options, api::LogSumExpTerms::kNone);
}

Call api::linear_cross_entropy(const ConstView& x, const ConstView& weight, const ConstView& target,
                               const LinearCrossEntropyOptions& options, LogSumExpTerms terms) {
  return Call(Recipe::describe("linear_cross_entropy", options, [&](Recipe& recipe) {
    Stage rows = linear_stage(recipe, x, "weight", weight);
    recipe.input(rows, "target", target);
    check_target(x, target);
    recipe.input(rows, "bias", options.bias);
    recipe.input(rows, "ignore_index", options.ignore_index);
    const std::vector<int> of_total{rows.inputs.front(), rows.inputs.back()};
    add_loss_options(recipe, rows, options, weight.extents[0]);
    const LossFormulas formulas(options);
    rows.epilogue = row_losses(formulas, target.extents.size());
    const bool in_terms = terms != LogSumExpTerms::kNone;
    rows.epilogue += in_terms ? "shift = where(abs(max(z, n)) == inf, 0, max(z, n)); return " : "return ";
    const std::string statistic =
        concat(options.return_logsumexp ? "total, " : "", in_terms ? "total - shift, shift, " : "");
    rows.statistics = static_cast<int>(std::ranges::count(statistic, ','));
    if (in_terms) recipe.description().backward = LossBackward{formulas};
    if (terms == LogSumExpTerms::kKept) recipe.description().kept_results = 2;
    if (options.reduction == Reduction::kNone) {
      rows.epilogue += concat("loss, ", statistic);
      recipe.add_stage(std::move(rows));
      return;
    }
    rows.epilogue += concat(statistic, "loss");
    rows.handed_as = "the rows' losses";
    Stage all{"...->...", {Stage::handed_by(0)}, "sum(acc)", of_total};
    // Weighted rows are already divided by their weights' sum, but the mean of no rows must be NaN.
    const std::string_view count = "sum(target[...] != ignore_index)";
    if (formulas.averages)
      all.epilogue += formulas.weighs ? concat(" / minimum(", count, ", 1)") : concat(" / ", count);
    recipe.add_stage(std::move(rows));
    recipe.add_stage(std::move(all));
  }));
}

}  // namespace einfuse
