// Reaches each variant of the kernels that take their values from memory: maps, transposes, reductions, and products
// written out as sums.
#include <array>

#include "conformance/harness/trial.hpp"

namespace einfuse::conformance {
namespace {

void check_mapped(Case test) {
  test.options = concat("family=map", test.options.empty() ? "" : ",", test.options);
  check(test);
}

Extents mn(std::int64_t m, std::int64_t n) { return {{'m', m}, {'n', n}}; }
Extents abcd(std::int64_t a, std::int64_t b, std::int64_t c, std::int64_t d) {
  return {{'a', a}, {'b', b}, {'c', c}, {'d', d}};
}

// Values that differ enough for a misplaced element to show, and that every type of two bytes holds.
Values varied() { return integers(-120, 120); }

CONFORMANCE(Maps, MisalignedRowsIntoPaddedOnes, .variants = 4, .emulated = 3) {
  for (const std::int64_t offset : {1, 3}) {
    check_mapped({.spec = "mn->mn",
                  .extents = mn(19, 301),
                  .type = std::array{kF16, kI8, kF32, kBF16}.at(variant),
                  .values = varied(),
                  .operands = {{.layout = Layout{.offset = offset, .reversed = variant == 2 ? "m" : ""}}},
                  .results = {{.type = std::array{kF16, kI8, kF32, kF32}.at(variant), .layout = pitched()}},
                  .explained = "pointwise over 19x301"});
  }
}

CONFORMANCE(Maps, MisalignedResult, .variants = 2, .emulated = 2) {
  check_mapped({.spec = "mn->mn",
                .extents = variant == 0 ? mn(3, 1201) : mn(37, 1201),
                .values = varied(),
                .operands = {{.layout = pitched()}},
                .explained = variant == 0 ? "vectors of 1" : "tiles of 16x256"});
}

CONFORMANCE(Maps, ShortRunsPermuted, .variants = 2, .emulated = 2) {
  check_mapped({.spec = "abcd->cbad",
                .extents = abcd(5, 7, 9, 24 - variant),
                .values = varied(),
                .explained = variant == 0 ? "vectors of 1 and 8" : "vectors of 1 and 1"});
}

CONFORMANCE(Maps, Transposes, .variants = 6, .emulated = 6) {
  const DType type = std::array{kF16, kF16, kF32, kI8, kF64, kF16}.at(variant);
  const Extents extents = std::array{abcd(24, 3, 5, 72), abcd(23, 3, 5, 71), abcd(12, 3, 7, 36),
                                     abcd(16, 5, 3, 24), abcd(6, 7, 11, 10), abcd(23, 5, 3, 40)}
                              .at(variant);
  check_mapped({.spec = "abcd->dcba",
                .extents = extents,
                .type = type,
                .values = varied(),
                .results = {{.type = type}},
                .explained = "transpose"});
}

CONFORMANCE(Maps, SkinnyTransposes, .variants = 3, .emulated = 3) {
  check_mapped({.spec = "mn->nm",
                .extents = std::array{mn(24, 520), mn(520, 8), mn(3, 700)}.at(variant),
                .values = varied(),
                .explained = std::array{"tiles of 256x16", "tiles of 16x256", "pointwise"}.at(variant)});
}

CONFORMANCE(Maps, TransposeWithEpilogueInPlace) {
  check_mapped({.spec = "lnm->nml",
                .extents = {{'l', 12}, {'n', 9}, {'m', 20}},
                .type = kF32,
                .epilogue = "x = acc + c[n,m,l] * d[l,m] + index(m) - 2 * index(l); return f16(x), x + bias[l]",
                .inputs = {{"c", "nml", kF16}, {"d", "lm"}, {"bias", "l"}},
                .results = {{.name = "c"}, {}},
                .expected =
                    [](const Terms& t) {
                      const Field x = t.acc + t["c"] * t["d"] + t.index('m') - 2 * t.index('l');
                      return Results{x, x + t["bias"]};
                    },
                .explained = "transpose"});
}

// Too much code to repeat for each of a thread's elements.
CONFORMANCE(Maps, TransposeWithLongEpilogue) {
  check_mapped({.spec = "mn->nm",
                .extents = mn(70, 82),
                .type = kF64,
                .values = reals(),
                .epilogue = "sin(acc) + tanh(c[n,m])",
                .inputs = {{"c", "nm"}},
                .expected = [](const Terms& t) { return sin(t.acc) + tanh(t["c"]); },
                .explained = "transpose"});
}

CONFORMANCE(Sweeps, BothKindsOfResultInPlace, .variants = 2, .emulated = 2) {
  check_mapped({.spec = "mn->mn",
                .extents = variant == 0 ? mn(9, 2104) : mn(2, 70000),
                .type = kF32,
                .epilogue = "x = acc + c[m,n]; return r[m] + sum(x, n), x - max(x, n)",
                .inputs = {{"r", "m"}, {"c", "mn"}},
                .results = {{.name = "r"}, {.name = "c"}},
                .expected = [](const Terms& t) {
                  const Field x = t.acc + t["c"];
                  return Results{t["r"] + sum(x, "n"), x - max(x, "n")};
                }});
}

CONFORMANCE(Sweeps, RowsOfEveryClass, .variants = 8, .emulated = 8) {
  const int length = std::array{8, 40, 333, 1000, 2000, 3000, 5001, 17000}.at(variant);
  const int lanes = std::array{1, 4, 16, 32, 64, 128, 256, 512}.at(variant);
  check_mapped({.spec = "mn->mn",
                .extents = mn(variant < 2 ? 531 : 5, length),
                .values = reals(-9, -1),
                .epilogue = "return softmax(acc, n), logsumexp(acc, n)",
                .results = {{.layout = pitched()}, {}},
                .expected = [](const Terms& t) { return Results{softmax(t.acc, "n"), logsumexp(t.acc, "n")}; },
                .explained = concat("along rows, ", lanes, " thread")});
}

CONFORMANCE(Sweeps, ColumnsOfEveryClass, .variants = 5, .emulated = 5) {
  check_mapped(
      {.spec = "mn->mn",
       .extents = std::array{mn(3, 520), mn(37, 136), mn(300, 37), mn(1500, 8), mn(3000, 24)}.at(variant),
       .type = kF32,
       .layout = pitched(),
       .epilogue = "return f16(relu(sum(acc, m) + bias[n])), min(acc + index(m), m)",
       .inputs = {{"bias", "n", kF16}},
       .results = {{.type = kF16}, {}},
       .expected =
           [](const Terms& t) { return Results{relu(sum(t.acc, "m") + t["bias"]), min(t.acc + t.index('m'), "m")}; },
       .explained = std::array{"1 thread a row", "8 threads", "32 threads", "128 threads", "parts"}.at(variant)});
}

CONFORMANCE(Sweeps, NormalisedColumns) {
  check_mapped({.spec = "mn->mn",
                .extents = mn(70, 44),
                .type = kF64,
                .values = reals(100, 101),
                .epilogue = "layer_norm(acc, m)",
                .expected = [](const Terms& t) { return layer_norm(t.acc, "m"); },
                .explained = "across rows"});
}

CONFORMANCE(Sweeps, FewLongRows) {
  check_mapped({.spec = "mn->mn",
                .extents = mn(2, 70001),
                .type = kF32,
                .values = reals(-4, 4),
                .epilogue = "log_softmax(acc, n)",
                .expected = [](const Terms& t) { return log_softmax(t.acc, "n"); },
                .explained = "parts"});
}

CONFORMANCE(Sweeps, NestedOverDifferentModes) {
  check_mapped({.spec = "abcd->abcd",
                .extents = abcd(3, 5, 7, 12),
                .type = kF32,
                .epilogue = "s = sum(acc, b, d); return max(acc - s, a), sum(r[a], a, c), s, max(abs(s), a, c)",
                .inputs = {{"r", "a"}},
                .results = {{}, {}, {}, {}},
                .expected = [](const Terms& t) {
                  const Field s = sum(t.acc, "bd");
                  return Results{max(t.acc - s, "a"), sum(t["r"], "a") * 7, s, max(abs(s), "ac")};
                }});
}

CONFORMANCE(Sweeps, SumIntoAnotherOrder) {
  check_mapped({.spec = "kmn->nm", .extents = mnk(264, 256, 2), .type = kF32, .explained = "transpose"});
}

// The option stands in for axes of more than 2^30 positions.
CONFORMANCE(Sweeps, AxesTooLongForOneKernel) {
  check_mapped({.spec = "mn->mn",
                .extents = mn(128, 128),
                .type = kF32,
                .epilogue = "x = acc + index(m) - 3 * index(n); x - sum(x, n)",
                .expected =
                    [](const Terms& t) {
                      const Field x = t.acc + t.index('m') - 3 * t.index('n');
                      return x - sum(x, "n");
                    },
                .options = "map=100",
                .explained = "reduce 64 for each of 64"});
}

// The layout, the vectors and the number of rows all change the kernel, but not the order of a row's sum.
CONFORMANCE(Sweeps, InvariantOrder, .variants = 4, .emulated = 3) {
  const std::int64_t length = std::array{24, 1000, 33001, 3000}.at(variant);
  Case test{.spec = "mn->mn",
            .type = kF32,
            .values = reals(),
            .epilogue = "sum(acc * acc - acc, n)",
            .expected = [](const Terms& t) { return sum(t.acc * t.acc - t.acc, "n"); },
            .batch_invariant = true};
  std::optional<double> known;
  for (const auto& [rows, layout] : {std::pair{1, Layout{}}, {8, Layout{.padding = 2}}, {8, pitched("nm")}}) {
    test.extents = mn(rows, length);
    test.operands = {{.layout = layout}};
    Trial trial(test);
    trial.run();
    trial.verify();
    const double first = trial.result().get(trial.result().positions().front());
    expect(known.value_or(first) == first, "the first row has changed\n" + trial.describe());
    known = first;
  }
}

CONFORMANCE(Degenerate, Shapes, .variants = 8, .emulated = 8) {
  const std::array cases{
      Case{.spec = "m,n->mn", .extents = mn(37, 264)},
      Case{.spec = "mn,mn->mn", .extents = mn(37, 72)},
      Case{.spec = "k,k->", .extents = {{'k', 100003}}},
      Case{.spec = "mk,k->m", .extents = {{'m', 21}, {'k', 1032}}},
      Case{.spec = "km,k->m", .extents = {{'m', 72}, {'k', 1031}}},
      Case{.spec = "bmk,bk->bm", .extents = {{'b', 9}, {'m', 225}, {'k', 4}}},
      Case{.spec = "bmk,bkn->bmn", .extents = {{'b', 33}, {'m', 8}, {'n', 8}, {'k', 8}}},
      Case{.spec = "bmk,bnk->bmn", .extents = {{'b', 33}, {'m', 7}, {'n', 5}, {'k', 3}}},
  };
  check_mapped(cases.at(variant));
}

CONFORMANCE(Degenerate, IntegerSumsWrap) {
  check_mapped({.spec = "k,k->",
                .extents = {{'k', 70000}},
                .type = kU8,
                .values = listed({255}),
                .results = {{.type = kI32}},
                .expected = [](const Terms&) { return Field(70000.0 * 255 * 255 - 0x1p32); }});
}

CONFORMANCE(Degenerate, GatedProduct) {
  check_mapped({.spec = "mk,gnk->mgn",
                .extents = {{'m', 3}, {'g', 2}, {'n', 21}, {'k', 72}},
                .epilogue = "relu(acc[g=0]) - acc[g=1]",
                .expected = [](const Terms& t) { return relu(slice(t.acc, 'g', 0)) - slice(t.acc, 'g', 1); }});
}

}  // namespace
}  // namespace einfuse::conformance
