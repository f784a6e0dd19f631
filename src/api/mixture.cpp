#include "api/mixture.hpp"

#include <array>

#include "api/recipe.hpp"
#include "core/quoting.hpp"
#include "core/text.hpp"
#include "core/types.hpp"
#include "core/views.hpp"
#include "problem/fusion.hpp"
#include "problem/products.hpp"
#include "problem/router.hpp"
#include "problem/selectors.hpp"

namespace einfuse::api {
namespace mixture {
namespace {

using Placed = Fusion::Placed;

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

    Placed gate_up = argument(kGateUp);
    const std::vector<std::int64_t> strides = gate_up.view.strides;
    gate_up.view.extents = {experts, 2, hidden, features};
    gate_up.view.strides = {strides[0], hidden * strides[1], strides[1], strides[2]};
    const DType type = result_type_of(promote(argument(kX).view.type, gate_up.view.type));
    std::vector<Placed> results{temporary(type, {rows, hidden})};
    std::string gated = concat("return ", activated(activation, "acc[g=0]"), " * acc[g=1]");
    if (outputs_.size() > kProjections) {
      results.push_back(kept(kProjections, type, {rows, 2, hidden}));
      gated += ", acc";
    }
    add("[segments]me,[rows]mt,tk,egnk->mgn",
        {groups, {token.buffer, one_hot(token.view, tokens)}, argument(kX), gate_up}, gated, results);

    const Placed each = temporary(result_type_of(promote(type, argument(kDown).view.type)), {rows, features});
    add("[segments]me,mn,ekn->mk", {groups, results.front(), argument(kDown)}, "", {each});
    add("[one_hot]tjm,tj,mk->tk", {{place.buffer, one_hot(place.view, rows)}, argument(kWeights), each}, "",
        {{buffer_of(kOutput), outputs_[kOutput]}});
  }

 private:
  [[nodiscard]] Placed argument(Argument position) const {
    return {position, *call_.arguments[position].value.array()};
  }
  [[nodiscard]] std::int64_t extent(Argument position, int dimension) const {
    return call_.arguments[position].value.array()->extents[dimension];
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
    program_.requirements.push_back(requirement_of(Mark::kOneHot, "experts", kExperts, chosen));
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
    append_sorting(program_, blank, operand_of(contraction, 0, kExperts, chosen, blank.extents), sorting);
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
  if (view.extents == wanted) return;
  throw ValueError(
      concat(name, " is ", shape_text(view.extents), ", but must be ", shape_text(wanted), ": ", reason, "."));
}

void check_arguments(const Description& call) {
  const auto view = [&](Argument position) -> const ConstView& { return *call.arguments[position].value.array(); };
  check_rank("x", view(kX), view(kX).extents.size() == 2, "(tokens, K)");
  check_rank("down", view(kDown), view(kDown).extents.size() == 3, "(experts, K, N)");
  check_rank("experts", view(kExperts), view(kExperts).extents.size() == 2, "(tokens, choices)");
  const auto [tokens, features] = std::array{view(kX).extents[0], view(kX).extents[1]};
  const auto [experts, hidden] = std::array{view(kDown).extents[0], view(kDown).extents[2]};
  if (experts == 0) throw ValueError("down has no expert.");
  check_shape("down", view(kDown), {experts, features, hidden}, "it is (experts, K, N), and x is (tokens, K)");
  check_shape("gate_up", view(kGateUp), {experts, 2 * hidden, features},
              "it is (experts, 2N, K), and down is (experts, K, N)");
  check_shape("experts", view(kExperts), {tokens, view(kExperts).extents[1]}, "it has a row for each token of x");
  check_shape("weights", view(kWeights), view(kExperts).extents, "it has a number for each of `experts`");
  for (const auto& [name, value] : call.arguments) {
    const DType type = value.array()->type;
    const bool is_index = name == "experts";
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
    recipe.add("x", x);
    recipe.add("gate_up", gate_up);
    recipe.add("down", down);
    recipe.add("experts", experts);
    recipe.add("weights", weights);
    Description& call = recipe.description();
    mixture::check_arguments(call);
    call.forward = [activation = options.activation](Program& program, const Description& described,
                                                     const std::vector<ConstView>& outputs) {
      mixture::Forward(program, described, outputs).write(activation);
    };
    if (trains) {
      const std::string_view type = name_of(result_type_of(promote(x.type, gate_up.type)));
      const std::string_view choices = "i32(broadcast(0, t, j)), ";
      recipe.add_stage(
          {"tj,enk->tjen",
           {kWeights, kGateUp},
           concat("return ", type, "(broadcast(0.0, t, j, n)), ", choices, choices, choices, "i32(broadcast(0, e))")});
      call.stages.front().statistics = mixture::kEnds;
      call.backward = mixture::Backward{options.activation};
      call.kept_results = mixture::kEnds;
    }
    // The activation stands here since the stages tell plans apart.
    recipe.add_stage({"tk,enk,ekh->tk", {kX, kGateUp, kDown}, activated(options.activation, "acc")});
  }));
}

}  // namespace einfuse::api

einfuse::Call einfuse::Call::mixture_of_experts(const ConstView& x, const ConstView& gate_up, const ConstView& down,
                                                const ConstView& experts, const ConstView& weights,
                                                const MixtureOfExpertsOptions& options) {
  return api::mixture_of_experts(x, gate_up, down, experts, weights, options, false);
}
