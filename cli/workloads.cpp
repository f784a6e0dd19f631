// `einfuse gemm`, `softmax`, `layernorm` and `gett`: each names its arrays, its call and its reference.
#include <cctype>
#include <cmath>

#include "cli/flags.hpp"
#include "cli/measure.hpp"
#include "core/text.hpp"
#include "einfuse/error.hpp"
#include "reference/functions.hpp"
#include "reference/reductions.hpp"

namespace einfuse::cli {
namespace {

using reference::Field;
using Fields = std::vector<Field>;

std::string order_of(const std::string& layout, const std::string& modes) {
  return layout == "column" ? std::string(modes.rbegin(), modes.rend()) : modes;
}

double product_of(const std::map<char, std::int64_t>& extents) {
  double product = 1;
  for (const auto& [mode, extent] : extents) product *= static_cast<double>(extent);
  return product;
}

/// alpha * acc + beta * C, with no factor of 1 and no C where beta is 0.
struct Combination {
  double alpha;
  double beta;
  Operand* c = nullptr;

  Combination(Measurement& measurement, double alpha_value, double beta_value, const std::string& modes,
              const std::string& order = "")
      : alpha(alpha_value),
        beta(beta_value),
        c(beta == 0 ? nullptr : &measurement.random(measurement.addend_type(), modes, order)) {}

  template <class Options>
  [[nodiscard]] Options added_to(Options options) const {
    if (alpha != 1) options.alpha = alpha;
    if (c != nullptr) options.c = c->array.view();
    if (c != nullptr && beta != 1) options.beta = beta;
    return options;
  }

