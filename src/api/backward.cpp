#include "api/backward.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <ranges>

#include "api/slabs.hpp"
#include "core/letters.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "core/types.hpp"
#include "core/views.hpp"

namespace einfuse::api {
namespace {

using Link = Tape::Link;
using InputGradient = epilogue::Gradient::InputGradient;
/// For each axis of a view, the dimensions of an array that it walks. Several are a diagonal.
using Axes = std::vector<std::vector<int>>;

std::string letters_of(const std::vector<int>& modes) {
  std::string letters;
  for (const int mode : modes) letters += numbered_letter(mode);
  return letters;
}

/// Each axis has one of `modes`.
void add_to_axis(std::vector<int>& modes, Axes& axes, int mode, int dimension) {
  const auto axis = std::ranges::find(modes, mode) - modes.begin();
  if (axis == std::ssize(modes)) modes.push_back(mode);
  axes.resize(modes.size());
  axes[axis].push_back(dimension);
}

Part along(const Part& array, const Axes& axes) {
  std::vector<std::int64_t> extents;
  std::vector<std::int64_t> strides;
  for (const std::vector<int>& dimensions : axes) {
    extents.push_back(array.view().extents[dimensions.front()]);
    strides.push_back(0);
    for (const int dimension : dimensions) strides.back() += array.view().strides[dimension];
  }
  return array.viewed(std::move(extents), std::move(strides));
}

std::int64_t elements_of(const Part& array) {
  const std::vector<std::int64_t>& extents = array.view().extents;
  return std::accumulate(extents.begin(), extents.end(), std::int64_t{1}, std::multiplies());
}

bool is_identity(const Link& link) {
  const Contraction& contraction = link.fusion.contraction();
  return contraction.dimensions.size() == 1 && !contraction.has_selectors() &&
         contraction.dimensions[0] == epilogue::list_of(contraction.output_modes());
}

/// How the modes of one operand stand to the rest of its contraction.
struct OperandModes {
  OperandModes(const Link& link, std::size_t position, const std::vector<Part>& values) {
    const Contraction& contraction = link.fusion.contraction();
    // Another summand shares only output modes with it.
    std::vector<bool> elsewhere(contraction.rank());
    std::fill_n(elsewhere.begin(), contraction.output_rank, true);
    const Factor& factor = contraction.factor_of(static_cast<int>(position));
    for (const Factor& other : contraction.factors) {
      if (other.is_stack() && other.arrays == contraction.extents[other.stack_mode]) elsewhere[other.stack_mode] = true;
    }
    for (int operand = 0; operand < std::ssize(link.operands); ++operand) {
      if (operand != position && operand >= factor.first && operand < factor.first + factor.arrays) continue;
      const std::vector<int>& dimensions = contraction.dimensions[operand];
      for (int dimension = 0; dimension < std::ssize(dimensions); ++dimension) {
        const int mode = dimensions[dimension];
        // A dimension that broadcasts has no part in its mode.
        if (values[link.operands[operand]].view().extents[dimension] != contraction.extents[mode]) continue;
        if (operand != position) {
          elsewhere[mode] = true;
          continue;
        }
        add_to_axis(own, axes, mode, dimension);
      }
    }
    for (const int mode : own) {
      if (elsewhere[mode]) varying.push_back(mode);
    }
  }

  std::vector<int> own;
  Axes axes;                 ///< For each of those.
  std::vector<int> varying;  ///< The gradient is constant along the others, which no other array has.
};

class Deriver {
 public:
  explicit Deriver(const BackwardPass& pass)
      : writer_(pass.writer),
        tape_(pass.tape),
        values_(pass.values),
        gradients_(pass.gradients),
        slab_elements_(pass.slab_elements),
        begun_(values_.size()) {
    gradients_.resize(values_.size());
    for (std::size_t i = 0; i < pass.upstream.size(); ++i) {
      gradients_[tape_.results[i]] = pass.upstream[i];
      begun_[tape_.results[i]] = pass.upstream[i].has_value();
    }
  }

  void write() {
    for (const Link& link : std::views::reverse(tape_.links)) pass_through(link);
    for (std::size_t value = 0; value < values_.size(); ++value) {
      if (gradients_[value] && !begun_[value]) zero(*gradients_[value]);
    }
  }

 private:
  /// Where a step writes one share of a value's gradient.
  struct Share {
    Part array;
    bool adds = false;  ///< The array holds earlier shares.
  };

