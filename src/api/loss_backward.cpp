#include "api/loss_backward.hpp"

#include <algorithm>
#include <iterator>

#include "api/backward.hpp"
#include "api/slabs.hpp"
#include "core/text.hpp"
#include "core/types.hpp"
#include "core/views.hpp"

namespace einfuse::api {
namespace {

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

using Inputs = std::vector<std::pair<std::string, Part>>;

/// Those of the call's arguments that it has.
Inputs arguments_named(const BackwardPass& pass, std::initializer_list<const char*> names) {
  Inputs found;
  for (const char* name : names) {
    if (const Argument argument(pass, name); argument.value) found.emplace_back(name, *argument.value);
  }
  return found;
}

/// The gradient of a row's logits is `share` times their softmax, less `pull` at the target, and less `spread` times
/// each class's weight. An ignored row has no pull, and one whose target is no class has NaN.
Inputs write_row_factors(const BackwardPass& pass, const LossFormulas& formulas, DType type, std::int64_t classes) {
  const Part target = *Argument(pass, "target").value;
  const std::vector<std::int64_t>& rows = target.view().extents;
  std::vector<std::int64_t> extents = rows;
  extents.push_back(formulas.weighs ? classes : 1);
  PartEinsum einsum{"...n->...n", {pass.writer.blank(type, extents)}};
  einsum.inputs = arguments_named(pass, {"ignore_index", "label_smoothing", "z_loss", "weight_by_class"});
  einsum.inputs.emplace_back("classes", Part{classes});
  std::vector<std::string> modes;
  for (std::size_t mode = 0; mode < rows.size(); ++mode) modes.push_back(concat('_', mode));
  const auto read = [&](const std::string& name, const Part& part) {
    einsum.inputs.emplace_back(name, part);
    const bool is_scalar = part.value.array() == nullptr || part.view().extents.empty();
    return is_scalar ? name : concat(name, "[", join(modes, ", "), "]");
  };

  std::string& text = einsum.epilogue;
  text = concat("t = ", read("target", target), "\n", formulas.target_weight());
  text += concat("each = ", read("of_loss", pass.upstream[0].value_or(Part{0.0})));
  if (formulas.averages) text += formulas.weighs ? " / sum(weight)" : " / sum(t != ignore_index)";
  text += "\neach = where(t == ignore_index, 0, where(t >= 0 & t < classes, each, inf - inf))\n";
  text += concat("pull = each", formulas.weighs ? " * weight" : "", formulas.smooths ? " * (1 - label_smoothing)" : "");
  std::string more;
  if (formulas.smooths)
    more += concat(" + each * label_smoothing", formulas.weighs ? " * mean(weight_by_class[n], n)" : "");
  if (formulas.has_z_loss) {
    const std::string excess = read("excess", pass.values[pass.tape.results.end()[-2]]);
    more +=
        concat(" + each * 2 * z_loss * (", excess, " + ", read("shift", pass.values[pass.tape.results.back()]), ")");
  }
  if (pass.upstream[1]) more += concat(" + ", read("of_total", *pass.upstream[1]));

  std::vector<Part> outputs;
  const auto result = [&](const std::string& value) {
    text += concat(outputs.empty() ? "\nreturn " : ", ", value);
    return as_column(outputs.emplace_back(pass.writer.made(type, rows)));
  };
  const Part pull = result("pull");
  Inputs factors{{"share", more.empty() ? pull : result("pull" + more)}, {"pull", pull}};
  if (formulas.smooths) factors.emplace_back("spread", result("each * label_smoothing / classes"));
  pass.writer.add(einsum, outputs);
  return factors;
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

  Inputs of_rows = write_row_factors(pass, formulas, sum_type, classes);
  of_rows.emplace_back("excess", as_column(pass.values[pass.tape.results.end()[-2]]));
  of_rows.emplace_back("shift", as_column(pass.values[pass.tape.results.back()]));
  of_rows.emplace_back("target", as_column(target));
  std::ranges::copy(arguments_named(pass, {"softcap", "temperature"}), std::back_inserter(of_rows));
  const std::optional<Part> by_class = formulas.smooths ? Argument(pass, "weight_by_class").value : std::nullopt;
  const std::string epilogue =
      formulas.logits() +
      formulas.through_logits(concat(
          "share[...] * exp(z - shift[...] - excess[...]) - where(index(n) + first == target[...], pull[...], 0)",
          formulas.smooths ? " - spread[...]" : "", by_class ? " * weight_by_class[n]" : ""));

  std::vector<std::int64_t> extents = target.view().extents;
  const std::int64_t width = slab_width(classes, checked_count(extents, 1, "target"), pass.slab_elements);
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
    if (by_class) logits.inputs.emplace_back("weight_by_class", by_class->narrowed(0, first, count));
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
