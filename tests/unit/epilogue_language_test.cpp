// What epilogues are accepted, the types and modes of their results, and what is said about the others.
#include "api_support.hpp"
#include "core/quoting.hpp"
#include "core/text.hpp"

namespace einfuse::test {
namespace {

using enum DType;
using testing::HasSubstr;

/// The results over a product with modes m = 4, g = 2 and n = 20, such as "f16 4x2x20, f32 4".
std::string typed(const std::string& epilogue, std::vector<Input> inputs = {}, DType operands = kF16) {
  const Call call = Call::einsum("mk,gnk->mgn", {shaped({4, 3}, operands), shaped({2, 20, 3}, operands)},
                                 {.epilogue = epilogue, .inputs = std::move(inputs)});
  std::vector<std::string> results;
  for (const ResultType& result : call.results())
    results.push_back(concat(result.type, ' ', shape_text(result.extents)));
  return join(results, ", ");
}

template <class E = ValueError>
std::string refusal(const std::string& epilogue, const std::vector<Input>& inputs = {}, DType operands = kF16) {
  return error_of<E>([&] { typed(epilogue, inputs, operands); });
}

std::string repeated(std::string_view piece, int count) {
  return join(std::vector<std::string_view>(count, piece), "");
}

TEST(Syntax, TakesTextAsEditorsWriteIt) {
  EXPECT_EQ(typed("\xEF\xBB\xBFh = (acc +  # caf\xC3\xA9\r\n\t1)\r\n\r\nreturn (h, sum(h, n),)\r\n"),
            "f16 4x2x20, f32 4x2");
  EXPECT_EQ(typed("  # nothing\n"), "f16 4x2x20");
  EXPECT_EQ(typed(";acc = acc * .5e-1;; acc, +acc;"), "f16 4x2x20, f16 4x2x20");
}

TEST(Syntax, PositionSaysWhatANameMeans) {
  EXPECT_EQ(typed("sin(sin[n]) * n[n] + index(n)", {{"sin", shaped({20})}, {"n", shaped({20})}}), "f16 20");
}

TEST(Syntax, AnErrorPointsAtThePlace) {
  EXPECT_EQ(refusal("h = acc\r\n\tgleu(h)"),
            "einsum(\"mk,gnk->mgn\"): epilogue, line 2, column 2: unknown function \"gleu\". Did you mean \"gelu\"?\n"
            "   gleu(h)\n"
            "   ^^^^");
}

TEST(Syntax, ErrorsNameTheirCause) {
  const std::vector<std::array<std::string, 2>> rows{
      {"acc +", "column 6: expected a value but found the end"},
      {"relu(acc", "column 5: this \"(\" is never closed"},
      {"acc)", "column 4: expected an operator"},
      {"acc ** 2", "no power operator"},
      {"acc > 0 and acc < 1", "The logical operators are"},
      {"0 < acc < 1", "comparisons do not chain"},
      {"2x", "\"2x\" is not a number"},
      {"1e999", "does not fit"},
      {"99999999999999999999", "does not fit"},
      {"acc \xE2\x88\x92 1", "only printable ASCII"},
      {"h = acc", "End with \"return h\""},
      {"acc; acc", "a statement follows the result"},
      {"inf = 1; acc", "cannot name a value"},
      {"(acc, acc) + 1", "a list of values"},
      {"acc + n", "index(n)"},
      {"relu", "write relu(acc)"},
      {"clamp(acc, 0)", "clamp takes 3 arguments, not 2"},
      {"sum(acc, k)", "\"k\" is not an output mode. The spec's are m, g, n."},
      {"sum(acc, n, n)", "named twice"},
      {"sum(acc, axis=1)", "no keyword \"axis\""},
      {"max(acc, 0)", "write maximum(x, y)"},
      {"h = -acc; min(acc, h)", "write minimum(x, y)"},
      {"max(acc, k)", "\"k\" is not an output mode"},
      {"argmax(acc, m, n)", "takes exactly one mode"},
      {"argmin(acc)", "takes exactly one mode"},
      {"softmax(acc)", "needs at least one mode"},
      {"layer_norm(acc, n, eps=acc)", "must be a scalar"},
      {"_variance(acc, n)", "unknown function"},
      {"acc[g=2]", "below its extent, 2"},
      {"acc[g=0, g=1]", "named twice"},
      {"acc[n=0]", "20 positions in all; the limit is 16"},
      {"acc[m, n]", "only an input's dimensions are named"},
  };
  for (const auto& [text, message] : rows) EXPECT_THAT(refusal(text), HasSubstr(message)) << text;
}

TEST(Inputs, MustFitTheirModesAndBeUsed) {
  const std::vector<Input> bias{{"bias", shaped({20})}};
  EXPECT_THAT(refusal("acc + bias", bias), HasSubstr("name its dimensions"));
  EXPECT_THAT(refusal("acc + bais[n]", bias), HasSubstr("Did you mean \"bias\"?"));
  EXPECT_THAT(refusal("acc + bias[m]", bias), HasSubstr("dimension 0 of bias (20) is 20, but mode m"));
  EXPECT_THAT(refusal("acc + bias[m,n]", bias), HasSubstr("has 1 dimension, but its subscript names 2"));
  EXPECT_THAT(refusal("acc", bias), HasSubstr("does not use the input \"bias\""));
  EXPECT_THAT(refusal("acc", {{"acc", 1}}), HasSubstr("cannot name an input"));
  EXPECT_THAT(refusal("s", {{"s", 1}, {"s", 2}}), HasSubstr("two inputs are named"));
  EXPECT_EQ(typed("c[...], c[g=1, n]", {{"c", shaped({2, 1})}}), "f16 2x20, f16 20");
}

TEST(Limits, AreRefusedWithoutExhaustingTheStack) {
  EXPECT_THAT(refusal(repeated("(", 30000)), HasSubstr("more than 256 deep"));
  EXPECT_THAT(refusal(repeated("-", 30000) + "acc"), HasSubstr("more than 256 deep"));
  EXPECT_THAT(refusal("acc" + repeated("+1", 30000)), HasSubstr("more than 256 deep"));
  EXPECT_THAT(refusal(repeated("acc = -acc;", 300) + "acc"), HasSubstr("more than 256 deep"));
  EXPECT_THAT(refusal(repeated("h = 1;", 5000) + "h"), HasSubstr("more than 4096 operations"));
  EXPECT_THAT(refusal(repeated("acc,", 33)), HasSubstr("more than 32 results"));
  EXPECT_THAT(refusal(repeated(" ", 65537)), HasSubstr("the limit is 65536"));
  EXPECT_EQ(typed("acc" + repeated("+1", 250)), "f16 4x2x20");
}

TEST(Types, ResultsFollowTheOperandsNotTheInputs) {
  EXPECT_EQ(typed("acc + c[n]", {{"c", shaped({20}, kF64)}}), "f16 4x2x20");
  EXPECT_EQ(typed("i8(acc), f32(acc) + 1, bf16(acc)[g=0], acc > 0 & acc < 1"),
            "i8 4x2x20, f16 4x2x20, bf16 4x20, bool 4x2x20");
  EXPECT_EQ(typed("max(abs(acc)), acc - mean(acc, n), sum(acc > 0, m, g)"), "f32 0-d, f16 4x2x20, i64 20");
  EXPECT_EQ(typed("acc, max(acc, n)", {}, kE4M3), "bf16 4x2x20, f32 4x2");
  EXPECT_EQ(typed("acc * 1j"), "c64 4x2x20");
  EXPECT_EQ(typed("conj(acc), abs(acc), sum(acc)", {}, kC128), "c128 4x2x20, f64 4x2x20, c128 0-d");
}

TEST(Types, IntegersStayIntegersUntilTheyMeetAReal) {
  EXPECT_EQ(typed("relu(acc * z - 1), acc / 2, acc * s, gelu(acc)", {{"z", 3}, {"s", 0.5}}, kI8),
            "i32 4x2x20, f32 4x2x20, f32 4x2x20, f32 4x2x20");
}

TEST(Types, WrongKindsAreTypeErrors) {
  EXPECT_THAT(refusal<TypeError>("where(acc, 1, 0)"), HasSubstr("the condition of where must be boolean, not f32"));
  EXPECT_THAT(refusal<TypeError>("acc & 1"), HasSubstr("must be boolean"));
  EXPECT_THAT(refusal<TypeError>("relu(acc)", {}, kC64), HasSubstr("not defined for complex"));
  EXPECT_THAT(refusal<TypeError>("f32(acc)", {}, kC64), HasSubstr("Take real()"));
}

}  // namespace
}  // namespace einfuse::test