  /// Of the gradient of `acc`.
  struct Slab {
    Part array;
    int mode = 0;
    std::int64_t first = 0;
  };
  /// An operand's, while the slabs are written.
  struct SlabbedGradient {
    std::optional<Share> share;
    std::optional<Part> sum;  ///< Of the slabs so far, if the operand lacks their mode.
  };

  [[nodiscard]] bool is_wanted(int value) const { return tape_.values[value].gradient_type.has_value(); }
  [[nodiscard]] DType type_of(int value) const { return values_[value].view().type; }

  [[nodiscard]] DType product_type(const Link& link) const {
    std::vector<DType> types;
    for (int position = 0; position < std::ssize(link.operands); ++position) {
      if (!link.fusion.contraction().factor_of(position).selects()) types.push_back(type_of(link.operands[position]));
    }
    return types.empty() ? DType::kF32 : gradient_product_type(types);
  }

  [[nodiscard]] std::vector<std::string> wanted_inputs(const Link& link) const {
    std::vector<std::string> names;
    for (const int input : link.inputs) {
      if (is_wanted(input)) names.push_back(tape_.values[input].name);
    }
    return names;
  }

  [[nodiscard]] int input_named(const Link& link, const std::string& name) const {
    return *std::ranges::find(link.inputs, name,
                              [&](int input) -> const std::string& { return tape_.values[input].name; });
  }

  void zero(const Part& dense) {
    const Part all = dense.viewed({elements_of(dense)}, {1});
    writer_.add({"n->n", {writer_.blank(DType::kF32, all.view().extents)}, "broadcast(0.0, n)"}, {all});
  }

  const Part& gradient_of(int value) {
    std::optional<Part>& gradient = gradients_[value];
    if (!gradient) gradient = writer_.made(*tape_.values[value].gradient_type, values_[value].view().extents);
    return *gradient;
  }

  Share begin_share(int value, const Axes& axes) {
    const Part& whole = gradient_of(value);
    Share share{along(whole, axes), begun_[value]};
    if (!share.adds && elements_of(share.array) < elements_of(whole)) zero(whole);
    begun_[value] = true;
    return share;
  }

  /// Runs an einsum with one result, which has all of its output modes.
  void write_share(PartEinsum einsum, const Share& share) {
    if (share.adds) {
      einsum.epilogue += " + earlier[...]";
      einsum.inputs.emplace_back("earlier", share.array);
    }
    writer_.add(einsum, {share.array});
  }

  void pass_through(const Link& link) {
    if (std::ranges::none_of(link.results, [&](int result) { return begun_[result]; })) return;
    const bool reaches_operands = std::ranges::any_of(link.operands, [&](int value) { return is_wanted(value); });
    if (link.is_sequel && link.fusion.named_modes() != 0) {
      // Alone, the gradient of z takes one pass over each row; the inputs' column sums would break it into several.
      through_epilogue(link, {.accumulator = reaches_operands});
      through_epilogue(link, {.accumulator = false, .inputs = wanted_inputs(link)});
      return;
    }
    const std::optional<Part> of_accumulator =
        through_epilogue(link, {.accumulator = reaches_operands, .inputs = wanted_inputs(link)});
    if (!of_accumulator || is_identity(link)) return;
    // A weight comes first: its product is the last use of the layer's input, which can then be freed.
    for (std::size_t position = link.operands.size(); position-- > 0;) {
      if (is_wanted(link.operands[position])) through_product(link, position, *of_accumulator);
    }
  }

