#include "api/mixture.hpp"

#include <array>

#include "api/recipe.hpp"
#include "core/quoting.hpp"
#include "core/text.hpp"
#include "core/types.hpp"
#include "core/views.hpp"
#include "problem/fusion.hpp"
#include "problem/products.hpp"
#include "problem/quantized.hpp"
#include "problem/router.hpp"
#include "problem/selectors.hpp"

namespace einfuse::api {
namespace mixture {
namespace {

using Placed = Fusion::Placed;

DType product_type(const ConstView& a, const ConstView& b) {
  return result_type_of(operand_type_of(std::array{&a, &b}));
}

/// (E, 2N, K) as (E, 2, N, K). There is none if a block of scales has rows of both halves and does not cover them.
std::optional<ConstView> in_halves(ConstView view) {
  const auto halve = [](ConstView& array) {
    const std::int64_t half = (array.extents[1] + 1) / 2;
    array.extents = {array.extents[0], array.extents[1] == 1 ? 1 : 2, half, array.extents[2]};
    array.strides.insert(array.strides.begin() + 1, half * array.strides[1]);
  };
  halve(view);
  if (!view.quantization) return view;
  Quantization quantization = *std::exchange(view.quantization, nullptr);
  const bool is_whole = quantization.scales.extents[1] == 1;
  if (!is_whole && view.extents[2] % quantization.block[1] != 0) return std::nullopt;
  quantization.block.insert(quantization.block.begin() + 1, is_whole ? 2 : 1);
  halve(quantization.scales);
  if (quantization.zeros) halve(*quantization.zeros);
  return quantized(view, quantization);
}

class Forward {
 public:
  Forward(Program& program, const Description& call, const std::vector<ConstView>& outputs)
      : program_(program), call_(call), outputs_(outputs) {}

  void write(const std::string& activation) {
    const auto [tokens, choices] = std::array{extent(kExperts, 0), extent(kExperts, 1)};
    const std::int64_t rows = tokens * choices;
    const auto [experts, features, hidden] = std::array{extent(kDown, 0), extent(kDown, 1), extent(kDown, 2)};
    const Placed token = kept(kTokens, DType::kI32, {rows});
    const Placed place = kept(kPlaces, DType::kI32, {tokens, choices});
    const Placed ends = kept(kEnds, DType::kI32, {experts});
    sort(token, place, ends);
    const Placed groups{ends.buffer, segments(ends.view, rows)};

    const DType type = product_type(argument(kX).view, argument(kGateUp).view);
    std::vector<Placed> results{temporary(type, {rows, hidden})};
    std::string gated = concat("return ", activated(activation, "acc[g=0]"), " * acc[g=1]");
    if (outputs_.size() > kProjections) {
      results.push_back(kept(kProjections, type, {rows, 2, hidden}));
      gated += ", acc";
    }
    std::vector<Placed> operands{groups, {token.buffer, one_hot(token.view, tokens)}, argument(kX), argument(kGateUp)};
    if (std::optional<ConstView> halves = in_halves(operands.back().view)) {
      operands.back().view = std::move(*halves);
      add("[segments]me,[rows]mt,tk,egnk->mgn", operands, gated, results);
    } else {
      Placed both = temporary(computing_type_of(type), {rows, 2 * hidden});
      add("[segments]me,[rows]mt,tk,enk->mn", operands, "", {both});
      both.view.extents = {rows, 2, hidden};
      add("mgn->mgn", {both}, gated, results);
    }

    const Placed each = temporary(product_type({.type = type}, argument(kDown).view), {rows, features});
    add("[segments]me,mn,ekn->mk", {groups, results.front(), argument(kDown)}, "", {each});
    add("[one_hot]tjm,tj,mk->tk", {{place.buffer, one_hot(place.view, rows)}, argument(kWeights), each}, "",
        {{buffer_of(kOutput), outputs_[kOutput]}});
  }

 private:
  [[nodiscard]] Placed argument(Argument which) const {
    const int position = position_of(which, call_.arguments);
    return {position, *call_.arguments[position].value.array()};
  }
  [[nodiscard]] std::int64_t extent(Argument which, int dimension) const {
    return shape_of(argument(which).view)[dimension];
  }
  [[nodiscard]] int buffer_of(Result result) const { return static_cast<int>(call_.arguments.size()) + result; }

  Placed temporary(DType type, std::vector<std::int64_t> extents) {
    const std::int64_t elements = checked_count(extents, size_of(type), "the experts' rows");
    return {program_.buffers.add_temporary(elements * size_of(type)), {.type = type, .extents = std::move(extents)}};
  }

  /// A dense array, which is an output if the call trains.
  Placed kept(Result result, DType type, std::vector<std::int64_t> extents) {
    if (result >= outputs_.size()) return temporary(type, std::move(extents));
    return {buffer_of(result), {.type = type, .extents = std::move(extents)}};
  }

