// Problems that the planner cuts into slabs, here under a small bound on the workspace.
#include <array>

#include "conformance/harness/case.hpp"

namespace einfuse::conformance {
namespace {

// The result overwrites an input, and a slab's rows keep their coordinates.
CONFORMANCE(Slabs, OfRows) {
  check({.extents = mnk(300, 72, 24),
         .values = reals(),
         .epilogue = "x = where(index(n) <= index(m), acc + c[m,n], 0); return layer_norm(x, n), max(x, n)",
         .inputs = {{"c", "mn"}},
         .results = {{"c"}, {.type = kF32}},
         .expected =
             [](const Terms& t) {
               const Field x = where(t.index('n') <= t.index('m'), t.acc + t["c"], 0);
               return Results{layer_norm(x, "n"), max(x, "n")};
             },
         .options = "reduce=detour,workspace=40000",
         .explained = "finish"});
}

CONFORMANCE(Slabs, OfALongSum, .variants = 4, .emulated = 4) {
  const DType type = std::array{kF16, kF32, kI8, kC64}.at(variant);
  check({.spec = "km,kn->mn",
         .extents = mnk(24, 40, 1500),
         .type = type,
         .epilogue = "2 * acc + c[m,n]",
         .inputs = {{"c", "mn"}},
         .expected = [](const Terms& t) { return t.acc * 2 + t["c"]; },
         .options = variant == 1 ? "family=sm90,workspace=500000" : "pack=ab,workspace=60000",
         .explained = "map: pointwise"});
}

// Its sums would take more than the option allows, so the product runs three times.
CONFORMANCE(Slabs, AreNotNeededForReductionsAlongRowsAndColumns) {
  check({.extents = mnk(130, 150, 16),
         .values = reals(),
         .epilogue = "return sum(logsumexp(acc, n)) + sum(logsumexp(acc, m)), sum(acc == max(acc, m), m)",
         .results = {{.type = kF32}, {.type = kI64}},
         .expected =
             [](const Terms& t) {
               return Results{sum(logsumexp(t.acc, "n"), "m") + sum(logsumexp(t.acc, "m"), "n"), 0 * t.index('n') + 1};
             },
         .options = "workspace=40000",
         .explained = "reduces m"});
}

// The rows' sums are stored, so that the packed weights can be cut along the mode that the epilogue reduces.
CONFORMANCE(Slabs, OfAReducedMode) {
  check({.extents = mnk(20, 600, 72),
         .values = reals(),
         .epilogue = "logsumexp(acc + index(n) / 64, n)",
         .results = {{.type = kF32}},
         .expected = [](const Terms& t) { return logsumexp(t.acc + t.index('n') / 64, "n"); },
         .options = "pack=ab,workspace=80000",
         .explained = "map: reduce 600"});
}

// No mode is free until the columns' maxima are known.
CONFORMANCE(Slabs, AfterOneKindOfReduction) {
  check({.extents = mnk(130, 150, 16),
         .epilogue = "(acc - max(acc, m)) * sum(acc, n)",
         .results = {{.type = kF32}},
         .expected = [](const Terms& t) { return (t.acc - max(t.acc, "m")) * sum(t.acc, "n"); },
         .options = "workspace=30000",
         .explained = "reduces m"});
}

CONFORMANCE(Slabs, OfEveryModeOfAGatedProduct) {
  check({.spec = "mk,gnk->mgn",
         .extents = {{'m', 90}, {'g', 2}, {'n', 40}, {'k', 330}},
         .values = reals(),
         .epilogue = "acc[g=0] * acc[g=1]",
         .expected = [](const Terms& t) { return slice(t.acc, 'g', 0) * slice(t.acc, 'g', 1); },
         .options = "pack=ab,workspace=36000"});
}

}  // namespace
}  // namespace einfuse::conformance