  /// Writes the gradients of the link's inputs, and returns that of `acc` unless it is zero, unwanted or already used
  /// up in slabs. If there is a `product`, it gives the gradient of the link's only result.
  std::optional<Part> through_epilogue(const Link& link, epilogue::GradientRequest request,
                                       std::optional<PartEinsum> product = {}) {
    const DType type = product_type(link);
    std::vector<DType> result_types;
    request.may_pass_upstream = !is_identity(link);
    for (const int result : link.results) {
      result_types.push_back(type_of(result));
      request.upstream.push_back(product || begun_[result]);
      if (begun_[result] && gradients_[result]->view().type != type) request.may_pass_upstream = false;
    }
    const auto derivative = link.fusion.gradient(std::move(request), result_types);
    std::optional<Part> of_accumulator;
    if (const int passed = derivative->accumulator_gradient_is_upstream; passed >= 0) {
      of_accumulator = gradients_[link.results[passed]];
    }
    if (derivative->epilogue.empty()) return of_accumulator;

    std::vector<Part> outputs;
    if (derivative->has_accumulator_gradient) {
      if (is_identity(link)) begun_[link.operands[0]] = true;
      of_accumulator =
          is_identity(link) ? gradient_of(link.operands[0]) : writer_.made(type, link.fusion.scope().extents);
      outputs.push_back(*of_accumulator);
    }
    // An input has a share for each way in which it is read, as in v[m] + v[n].
    std::vector<std::pair<Part, Share>> later_shares;
    std::vector<std::pair<Part, const InputGradient*>> to_scatter;
    for (const InputGradient& gradient : derivative->inputs) {
      const int input = input_named(link, gradient.name);
      if (!gradient.modes.empty()) {
        outputs.push_back(to_scatter.emplace_back(unscattered(link, gradient), &gradient).first);
        continue;
      }
      const Share share = begin_share(input, axes_of(values_[input].view(), gradient.axes));
      outputs.push_back(share.adds ? writer_.made(share.array.view().type, share.array.view().extents) : share.array);
      if (share.adds) later_shares.emplace_back(outputs.back(), share);
    }
    const PartEinsum einsum = einsum_of(link, *derivative, std::move(product));
    if (derivative->has_accumulator_gradient && through_slabs(link, einsum, outputs)) {
      of_accumulator.reset();
    } else {
      writer_.add(einsum, outputs);
    }
    for (const auto& [part, share] : later_shares) write_share({"...->...", {part}, "acc"}, share);
    for (const auto& [part, gradient] : to_scatter) scatter(link, *gradient, part);
    return of_accumulator;
  }

  /// For the gradient of an input that has fixed modes, as the epilogue's derivative gives it.
  Part unscattered(const Link& link, const InputGradient& gradient) {
    std::vector<std::int64_t> extents;
    for (const int mode : link.fusion.expression().dimensions_of(gradient.result_modes))
      extents.push_back(link.fusion.expression().extent_in(link.fusion.scope(), mode));
    return writer_.made(*tape_.values[input_named(link, gradient.name)].gradient_type, extents);
  }

  /// Its product with the selectors that fix the input's modes is the input's gradient.
  void scatter(const Link& link, const InputGradient& gradient, const Part& of_elements) {
    const Contraction& contraction = link.fusion.contraction();
    const int input = input_named(link, gradient.name);
    // Ranked modes have the numbers of summed ones, so they take letters beyond those.
    const auto lettered = [&](int mode) { return mode < contraction.output_rank ? mode : mode + contraction.rank(); };
    std::vector<int> modes = link.fusion.expression().dimensions_of(gradient.result_modes);
    std::ranges::transform(modes, modes.begin(), lettered);
    PartEinsum product{letters_of(modes), {of_elements}};
    Axes axes;
    std::vector<int> own;
    for (int dimension = 0; dimension < std::ssize(gradient.modes); ++dimension) {
      int mode = gradient.modes[dimension];
      if (mode < 0) {
        const int selector = link.fusion.scope().fixed[epilogue::fixed_mode(mode)].selector;
        const std::vector<int>& dimensions = contraction.dimensions[selector];
        if (std::ranges::count(own, dimensions.back()) == 0) {
          product.spec += concat(",", text_of(contraction.factor_of(selector).mark), letters_of(dimensions));
          product.operands.push_back(values_[link.operands[selector]]);
        }
        mode = dimensions.back();
      } else {
        mode = lettered(mode);
      }
      if (values_[input].view().extents[dimension] != 1) add_to_axis(own, axes, mode, dimension);
    }
    product.spec += "->" + letters_of(own);
    product.epilogue = "acc";
    write_share(std::move(product), begin_share(input, axes));
  }

  static Axes axes_of(const ConstView& input, const std::vector<int>& result_axes) {
    Axes axes;
    auto axis = result_axes.begin();
    for (int dimension = 0; dimension < std::ssize(input.extents); ++dimension) {
      if (input.extents[dimension] == 1) continue;
      axes.resize(std::max<std::size_t>(axes.size(), *axis + 1));
      axes[*axis++].push_back(dimension);
    }
    return axes;
  }

