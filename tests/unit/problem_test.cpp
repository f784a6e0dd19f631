// Specs, and the form of the Problems that reach a back end.
#include <algorithm>

#include "api/prepared.hpp"
#include "api_support.hpp"
#include "core/text.hpp"
#include "problem/complex.hpp"

namespace einfuse::test {
namespace {

using enum DType;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

Call call_of(const std::string& spec, const std::vector<Extents>& shapes, const EinsumOptions& options = {},
             DType type = kF16) {
  std::vector<ConstView> operands;
  operands.reserve(shapes.size());
  for (const Extents& shape : shapes) operands.push_back(shaped(shape, type));
  return Call::einsum(spec, operands, options);
}

Extents result_of(const std::string& spec, const std::vector<Extents>& shapes) {
  return call_of(spec, shapes).results().at(0).extents;
}
Program lowered(const Call& call) { return api::program_of(call, api::dense_outputs(call)); }
auto count_of(const Problem& problem, Op op) { return std::ranges::count(problem.graph.nodes, op, &Node::op); }

TEST(Spec, FollowsNumPy) {
  EXPECT_EQ(result_of("ba, aC", {{2, 3}, {3, 4}}), (Extents{4, 2}));
  EXPECT_EQ(result_of("i...i", {{2, 5, 2}}), (Extents{5}));
  EXPECT_EQ(result_of("...ij,...jk->k...i", {{1, 3, 4}, {6, 2, 4, 5}}), (Extents{5, 6, 2, 3}));
  EXPECT_EQ(result_of("...i,->i", {{7, 3}, {}}), (Extents{3}));
  EXPECT_EQ(result_of("ij,ij->...ij", {{1, 3}, {0, 1}}), (Extents{0, 3}));
  EXPECT_EQ(result_of("", {{}}), Extents{});
}

TEST(Spec, ErrorsNameTheirCause) {
  const auto refusal = [](const std::string& spec, const std::vector<Extents>& shapes) {
    return error_of([&] { result_of(spec, shapes); });
  };
  EXPECT_EQ(refusal("mk,nk->mn", {{4096, 768}, {768, 3072}}),
            "einsum(\"mk,nk->mn\"): mode k is 768 in operand 0 (4096x768) but 3072 in operand 1 (768x3072). "
            "Is operand 1 transposed (\"kn\")?");
  EXPECT_THAT(refusal("...,...", {{2}, {3}}), HasSubstr("dimension 0 of \"...\" is 2"));
  EXPECT_THAT(refusal("ii", {{1, 3}}), HasSubstr("A diagonal needs equal extents"));
  EXPECT_THAT(refusal("ij", {{1, 2, 3}}), HasSubstr("has 3 dimensions, but \"ij\" needs 2"));
  EXPECT_THAT(refusal("i,j", {{1}}), HasSubstr("names 2 operands, but the call has 1"));
  EXPECT_THAT(refusal("i->j", {{1}}), HasSubstr("output mode j is in no operand"));
  EXPECT_THAT(refusal("i->ii", {{1}}), HasSubstr("mode i twice"));
  EXPECT_THAT(refusal("i->i,i", {{1}}), HasSubstr("only one output"));
  EXPECT_THAT(refusal("..i", {{1}}), HasSubstr("character 1 of the spec"));
  EXPECT_THAT(refusal("......", {{1}}), HasSubstr("only one ellipsis"));
  EXPECT_THAT(refusal("i,j", {{1LL << 40}, {1LL << 40}}), HasSubstr("too large"));
  EXPECT_THAT(refusal("...,a->...a", {Extents(64, 1), {1}}), HasSubstr("65 modes; the limit is 64"));
  EXPECT_THAT(refusal("i,j{0 x}", {{1}, {1}}), HasSubstr("must be positions in braces"));
}

TEST(Problem, ANetworkTakesIntegerLabelsAndAPath) {
  EXPECT_EQ(spec_of({{7, -2}, {-2, 90}}, {90, 7}), "BA,AC->CB");
  std::vector<std::vector<std::int64_t>> labels;
  std::vector<std::vector<int>> path;
  for (int i = 0; i < 1000; ++i) labels.push_back({i, i + 1});
  for (int last = 999; last > 0; --last) path.push_back({last, last - 1});
  const std::vector<double> shear{1, 1, 0, 1};
  std::vector<double> power(4);
  const View output = view(power.data(), {2, 2});
  const Call call = Call::einsum(spec_of(labels, {0, 1000}), {1000, view(shear.data(), {2, 2})}, {.path = path});
  call.run({output});
  EXPECT_THAT(power, testing::ElementsAre(1, 1000, 0, 1));
  EXPECT_EQ(Plan(call, {output}).path(), path);
}

TEST(Problem, MergesModesOnlyWhereNothingTellsThemApart) {
  const std::vector<Extents> shapes{{2, 1, 3, 5, 7}, {5, 7, 11}};
  const Problem plain = lowered(call_of("abcij,ijn->abcn", shapes)).problems.at(0);
  EXPECT_THAT(plain.extents, ElementsAre(6, 11, 35));
  const ModeLists lists = sort_modes(plain);
  EXPECT_THAT((std::array{lists.m, lists.n, lists.k}), ElementsAre(ElementsAre(0), ElementsAre(1), ElementsAre(2)));
  for (const std::string epilogue : {"acc * index(c)", "softmax(acc, c)"}) {
    EXPECT_THAT(lowered(call_of("abcij,ijn->abcn", shapes, {epilogue})).problems.at(0).extents,
                ElementsAre(2, 3, 11, 35));
  }
}

TEST(Problem, SharesEqualNodesAndDropsUnusedOnes) {
  const Problem shared =
      lowered(call_of("mk,kn", {{2, 3}, {3, 4}}, {"h = sin(acc); softmax(acc, n), logsumexp(acc, n)"})).problems.at(0);
  EXPECT_EQ(count_of(shared, Op::kReduceMax), 1);
  EXPECT_EQ(count_of(shared, Op::kReduceSumExp), 1);
  EXPECT_EQ(count_of(shared, Op::kSin), 0);
  const Program unused = lowered(call_of("mi,ij,jn", {{2, 3}, {3, 4}, {4, 5}}, {"index(n)"}));
  ASSERT_EQ(unused.problems.size(), 1);
  EXPECT_FALSE(unused.problems[0].product);
  EXPECT_THAT(unused.problems[0].extents, ElementsAre(5));
}

TEST(Problem, KeepsSizesOutOfTheGraph) {
  const auto slots = [](std::int64_t columns) {
    const Program program = lowered(call_of("mk,kn", {{4, 3}, {3, columns}}, {"layer_norm(acc, n) + mean(acc, m)"}));
    std::vector<std::tuple<Op, int, double>> nodes;
    for (const Node& node : program.problems.at(0).graph.nodes) nodes.emplace_back(node.op, node.slot, node.value.real);
    return nodes;
  };
  EXPECT_EQ(slots(4), slots(1000));
}

TEST(Problem, AGateIsOneProductWithTwoAccumulators) {
  const Program program = lowered(call_of("mk,gnk->mgn", {{4, 8}, {2, 6, 8}}, {"silu(acc[g=0]) * acc[g=1]"}));
  ASSERT_EQ(program.problems.size(), 1);
  const Problem& problem = program.problems[0];
  EXPECT_THAT(problem.extents, ElementsAre(4, 6, 8));
  ASSERT_EQ(problem.product->accumulators.size(), 2);
  EXPECT_EQ(problem.product->accumulators[1].b.offset, 48);
}

TEST(Problem, AComplexProductIsReadInPlaceOrExpandsItsSmallerOperand) {
  Program program = lowered(call_of("mk,kn", {{100, 8}, {8, 4}}, {}, kC64));
  ASSERT_EQ(program.problems.size(), 1);
  EXPECT_EQ(program.buffers.workspace_bytes(), 0);

  const std::vector<Problem> real = with_real_operands(program.problems[0], program.buffers);
  ASSERT_EQ(real.size(), 2);
  EXPECT_EQ(program.buffers.workspace_bytes(), 8 * 4 * 4 * 4);
  EXPECT_THAT(real[1].extents, ElementsAre(100, 4, 16));
  EXPECT_EQ(real[1].product->accumulators.size(), 2);
}

TEST(Problem, ATemporaryHasPaddedRowsAlongItsConsumersSum) {
  const Program program = lowered(call_of("im,ij,jn->mn", {{50, 3}, {50, 21}, {21, 60}}));
  ASSERT_EQ(program.problems.size(), 2);
  const Problem& last = program.problems[1];
  EXPECT_THAT(last.product->a.strides, UnorderedElementsAre(24, 0, 1));
  EXPECT_EQ(last.product->a.strides.at(sort_modes(last).k.at(0)), 1);
}

TEST(Problem, RefusesAGraphThatGrowsPastTheLimit) {
  std::string epilogue = "acc";
  for (int depth = 0; depth < 200; ++depth) epilogue = concat("log(", epilogue, ")");
  EXPECT_THAT(error_of([&] { lowered(call_of("gn", {{16, 3}}, {epilogue + ", acc[g=0]"}, kC64)); }),
              HasSubstr("more than 65536 operations"));
}

TEST(Problem, RefusesTemporariesThatAreTooLargeTogether) {
  Buffers buffers;
  buffers.add_temporary(1LL << 59);
  buffers.add_temporary(1LL << 59);
  EXPECT_THAT(error_of([&] { buffers.add_temporary(1); }), HasSubstr("the workspace is too large"));
}

TEST(Problem, CrossEntropyStoresNothingOfTheLogitsSize) {
  const Program program =
      lowered(Call::linear_cross_entropy(shaped({4, 64, 32}), shaped({50000, 32}), shaped({4, 64}, kI64)));
  EXPECT_EQ(program.buffers.workspace_bytes(), 4 * 64 * 4);
  EXPECT_THAT(program.problems.at(0).extents, ElementsAre(256, 50000, 32));
}

}  // namespace
}  // namespace einfuse::test