  [[nodiscard]] Field of(const Measurement& measurement, const Field& acc) const {
    return c == nullptr ? alpha * acc : alpha * acc + beta * measurement.field(*c);
  }
};

/// The letters of a list of modes, slowest first.
std::string reversed_modes(const std::vector<std::string>& list, std::string_view flag) {
  std::string modes;
  for (const std::string& mode : list) {
    if (mode.size() != 1 || std::isalpha(static_cast<unsigned char>(mode[0])) == 0) {
      throw ValueError(
          concat(flag, " has the mode \"", mode, "\", but modes are single letters with commas between them."));
    }
    modes.insert(modes.begin(), mode[0]);
  }
  return modes;
}

std::map<char, std::int64_t> parse_extents(const std::vector<std::string>& list, const std::string& modes) {
  std::map<char, std::int64_t> extents;
  for (const std::string& item : list) {
    if (item.find(':') != 1 || modes.find(item[0]) == std::string::npos || extents.contains(item[0])) {
      throw ValueError(
          concat("--extents has \"", item, "\", but must name modes of A, B or C once each, as in m:128,k:64."));
    }
    extents[item[0]] = parse_count(item.substr(2), concat("the extent of ", item[0]));
  }
  for (const char mode : modes) extents.emplace(mode, 1);
  return extents;
}

}  // namespace

Report gemm_command(const GemmFlags& flags) {
  const std::map<char, std::int64_t> extents{{'m', flags.m}, {'n', flags.n}, {'k', flags.k}};
  Measurement measurement(flags.measure, extents);
  const DType type = measurement.type();
  const std::string activation = flags.activation.value_or(reference::is_complex(type) ? "none" : "hardswish");
  const reference::Function function = reference::function_named(activation);
  if (function == nullptr && activation != "none") {
    throw ValueError(
        concat("--activation is \"", activation, "\", but must be none or one of ", reference::function_names(), "."));
  }
  Operand& a = measurement.random(type, "mk", order_of(flags.layout_a, "mk"));
  Operand& b = measurement.random(type, "kn", order_of(flags.layout_b, "kn"));
  const std::string c_modes = flags.bias ? "n" : "mn";
  const Combination combination(measurement, flags.alpha, flags.beta, c_modes, order_of(flags.layout_c, c_modes));

  const auto call = [&](void* stream) {
    const GemmOptions options{
        .activation = function == nullptr ? "" : activation, .settings = measurement.settings(), .stream = stream};
    return Call::gemm(a.array.view(), b.array.view(), combination.added_to(options));
  };
  const auto expected = [&] {
    const Field sum = combination.of(measurement, measurement.product(measurement.field(a), b, "mn"));
    return Fields{function == nullptr ? sum : function(sum)};
  };
  return measurement.run({.call = call,
                          .result_modes = {"mn"},
                          .result_order = order_of(flags.layout_c, "mn"),
                          .sampled_modes = "m",
                          .multiply_adds = product_of(extents),
                          .expected = expected},
                         Report()
                             .add("problem", concat(flags.m, "x", flags.n, "x", flags.k))
                             .add("dtype", concat(type))
                             .add("precision", flags.measure.call.precision)
                             .add("activation", activation));
}

Report softmax_command(const SoftmaxFlags& flags) {
  const std::map<char, std::int64_t> extents{{'b', flags.batches}, {'m', flags.m}, {'n', flags.n}, {'k', flags.k}};
  Measurement measurement(flags.measure, extents);
  const DType type = measurement.type();
  // Logits of a deviation near 2 at any K leave many probabilities large enough to check.
  const double scale = std::sqrt(6 / std::sqrt(std::max(static_cast<double>(flags.k), 1.0)));
  Operand& a = measurement.random(type, "bmk", "", scale);
  Operand& b = measurement.random(type, "bkn", "bnk", scale);
  const Combination combination(measurement, flags.alpha, flags.beta, "bmn");

  const auto call = [&](void* stream) {
    const GemmSoftmaxOptions options{.return_logits = flags.all_results,
                                     .return_stats = flags.all_results,
                                     .settings = measurement.settings(),
                                     .stream = stream};
    return Call::gemm_softmax(a.array.view(), b.array.view(), combination.added_to(options));
  };
  const auto expected = [&] {
    const Field logits = combination.of(measurement, measurement.product(measurement.field(a), b, "bmn"));
    return Fields{stored_softmax(call(nullptr).results()[0].type, logits, "n"), logits, max(logits, "n"),
                  softmax_sum(logits, "n")};
  };
  return measurement.run({.call = call,
                          .result_modes = {"bmn", "bmn", "bm", "bm"},
                          .sampled_modes = "bm",
                          .multiply_adds = product_of(extents),
                          .expected = expected},
                         Report()
                             .add("problem", concat(flags.m, "x", flags.n, "x", flags.k))
                             .add("batches", flags.batches)
                             .add("dtype", concat(type)));
}

Report layernorm_command(const LayerNormFlags& flags) {
  constexpr double kEpsilon = 1e-6;
  if (flags.hidden > std::numeric_limits<std::int64_t>::max() / 4)
    throw ValueError("4 times --hidden-dim overflows 64 bits.");
  const std::int64_t wide = 4 * flags.hidden;
  Measurement measurement(flags.measure, {{'m', flags.words}, {'k', flags.hidden}, {'n', flags.hidden}, {'p', wide}});
  const DType type = measurement.type();
  if (reference::is_integer(type)) {
    throw ValueError(concat("--dtype is ", type, ", but layernorm needs a floating type for its normalised values."));
  }
  const auto hidden = static_cast<double>(flags.hidden);
  const double scale = 3 / std::sqrt(std::max(hidden, 1.0));
  Operand& x = measurement.random(type, "mk");
  Operand& w0 = measurement.random(type, "nk", "", scale);
  Operand& gamma = measurement.random(measurement.addend_type(), "n");
  Operand& beta = measurement.random(measurement.addend_type(), "n");
  Operand& w1 = measurement.random(type, "pn", "", scale);

  const auto call = [&](void* stream) {
    return Call::linear_layernorm_linear(x.array.view(), w0.array.view(), gamma.array.view(), w1.array.view(),
                                         {.beta = beta.array.view(),
                                          .eps = kEpsilon,
                                          .return_normalized = flags.all_results,
                                          .return_prenorm = flags.all_results,
                                          .return_stats = flags.all_results,
                                          .settings = measurement.settings(),
                                          .stream = stream});
  };
  const auto expected = [&] {
    const Field h = measurement.product(measurement.field(x), w0, "mn");
    const Field normalized = layer_norm(h, "n", kEpsilon) * measurement.field(gamma) + measurement.field(beta);
    return Fields{measurement.product(maybe_rounded(type, normalized), w1, "mp"), normalized, h, mean(h, "n"),
                  reciprocal_deviation(h, "n", kEpsilon)};
  };
  return measurement.run({.call = call,
                          .result_modes = {"mp", "mn", "mn", "m", "m"},
                          .result_order = order_of(flags.layout, "mp"),
                          .sampled_modes = "m",
                          .multiply_adds = 5 * static_cast<double>(flags.words) * hidden * hidden,
                          .expected = expected},
                         Report()
                             .add("first_product", concat(flags.words, "x", flags.hidden, "x", flags.hidden))
                             .add("second_product", concat(flags.words, "x", wide, "x", flags.hidden))
                             .add("dtype", concat(type)));
}

Report gett_command(const GettFlags& flags) {
  const std::string a_modes = reversed_modes(flags.modes_a, "--modeA");
  const std::string b_modes = reversed_modes(flags.modes_b, "--modeB");
  const std::string c_modes = reversed_modes(flags.modes_c, "--modeC");
  const std::map<char, std::int64_t> extents = parse_extents(flags.extents, a_modes + b_modes + c_modes);
  Measurement measurement(flags.measure, extents);
  const DType type = measurement.type();
  if (measurement.settings().out_types.empty() && reference::bytes_of(type) == 2)
    measurement.settings().out_types = {DType::kF32};
  Operand& a = measurement.random(type, a_modes);
  Operand& b = measurement.random(type, b_modes);
  const Combination combination(measurement, flags.alpha, flags.beta, c_modes);

  const std::string spec = concat(a_modes, ",", b_modes, "->", c_modes);
  const auto call = [&](void* stream) {
    EinsumOptions options{"alpha * acc", {{"alpha", flags.alpha}}, measurement.settings(), stream};
    if (combination.c != nullptr) {
      options.epilogue += " + beta * c[...]";
      options.inputs.insert(options.inputs.end(), {{"beta", flags.beta}, {"c", combination.c->array.view()}});
    }
    return Call::einsum(spec, {a.array.view(), b.array.view()}, options);
  };
  const auto expected = [&] {
    return Fields{combination.of(measurement, measurement.product(measurement.field(a), b, c_modes))};
  };
  return measurement.run({.call = call,
                          .result_modes = {c_modes},
                          .sampled_modes = c_modes,
                          .multiply_adds = product_of(extents),
                          .expected = expected},
                         Report().add("einsum", spec).add("dtype", concat(type)));
}

}  // namespace einfuse::cli
