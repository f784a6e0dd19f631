#include "api/loss_backward.hpp"

#include <algorithm>

#include "api/backward.hpp"
#include "core/integers.hpp"
#include "core/text.hpp"
#include "core/types.hpp"
#include "core/views.hpp"

namespace einfuse::api {
namespace {

/// A slab is a whole number of the widest tiles.
constexpr std::int64_t kSlabGranule = 256;

/// One of the call's arguments, and its gradient. Either may be absent.
struct Argument {
  Argument(const BackwardPass& pass, std::string_view name) {
    for (std::size_t i = 0; i < pass.gradients.size(); ++i) {
      if (pass.tape.values[i].name != name) continue;
      value = pass.values[i];
      gradient = pass.gradients[i];
    }
  }

  std::optional<Part> value;
  std::optional<Part> gradient;
};

/// A number for each row, with a last dimension that broadcasts along the classes.
Part as_column(const Part& rows) {
  ConstView view = rows.view();
  view.extents.push_back(1);
  view.strides.push_back(0);
  return rows.viewed(std::move(view.extents), std::move(view.strides));
}

/// The gradient of a row's logits is `share` times their softmax, less `pull` at the target.
struct RowFactors {
  Part share;
  Part pull;
};

/// An ignored row has no pull, and one whose target is no class has NaN.
RowFactors write_row_factors(const BackwardPass& pass, Reduction reduction, DType type, std::int64_t classes) {
  const Part target = *Argument(pass, "target").value;
  const std::vector<std::int64_t>& rows = target.view().extents;
  PartEinsum einsum{"...->...", {pass.writer.blank(type, rows)}};
  einsum.inputs = {{"target", target},
                   {"ignore_index", *Argument(pass, "ignore_index").value},
                   {"classes", {classes}},
                   {"of_loss", pass.upstream[0].value_or(Part{0.0})}};
  const std::string_view count = reduction == Reduction::kMean ? " / sum(t != ignore_index)" : "";
  einsum.epilogue =
      concat("t = target[...]; each = of_loss[...]", count,
             "; pull = where(t == ignore_index, 0, where(t >= 0 & t < classes, each, inf - inf))\n", "return pull");
  std::vector<Part> outputs{pass.writer.made(type, rows)};
  if (pass.upstream[1]) {
    einsum.inputs.emplace_back("of_excess", *pass.upstream[1]);
    einsum.epilogue += ", pull + of_excess[...]";
    outputs.push_back(pass.writer.made(type, rows));
  }
  pass.writer.add(einsum, outputs);
  return {outputs.back(), outputs.front()};
}

}  // namespace

void LossBackward::operator()(const BackwardPass& pass) const {
  RoutineWriter& writer = pass.writer;
  const Argument x(pass, "x");
  const Argument weight(pass, "weight");
  const Argument bias(pass, "bias");
  const Part target = *Argument(pass, "target").value;
  const DType type = gradient_product_type({x.value->view().type, weight.value->view().type});
  const DType sum_type = promote(type, DType::kF32);
  const std::int64_t classes = weight.value->view().extents[0];

  const auto [share, pull] = write_row_factors(pass, reduction, sum_type, classes);
  const std::vector<std::pair<std::string, Part>> of_rows{{"share", as_column(share)},
                                                          {"pull", as_column(pull)},
                                                          {"excess", as_column(pass.values[pass.tape.results[1]])},
                                                          {"shift", as_column(pass.values[pass.tape.results[2]])},
                                                          {"target", as_column(target)}};
  const std::string epilogue =
      concat("share[...] * exp(acc", bias.value ? " + bias[n]" : "",
             " - shift[...] - excess[...]) - where(index(n) + first == target[...], pull[...], 0)");

  std::vector<std::int64_t> extents = target.view().extents;
  const std::int64_t fitting = slab_elements / checked_count(extents, 1, "target") / kSlabGranule * kSlabGranule;
  const std::int64_t width = std::max(kSlabGranule, std::min(fitting, round_up(classes, kSlabGranule)));
  extents.push_back(width);
  const Part memory = writer.made(type, extents);
  const Part sum = writer.made(sum_type, x.value->view().extents);

  for (std::int64_t first = 0; first < std::max<std::int64_t>(classes, 1); first += width) {
    const std::int64_t count = std::min(width, classes - first);
    const Part slab = memory.narrowed(extents.size() - 1, 0, count);
    const Part weights = weight.value->narrowed(0, first, count);
    PartEinsum logits{"...k,nk->...n", {*x.value, weights}, epilogue, {{"first", {first}}}};
    logits.inputs.insert(logits.inputs.end(), of_rows.begin(), of_rows.end());
    const bool bias_varies = bias.value && bias.value->view().extents[0] == classes;
    if (bias.value)
      logits.inputs.emplace_back("bias", bias_varies ? bias.value->narrowed(0, first, count) : *bias.value);
    writer.add(logits, {slab});

    // Each of these sums over the slabs, and only the last slab's product rounds to the gradient's type.
    const auto add_to = [&](PartEinsum einsum, const Part& so_far, const Part& gradient) {
      if (first > 0) {
        einsum.epilogue = "acc + c[...]";
        einsum.inputs.emplace_back("c", so_far);
      }
      writer.add(einsum, {first + width >= classes ? gradient : so_far});
    };
    if (weight.gradient) writer.add({"...n,...k->nk", {slab, *x.value}}, {weight.gradient->narrowed(0, first, count)});
    if (bias.gradient && bias_varies) writer.add({"...n->n", {slab}}, {bias.gradient->narrowed(0, first, count)});
    if (bias.gradient && !bias_varies)
      add_to({"...->", {slab}}, bias.gradient->viewed({}, {}), bias.gradient->viewed({}, {}));
    if (x.gradient) add_to({"...n,nk->...k", {slab, weights}}, sum, *x.gradient);
  }
}

}  // namespace einfuse::api
