// Epilogues that a GPU runs as a pass that calls its functions, or as several passes.
#include "conformance/harness/case.hpp"

namespace einfuse::conformance {
namespace {

CONFORMANCE(LongEpilogues, CallTheirFunctions, .variants = 2, .emulated = 2) {
  constexpr int kTerms = 60;
  std::string epilogue = "return pow(abs(acc), 0.5) + uniform(1)";
  for (int i = 1; i <= kTerms; ++i) epilogue += concat(" + sin(acc * ", i, ")");
  check({.extents = mnk(37, 40, 8),
         .type = variant == 0 ? kF32 : kF64,
         .epilogue = epilogue,
         .expected =
             [](const Terms& t) {
               Field total = sqrt(abs(t.acc)) + uniform(t.acc, "mn", 1);
               for (int i = 1; i <= kTerms; ++i) total = total + sin(t.acc * i);
               return total;
             },
         .explained = "finish"});
}

// The result overwrites an input that the first section and the last both read.
CONFORMANCE(LongEpilogues, RunInSections) {
  constexpr int kRounds = 40;
  std::string epilogue = "x = acc + c[m,n]\n";
  for (int i = 0; i < kRounds; ++i) epilogue += concat("x = abs(x - max(x, n) + ", 3 * kRounds - i, ")\n");
  check({.extents = mnk(37, 40, 8),
         .type = kF32,
         .epilogue = epilogue + "return x + c[m,n], max(acc, m)",
         .inputs = {{"c", "mn"}},
         .results = {{"c"}, {}},
         .expected = [](const Terms& t) {
           Field x = t.acc + t["c"];
           for (int i = 0; i < kRounds; ++i) x = abs(x - max(x, "n") + (3 * kRounds - i));
           return Results{x + t["c"], max(t.acc, "m")};
         }});
}

}  // namespace
}  // namespace einfuse::conformance
