// The lists of steps that a call's two passes are: what they save, multiply and free.
#include "api/training.hpp"

#include "api/calls.hpp"
#include "api_support.hpp"

namespace einfuse::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

ConstView array(Extents extents) { return {.type = DType::kBF16, .extents = std::move(extents)}; }

api::Training training_of(const Call& call, const std::vector<std::string>& wanted) {
  api::GradientTypes types;
  for (const Input& argument : call.description().arguments) {
    types.push_back(std::ranges::count(wanted, argument.name) != 0 ? std::optional(DType::kBF16) : std::nullopt);
  }
  return {call, api::Analysis(call.description()), types};
}

std::vector<std::string> saved_by(const Call& call, const std::vector<std::string>& wanted) {
  const api::Training training = training_of(call, wanted);
  std::vector<std::string> names;
  for (const int slot : training.saved()) names.push_back(training.tape().values[slot].name);
  return names;
}

Call gated(std::int64_t rows) {
  return api::feed_forward(array({rows, 8}), {array({24, 8})}, {array({8, 24})},
                           {.gate = api::Projection{array({24, 8})}, .activation = "silu"});
}

TEST(Training, SavesOnlyWhatItsBackwardPassReads) {
  for (const std::int64_t rows : {5, 1, 0}) {
    const Call linear = Call::linear(array({rows, 8}), array({4, 8}),
                                     {.bias = array({4}), .activation = "gelu", .residual = array({rows, 4})});
    EXPECT_THAT(saved_by(linear, {"x", "weight", "bias", "residual"}), ElementsAre("x", "weight", "z"));
    EXPECT_THAT(saved_by(linear, {"x"}), ElementsAre("weight", "z"));
    EXPECT_THAT(saved_by(linear, {"residual"}), ElementsAre());
    EXPECT_THAT(saved_by(gated(rows), {"down_weight"}), ElementsAre("hidden"));
    EXPECT_THAT(saved_by(gated(rows), {"x"}),
                UnorderedElementsAre("up_weight", "gate_weight", "down_weight", "gate", "z"));
  }
}

TEST(Training, AGatedLayerTakesSixProductsBackwardAndFreesEachHiddenArrayEarly) {
  const api::Training training = training_of(gated(5), {"x", "up_weight", "gate_weight", "down_weight"});
  const api::Routine backward = training.backward(training.usual(1));
  EXPECT_EQ(backward.steps.size(), 6);
  EXPECT_EQ(api::product_operations(training.forward()), 3 * 2 * 5 * 8 * 24);
  EXPECT_EQ(api::product_operations(backward), 6 * 2 * 5 * 8 * 24);
  std::vector<std::string> freed;
  for (std::size_t step = 0; step < 2; ++step) {
    for (const int slot : backward.steps[step].last_uses) {
      if (slot < std::ssize(training.tape().values)) freed.push_back(training.tape().values[slot].name);
    }
  }
  EXPECT_THAT(freed, ElementsAre("hidden", "down_weight", "gate", "z"));
}

TEST(Training, RefusesAnUpstreamGradientOfAnotherShape) {
  const api::Training training = training_of(gated(5), {"x"});
  api::Training::Given given = training.usual(1);
  given.upstream[0] = array({1, 8});
  EXPECT_THAT([&] { static_cast<void>(training.backward(given)); },
              testing::ThrowsMessage<ValueError>(HasSubstr("feed_forward: an upstream gradient is 1x8")));
}

TEST(KnownStructure, IsReadOnceAndCheckedAgainstNewExtents) {
  const auto analysis_of = [](std::int64_t rows, std::int64_t parts, std::int64_t columns) {
    const Call call = Call::einsum("mk,gnk->mgn", {array({rows, 8}), array({parts, 6, 8})},
                                   {.epilogue = "acc[g=1] + bias[n]", .inputs = {{"bias", array({columns})}}});
    return api::Analysis(call.description()).fusion(0);
  };
  const auto gradient_of = [](const Fusion& fusion) {
    return fusion.gradient({.inputs = {"bias"}, .upstream = {true}}, {DType::kBF16});
  };
  const Fusion first = analysis_of(5, 2, 6);
  EXPECT_EQ(&analysis_of(7, 2, 6).expression(), &first.expression());
  EXPECT_EQ(gradient_of(analysis_of(7, 2, 6)), gradient_of(first));
  EXPECT_THAT(gradient_of(first)->inputs[0].axes, ElementsAre(0));
  EXPECT_THAT(gradient_of(analysis_of(7, 2, 1))->inputs[0].axes, ElementsAre());

  const auto refusal = [](const char* words) { return testing::ThrowsMessage<ValueError>(HasSubstr(words)); };
  EXPECT_THAT([&] { analysis_of(5, 2, 5); }, refusal("column 12: dimension 0 of bias (5) is 5"));
  EXPECT_THAT([&] { analysis_of(5, 1, 6); }, refusal("a position along mode g"));
  EXPECT_THAT([&] { analysis_of(5, 17, 6); }, refusal("17 positions"));
}

}  // namespace
}  // namespace einfuse::test
