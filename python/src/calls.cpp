#include "calls.hpp"

#include "api/calls.hpp"
#include "api/description.hpp"
#include "api/mixture.hpp"
#include "einfuse/error.hpp"

namespace einfuse::python {
namespace {

Call einsum(const Arguments& in, void* stream) {
  std::vector<Input> inputs = in.all_values();
  std::vector<ConstView> operands;
  const std::int64_t count = in.integer("operands");
  for (std::int64_t position = 0; position < count; ++position) {
    const ConstView* operand = inputs.at(position).value.array();
    if (operand == nullptr) throw TypeError("einsum: " + inputs[position].name + " must be an array");
    operands.push_back(*operand);
  }
  inputs.erase(inputs.begin(), inputs.begin() + count);
  Call call = Call::einsum(
      in.text("spec"), operands,
      {.epilogue = in.text("epilogue"), .inputs = std::move(inputs), .settings = in.settings(), .stream = stream});
  if (!in.has("sequel")) return call;
  // It is one stage of a named call, which runs on one process's shards.
  api::Description stage = call.description();
  stage.is_named_call = true;
  stage.stages[0].sequel = in.texts("sequel");
  return Call(std::move(stage));
}

api::LearntFactors learnt_factors(const Arguments& in) {
  return {.alpha = in.gradient_type("alpha").has_value(), .beta = in.gradient_type("beta").has_value()};
}

std::optional<api::Dropout> dropout_of(const Arguments& in) {
  const std::optional<Value> seed = in.optional_value("seed");
  return seed ? std::optional(api::Dropout{in.optional_value("probability").value(), *seed}) : std::nullopt;
}

api::NormExtras norm_extras(const Arguments& in) {
  return {.gamma = in.optional_array("gamma"),
          .eps = in.has("eps") ? std::nullopt : in.optional_array("eps"),
          .dropout = dropout_of(in),
          .keep = in.optional_array("keep"),
          .scale = in.optional_value("scale")};
}

/// Where eps is an array, the number is not used.
double eps_of(const Arguments& in) { return in.has("eps") || !in.optional_value("eps") ? in.real("eps") : 0; }

Call gemm(const Arguments& in, void* stream) {
  return api::gemm(in.array("a"), in.array("b"),
                   {.c = in.optional_array("c"),
                    .alpha = in.optional_value("alpha"),
                    .beta = in.optional_value("beta"),
                    .activation = in.text("activation"),
                    .settings = in.settings(),
                    .stream = stream},
                   learnt_factors(in));
}

Call linear(const Arguments& in, void* stream) {
  return Call::linear(in.array("x"), in.array("weight"),
                      {.bias = in.optional_array("bias"),
                       .activation = in.text("activation"),
                       .residual = in.optional_array("residual"),
                       .settings = in.settings(),
                       .stream = stream});
}

Call gemm_softmax(const Arguments& in, void* stream) {
  return api::gemm_softmax(in.array("a"), in.array("b"),
                           {.c = in.optional_array("c"),
                            .alpha = in.optional_value("alpha"),
                            .beta = in.optional_value("beta"),
                            .return_logits = in.flag("return_logits"),
                            .return_stats = in.flag("return_stats"),
                            .settings = in.settings(),
                            .stream = stream},
                           learnt_factors(in));
}

Call linear_layernorm(const Arguments& in, void* stream) {
  return api::linear_layernorm(in.array("x"), in.array("weight"),
                               {.beta = in.optional_array("beta"),
                                .bias = in.optional_array("bias"),
                                .residual = in.optional_array("residual"),
                                .eps = eps_of(in),
                                .rms = in.flag("rms"),
                                .return_prenorm = in.flag("return_prenorm"),
                                .return_stats = in.flag("return_stats"),
                                .settings = in.settings(),
                                .stream = stream},
                               norm_extras(in));
}

Call linear_layernorm_linear(const Arguments& in, void* stream) {
  return api::linear_layernorm_linear(in.array("x"), in.array("w0"), in.array("w1"),
                                      {.beta = in.optional_array("beta"),
                                       .bias0 = in.optional_array("bias0"),
                                       .residual = in.optional_array("residual"),
                                       .eps = eps_of(in),
                                       .rms = in.flag("rms"),
                                       .bias1 = in.optional_array("bias1"),
                                       .activation = in.text("activation"),
                                       .return_normalized = in.flag("return_normalized"),
                                       .return_prenorm = in.flag("return_prenorm"),
                                       .return_stats = in.flag("return_stats"),
                                       .settings = in.settings(),
                                       .stream = stream},
                                      norm_extras(in));
}

Call feed_forward(const Arguments& in, void* stream) {
  api::FeedForwardOptions options{.activation = in.text("activation"),
                                  .transposed = in.flag("transposed"),
                                  .dropout = dropout_of(in),
                                  .settings = in.settings(),
                                  .stream = stream};
  if (in.optional_array("gate_weight")) options.gate = {in.array("gate_weight"), in.optional_array("gate_bias")};
  return api::feed_forward(in.array("x"), {in.array("up_weight"), in.optional_array("up_bias")},
                           {in.array("down_weight"), in.optional_array("down_bias")}, options);
}

Call mixture_of_experts(const Arguments& in, void* stream) {
  return api::mixture_of_experts(
      in.array("x"), in.array("gate_up"), in.array("down"), in.array("experts"), in.array("weights"),
      {.activation = in.text("activation"), .settings = in.settings(), .stream = stream}, in.trains());
}

Reduction reduction_named(const std::string& name) {
  if (name == "none") return Reduction::kNone;
  if (name == "mean") return Reduction::kMean;
  if (name == "sum") return Reduction::kSum;
  throw ValueError("linear_cross_entropy: reduction is '" + name + "'; use 'mean', 'sum' or 'none'");
}

Call linear_cross_entropy(const Arguments& in, void* stream) {
  api::LogSumExpTerms terms = in.trains() ? api::LogSumExpTerms::kKept : api::LogSumExpTerms::kNone;
  if (in.flag("return_logsumexp_terms")) terms = api::LogSumExpTerms::kReturned;
  if (in.gradient_type("weight_by_class"))
    throw ValueError("linear_cross_entropy: weight_by_class has no gradient; detach it");
  const auto number = [&](const char* name) { return in.has(name) ? std::optional(in.real(name)) : std::nullopt; };
  return api::linear_cross_entropy(in.array("x"), in.array("weight"), in.array("target"),
                                   {.bias = in.optional_array("bias"),
                                    .ignore_index = in.integer("ignore_index"),
                                    .reduction = reduction_named(in.text("reduction")),
                                    .return_logsumexp = in.flag("return_logsumexp"),
                                    .settings = in.settings(),
                                    .stream = stream,
                                    .softcap = number("softcap"),
                                    .temperature = number("temperature").value_or(1),
                                    .label_smoothing = number("label_smoothing").value_or(0),
                                    .z_loss = number("z_loss").value_or(0),
                                    .weight_by_class = in.optional_array("weight_by_class")},
                                   terms);
}

Call named_by(const Arguments& arguments, void* stream) {
  const std::string_view function = arguments.function();
  if (function == "einsum") return einsum(arguments, stream);
  if (function == "linear") return linear(arguments, stream);
  if (function == "gemm") return gemm(arguments, stream);
  if (function == "gemm_softmax") return gemm_softmax(arguments, stream);
  if (function == "linear_layernorm") return linear_layernorm(arguments, stream);
  if (function == "linear_layernorm_linear") return linear_layernorm_linear(arguments, stream);
  if (function == "linear_cross_entropy") return linear_cross_entropy(arguments, stream);
  if (function == "feed_forward") return feed_forward(arguments, stream);
  if (function == "mixture_of_experts") return mixture_of_experts(arguments, stream);
  throw ValueError("einfuse has no call named '" + std::string(function) + "'");
}

}  // namespace

Call call_from(const Arguments& arguments, void* stream) {
  Call call = named_by(arguments, stream);
  if (!arguments.has("slab_elements")) return call;
  api::Description description = call.description();
  description.slab_elements = arguments.integer("slab_elements");
  return Call(std::move(description));
}

}  // namespace einfuse::python