  [[nodiscard]] PartEinsum einsum_of(const Link& link, const epilogue::Gradient& derivative,
                                     std::optional<PartEinsum> product) const {
    PartEinsum einsum;
    if (product) {
      einsum = std::move(*product);
      if (derivative.needs_accumulator)
        einsum.inputs.emplace_back(derivative.accumulator_name, values_[link.operands[0]]);
    } else if (derivative.needs_accumulator || derivative.needs_selectors) {
      einsum.spec = link.spec;
      for (const int operand : link.operands) einsum.operands.push_back(values_[operand]);
    } else {
      const std::string modes = link.fusion.output_subscripts();
      einsum = {concat(modes, "->", modes), {writer_.blank(product_type(link), link.fusion.scope().extents)}};
    }
    einsum.epilogue = derivative.epilogue;
    for (const std::string& name : derivative.forward_inputs) {
      einsum.inputs.emplace_back(name, values_[input_named(link, name)]);
    }
    for (std::size_t i = 0; i < link.results.size(); ++i) {
      const std::string& name = derivative.upstream_names[i];
      if (!name.empty()) einsum.inputs.emplace_back(name, *gradients_[link.results[i]]);
    }
    return einsum;
  }

  static Part conjugate_of(const Part& array) { return {conj(array.view()), array.place}; }

  /// The pointwise sequel whose only result is this value, if its derivative can be the epilogue of a product.
  [[nodiscard]] const Link* pointwise_source(int value, DType type) const {
    const auto gives_value = [&](const Link& link) { return link.results.size() == 1 && link.results[0] == value; };
    const auto source = std::ranges::find_if(tape_.links, gives_value);
    if (source == tape_.links.end() || !source->is_sequel || source->fusion.named_modes() != 0) return nullptr;
    return !is_complex(type) && type_of(value) == type && type_of(source->operands[0]) == type ? &*source : nullptr;
  }

  /// The modes along which the gradient of `acc` is worth making in slabs, the longest first. That is where it is large
  /// beside the results, and beside the operands' gradients that the slabs add up.
  [[nodiscard]] std::vector<int> slab_modes(const Link& link, std::int64_t elements) const {
    constexpr int kLeastGain = 8;
    const Contraction& contraction = link.fusion.contraction();
    const auto is_large = [&](int value) { return elements_of(values_[value]) > elements / kLeastGain; };
    if (contraction.has_stacks() || contraction.has_selectors() || contraction.summands() > 1) return {};
    if (contraction.rank() > limits::kModes) return {};
    if (link.operands.size() != 2 || elements / 2 <= slab_elements_ || is_complex(product_type(link))) return {};
    if (std::ranges::any_of(link.results, is_large)) return {};
    ModeSet modes = contraction.output_modes();
    for (std::size_t position = 0; position < link.operands.size(); ++position) {
      const std::vector<int>& dimensions = contraction.dimensions[position];
      if (OperandModes(link, position, values_).varying != dimensions) return {};
      const int value = link.operands[position];
      if (is_wanted(value) && is_large(value)) modes &= epilogue::set_of(dimensions);
    }
    std::vector<int> sorted = epilogue::list_of(modes);
    std::ranges::stable_sort(sorted, std::greater{}, [&](int mode) { return contraction.extents[mode]; });
    return sorted;
  }

  /// Runs the derivative, whose first output is the gradient of `acc`, and the operands' products, slab by slab. False,
  /// with nothing written, if that gains nothing or cannot be done.
  bool through_slabs(const Link& link, const PartEinsum& derivative, const std::vector<Part>& outputs) {
    const std::int64_t elements = elements_of(outputs.front());
    for (const int mode : slab_modes(link, elements)) {
      const std::int64_t extent = link.fusion.scope().extents[mode];
      const std::int64_t width = slab_width(extent, elements / extent, slab_elements_);
      std::array<SlabbedGradient, 2> gradients;
      const auto consume = [&](const Part& slab, std::int64_t first) {
        for (std::size_t position = gradients.size(); position-- > 0;) {
          if (is_wanted(link.operands[position])) add_slab(link, position, {slab, mode, first}, gradients.at(position));
        }
      };
      if (width < extent && write_in_slabs(writer_, derivative, product_type(link),
                                           {outputs.begin() + 1, outputs.end()}, mode, width, consume))
        return true;
    }
    return false;
  }

