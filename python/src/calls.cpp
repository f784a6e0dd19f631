#include "calls.hpp"

#include "api/calls.hpp"
#include "einfuse/error.hpp"

namespace einfuse::python {
namespace {

Call einsum(Arguments& in, void* stream) {
  std::vector<Input> inputs = in.all_values();
  std::vector<ConstView> operands;
  const std::int64_t count = in.integer("operands");
  for (std::int64_t position = 0; position < count; ++position) {
    const ConstView* operand = inputs.at(position).value.array();
    if (operand == nullptr) throw TypeError("einsum: " + inputs[position].name + " must be an array");
    operands.push_back(*operand);
  }
  inputs.erase(inputs.begin(), inputs.begin() + count);
  return Call::einsum(
      in.text("spec"), operands,
      {.epilogue = in.text("epilogue"), .inputs = std::move(inputs), .settings = in.settings(), .stream = stream});
}

Call gemm(Arguments& in, void* stream) {
  return Call::gemm(in.array("a"), in.array("b"),
                    {.c = in.optional_array("c"),
                     .alpha = in.optional_value("alpha"),
                     .beta = in.optional_value("beta"),
                     .activation = in.text("activation"),
                     .settings = in.settings(),
                     .stream = stream});
}

Call linear(Arguments& in, void* stream) {
  return Call::linear(in.array("x"), in.array("weight"),
                      {.bias = in.optional_array("bias"),
                       .activation = in.text("activation"),
                       .residual = in.optional_array("residual"),
                       .settings = in.settings(),
                       .stream = stream});
}

Call gemm_softmax(Arguments& in, void* stream) {
  return Call::gemm_softmax(in.array("a"), in.array("b"),
                            {.c = in.optional_array("c"),
                             .alpha = in.optional_value("alpha"),
                             .beta = in.optional_value("beta"),
                             .return_logits = in.flag("return_logits"),
                             .return_stats = in.flag("return_stats"),
                             .settings = in.settings(),
                             .stream = stream});
}

Call linear_layernorm(Arguments& in, void* stream) {
  return api::linear_layernorm(in.array("x"), in.array("weight"), in.optional_array("gamma"),
                               {.beta = in.optional_array("beta"),
                                .bias = in.optional_array("bias"),
                                .residual = in.optional_array("residual"),
                                .eps = in.real("eps"),
                                .rms = in.flag("rms"),
                                .return_prenorm = in.flag("return_prenorm"),
                                .return_stats = in.flag("return_stats"),
                                .settings = in.settings(),
                                .stream = stream});
}

Call linear_layernorm_linear(Arguments& in, void* stream) {
  return api::linear_layernorm_linear(in.array("x"), in.array("w0"), in.optional_array("gamma"), in.array("w1"),
                                      {.beta = in.optional_array("beta"),
                                       .bias0 = in.optional_array("bias0"),
                                       .residual = in.optional_array("residual"),
                                       .eps = in.real("eps"),
                                       .rms = in.flag("rms"),
                                       .bias1 = in.optional_array("bias1"),
                                       .activation = in.text("activation"),
                                       .return_normalized = in.flag("return_normalized"),
                                       .return_prenorm = in.flag("return_prenorm"),
                                       .return_stats = in.flag("return_stats"),
                                       .settings = in.settings(),
                                       .stream = stream});
}

Reduction reduction_named(const std::string& name) {
  if (name == "none") return Reduction::kNone;
  if (name == "mean") return Reduction::kMean;
  if (name == "sum") return Reduction::kSum;
  throw ValueError("linear_cross_entropy: reduction is '" + name + "'; use 'mean', 'sum' or 'none'");
}

Call linear_cross_entropy(Arguments& in, void* stream) {
  return api::linear_cross_entropy(in.array("x"), in.array("weight"), in.array("target"),
                                   {.bias = in.optional_array("bias"),
                                    .ignore_index = in.integer("ignore_index"),
                                    .reduction = reduction_named(in.text("reduction")),
                                    .settings = in.settings(),
                                    .stream = stream},
                                   in.flag("return_logsumexp_terms"));
}

}  // namespace

Call call_from(Arguments& arguments, void* stream) {
  const std::string_view function = arguments.function();
  if (function == "einsum") return einsum(arguments, stream);
  if (function == "linear") return linear(arguments, stream);
  if (function == "gemm") return gemm(arguments, stream);
  if (function == "gemm_softmax") return gemm_softmax(arguments, stream);
  if (function == "linear_layernorm") return linear_layernorm(arguments, stream);
  if (function == "linear_layernorm_linear") return linear_layernorm_linear(arguments, stream);
  if (function == "linear_cross_entropy") return linear_cross_entropy(arguments, stream);
  throw ValueError("einfuse has no call named '" + std::string(function) + "'");
}

}  // namespace einfuse::python
