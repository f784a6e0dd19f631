// Random numbers are those that the manual defines, whatever kernel draws them.
#include <array>

#include "conformance/harness/case.hpp"

namespace einfuse::conformance {
namespace {

constexpr std::int64_t kSeed = -0x123456789ABCDEF;

CONFORMANCE(Dropout, DoesNotDependOnTilesOrLayout, .variants = 7, .emulated = 7) {
  const std::array options{"family=sm90,tile=128x64",
                           "family=sm90,swap=1",
                           "family=sm80",
                           "family=map",
                           "family=sm90,loop=1",
                           "detour=1,workspace=30000",
                           ""};
  check({.extents = mnk(sized(130, 256), variant % 2 == 0 ? sized(80, 320) : 77, 16),
         .epilogue = "dropout(acc, p, seed)",
         .scalars = {{"p", 0.5}, {"seed", kSeed}},
         .results = {{.layout = Layout{.order = variant == 6 ? "nm" : "mn"}}},
         .expected = [](const Terms& t) { return dropout(t.acc, "mn", 0.5, kSeed); },
         .options = options.at(variant)});
}

CONFORMANCE(Dropout, UniformOverSeveralModes, .variants = 3, .emulated = 3) {
  const std::string output = std::array{"bmn", "mnb", "nbm"}.at(variant);
  check({.spec = "bmk,nk->" + output,
         .extents = {{'b', 3}, {'m', 34}, {'n', 40}, {'k', 16}},
         .epilogue = "return uniform(seed), where(uniform(7) < 0.25, acc, 0)",
         .inputs = {{.name = "seed", .type = kI64, .values = listed({12345})}},
         .results = {{.type = kF32}, {}},
         .expected = [&](const Terms& t) {
           return Results{uniform(t.acc, output, 12345), where(uniform(t.acc, output, 7) < 0.25, t.acc, 0)};
         }});
}

CONFORMANCE(Dropout, KeepsTheModesOfItsValue) {
  check({.spec = "mk,gnk->mgn",
         .extents = {{'m', 70}, {'g', 2}, {'n', 40}, {'k', 16}},
         .epilogue = "dropout(acc[g=0] * acc[g=1], 0.125, 3)",
         .results = {{.type = kF32}},
         .expected = [](const Terms& t) {
           return dropout(slice(t.acc, 'g', 0) * slice(t.acc, 'g', 1), "mgn", 0.125, 3);
         }});
}

CONFORMANCE(Dropout, BeforeANorm, .variants = 2, .emulated = 2) {
  check({.extents = mnk(70, 200, 16),
         .epilogue = "layer_norm(dropout(acc, 0.25, 5) + c[m,n], n)",
         .inputs = {{"c", "mn"}},
         .expected = [](const Terms& t) { return layer_norm(dropout(t.acc, "mn", 0.25, 5) + t["c"], "n"); },
         .options = variant == 0 ? "reduce=whole" : "reduce=detour"});
}

}  // namespace
}  // namespace einfuse::conformance