  void add_slab(const Link& link, std::size_t position, const Slab& slab, SlabbedGradient& gradient) {
    const Contraction& contraction = link.fusion.contraction();
    const std::vector<int>& own = contraction.dimensions[position];
    const std::int64_t count = slab.array.view().extents[slab.mode];
    if (!gradient.share)
      gradient.share = begin_share(link.operands[position], OperandModes(link, position, values_).axes);
    PartEinsum product = product_for(link, position, slab.array);
    product.spec += letters_of(own);
    product.epilogue = "acc";
    product.operands[1] =
        slab_of(product.operands[1], contraction.dimensions[1 - position], slab.mode, slab.first, count);
    Share share = *gradient.share;
    if (std::ranges::count(own, slab.mode) != 0) {
      share.array = slab_of(share.array, own, slab.mode, slab.first, count);
      return write_share(std::move(product), share);
    }
    // Only the last slab's product rounds to the gradient's type.
    if (gradient.sum) {
      product.epilogue += " + sum[...]";
      product.inputs.emplace_back("sum", *gradient.sum);
    } else {
      gradient.sum = writer_.made(promote(product_type(link), DType::kF32), share.array.view().extents);
    }
    const bool is_last = slab.first + count == contraction.extents[slab.mode];
    write_share(std::move(product), is_last ? share : Share{*gradient.sum});
  }

  /// One array's gradient is that of `acc` times the other factors of its summand. In a stack, it meets them only at
  /// its own position. The spec still lacks its output.
  PartEinsum product_for(const Link& link, std::size_t position, const Part& of_accumulator) {
    const Contraction& contraction = link.fusion.contraction();
    const Factor& own = contraction.factor_of(static_cast<int>(position));
    const int member = static_cast<int>(position) - own.first;
    const int fixed = own.arrays > 1 ? own.stack_mode : Factor::kNoStack;
    const std::vector<int> output = epilogue::list_of(contraction.output_modes());
    PartEinsum product{letters_of(output), {slab_of(of_accumulator, output, fixed, member, 1)}};
    for (Factor other : contraction.factors) {
      if (other.summand != own.summand || other.first == own.first) continue;
      if (other.arrays > 1 && other.stack_mode == fixed) other = {.first = other.first + member};
      const std::vector<int>& dimensions = contraction.dimensions[other.first];
      product.spec += other.is_stack() ? concat(",[", other.arrays, "]", letters_of({other.stack_mode})) : ",";
      product.spec += concat(text_of(other.mark), letters_of(dimensions));
      for (int array = other.first; array < other.first + other.arrays; ++array)
        product.operands.push_back(conjugate_of(slab_of(values_[link.operands[array]], dimensions, fixed, member, 1)));
    }
    product.spec += "->";
    return product;
  }

  void through_product(const Link& link, std::size_t position, const Part& of_accumulator) {
    const Contraction& contraction = link.fusion.contraction();
    const int value = link.operands[position];
    const DType type = product_type(link);
    PartEinsum product = product_for(link, position, of_accumulator);
    OperandModes modes(link, position, values_);
    const Link* source = pointwise_source(value, type);
    if (source != nullptr && modes.varying == contraction.dimensions[position]) {
      epilogue::GradientRequest request{.accumulator = is_wanted(source->operands[0]),
                                        .inputs = wanted_inputs(*source)};
      for (const int mode : modes.varying) request.product_modes.push_back(numbered_letter(mode));
      product.spec += letters_of(modes.varying);
      through_epilogue(*source, std::move(request), std::move(product));
      return;
    }

    product.epilogue = is_complex(type) && !is_complex(type_of(value)) ? "real(acc)" : "acc";
    product.spec += letters_of(modes.varying);
    const Share share = begin_share(value, modes.axes);
    if (modes.varying == modes.own) return write_share(std::move(product), share);
    std::vector<std::int64_t> extents;
    for (const int mode : modes.varying) extents.push_back(contraction.extents[mode]);
    const Part compact = writer_.made(share.array.view().type, extents);
    writer_.add(product, {compact});
    std::vector<std::int64_t> strides;
    for (const int mode : modes.own) {
      const auto axis = std::ranges::find(modes.varying, mode) - modes.varying.begin();
      strides.push_back(axis < std::ssize(modes.varying) ? compact.view().strides[axis] : 0);
    }
    write_share({"...->...", {compact.viewed(share.array.view().extents, strides)}, "acc"}, share);
  }

  RoutineWriter& writer_;
  const Tape& tape_;
  const std::vector<Part>& values_;
  std::vector<std::optional<Part>> gradients_;
  std::int64_t slab_elements_;
  std::vector<bool> begun_;  ///< Whether each value's gradient has a share so far.
};

}  // namespace

void write_derived_backward(const BackwardPass& pass) { Deriver(pass).write(); }

}  // namespace einfuse::api