  void sort(const Placed& token, const Placed& place, const Placed& ends) {
    const ConstView chosen = normalized(one_hot(argument(kExperts).view, extent(kDown, 0)), "experts");
    if (is_empty(place.view.extents)) {
      add("e->e", {ends}, "broadcast(0, e)", {ends});
      return;
    }
    program_.requirements.push_back(requirement_of(Mark::kOneHot, "experts", argument(kExperts).buffer, chosen));
    const std::array shapes{OperandShape{"experts", chosen.extents}};
    const Contraction contraction = with_flat_modes(read_spec("[one_hot]tje->tje", shapes));
    const Problem blank = blank_problem(contraction, call_.settings.precision, false);
    const auto integers = [](const Placed& array) { return Tensor{.buffer = array.buffer, .type = DType::kI32}; };
    Sorting sorting;
    sorting.order = integers(kept(kOrder, DType::kI32, token.view.extents));
    sorting.ends = integers(ends);
    sorting.places = integers(place);
    sorting.quotients = integers(token);
    sorting.divisor = extent(kExperts, 1);
    append_sorting(program_, blank, operand_of(contraction, 0, argument(kExperts).buffer, chosen, blank.extents),
                   sorting);
  }

  void add(std::string_view spec, const std::vector<Placed>& operands, const std::string& epilogue,
           const std::vector<Placed>& results) {
    const auto normal = [](const Placed& array) { return Placed{array.buffer, normalized(array.view, "an array")}; };
    Fusion::Memory memory{.are_checked = true};
    std::vector<Input> inputs;
    for (const Placed& operand : operands)
      inputs.push_back({"an array", memory.operands.emplace_back(normal(operand)).view});
    for (const Placed& result : results) memory.stores.emplace_back(memory.stores.size(), normal(result));
    Fusion(spec, inputs, {epilogue, true}, {}).append_to(program_, memory, call_.settings);
  }

  Program& program_;
  const Description& call_;
  const std::vector<ConstView>& outputs_;
};

void check_shape(std::string_view name, const ConstView& view, const std::vector<std::int64_t>& wanted,
                 std::string_view reason) {
  if (shape_of(view) == wanted) return;
  throw ValueError(
      concat(name, " is ", shape_text(shape_of(view)), ", but must be ", shape_text(wanted), ": ", reason, "."));
}

void check_arguments(const Description& call) {
  const auto view = [&](Argument which) -> const ConstView& {
    return *call.arguments[position_of(which, call.arguments)].value.array();
  };
  check_rank("x", view(kX), view(kX).extents.size() == 2, "(tokens, K)");
  check_rank("down", view(kDown), view(kDown).extents.size() == 3, "(experts, K, N)");
  check_rank("experts", view(kExperts), view(kExperts).extents.size() == 2, "(tokens, choices)");
  const auto [tokens, features] = std::array{view(kX).extents[0], shape_of(view(kX))[1]};
  const auto [experts, hidden] = std::array{view(kDown).extents[0], shape_of(view(kDown))[2]};
  if (experts == 0) throw ValueError("down has no expert.");
  check_shape("down", view(kDown), {experts, features, hidden}, "it is (experts, K, N), and x is (tokens, K)");
  check_shape("gate_up", view(kGateUp), {experts, 2 * hidden, features},
              "it is (experts, 2N, K), and down is (experts, K, N)");
  check_shape("experts", view(kExperts), {tokens, view(kExperts).extents[1]}, "it has a row for each token of x");
  check_shape("weights", view(kWeights), view(kExperts).extents, "it has a number for each of `experts`");
  for (const Argument which : {kX, kGateUp, kDown, kExperts, kWeights}) {
    const DType type = view(which).type;
    const bool is_index = which == kExperts;
    const std::string_view name = kNames.at(which);
    if (view(which).quantization && !is_index) continue;
    if (is_index ? type == DType::kI32 || type == DType::kI64 : is_floating(type) && !is_complex(type)) continue;
    throw TypeError(concat(name, " is ", type, "; it must be ", is_index ? "i32 or i64." : "of a real floating type."));
  }
}

}  // namespace
}  // namespace mixture

Call mixture_of_experts(const ConstView& x, const ConstView& gate_up, const ConstView& down, const ConstView& experts,
                        const ConstView& weights, const MixtureOfExpertsOptions& options, bool trains) {
  using enum mixture::Argument;
  return Call(Recipe::describe("mixture_of_experts", options, [&](Recipe& recipe) {
    std::vector<int> at;
    for (const ConstView* array : {&x, &gate_up, &down, &experts, &weights})
      at.push_back(recipe.add(mixture::kNames.at(at.size()), *array));
    Description& call = recipe.description();
    mixture::check_arguments(call);
    call.forward = [activation = options.activation](Program& program, const Description& described,
                                                     const std::vector<ConstView>& outputs) {
      mixture::Forward(program, described, outputs).write(activation);
    };
    if (trains) {
      const std::string_view type = name_of(mixture::product_type(x, gate_up));
      const std::string_view choices = "i32(broadcast(0, t, j)), ";
      recipe.add_stage(
          {"tj,enk->tjen",
           {at[kWeights], at[kGateUp]},
           concat("return ", type, "(broadcast(0.0, t, j, n)), ", choices, choices, choices, "i32(broadcast(0, e))")});
      call.stages.front().statistics = mixture::kEnds;
      call.backward = mixture::Backward{options.activation};
      call.kept_results = mixture::kEnds;
    }
    // The activation stands here since the stages tell plans apart.
    recipe.add_stage({"tk,enk,ekh->tk", {at[kX], at[kGateUp], at[kDown]}, activated(options.activation, "acc")});
  }));
}

}  // namespace einfuse::api

einfuse::Call einfuse::Call::mixture_of_experts(const ConstView& x, const ConstView& gate_up, const ConstView& down,
                                                const ConstView& experts, const ConstView& weights,
                                                const MixtureOfExpertsOptions& options) {
  return api::mixture_of_experts(x, gate_up, down, experts, weights, options, false);
}
