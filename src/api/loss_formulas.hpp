// The parts of linear_cross_entropy's epilogues that its forward and backward passes share.
#pragma once

#include <string>

#include "einfuse/options.hpp"

namespace einfuse::api {

/// Which options are on. An option's value is an input of the epilogue, so that a new value compiles nothing.
struct LossFormulas {
  explicit LossFormulas(const LinearCrossEntropyOptions& options)
      : has_bias(options.bias.has_value()),
        caps(options.softcap.has_value()),
        has_temperature(options.temperature != 1),
        smooths(options.label_smoothing != 0),
        has_z_loss(options.z_loss != 0),
        weighs(options.weight_by_class.has_value()),
        averages(options.reduction == Reduction::kMean) {}

  /// Statements that name the logits `z`.
  [[nodiscard]] std::string logits() const {
    std::string text = has_bias ? "z = acc + bias[n]\n" : "z = acc\n";
    if (has_temperature) text += "z = z * (1 / temperature)\n";
    return caps ? text + "squashed = tanh(z * (1 / softcap)); z = softcap * squashed\n" : text;
  }

  /// After those: the gradient of the product, from that of `z`.
  [[nodiscard]] std::string through_logits(const std::string& gradient) const {
    return "(" + gradient + ")" + (caps ? " * (1 - squashed * squashed)" : "") +
           (has_temperature ? " * (1 / temperature)" : "");
  }

  /// A statement that names the weight of the target `t`, which is 0 in an ignored row.
  [[nodiscard]] std::string target_weight() const {
    return weighs ? "weight = where(t == ignore_index, 0, sum(where(index(n) == t, weight_by_class[n], 0.0), n))\n"
                  : "";
  }

  bool has_bias;
  bool caps;
  bool has_temperature;
  bool smooths;
  bool has_z_loss;
  bool weighs;
  bool averages;
};

}  // namespace einfuse::api
