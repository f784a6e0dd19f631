// Norms that store their argument in 16 bits, and row passes that read a long row once.
#include <array>

#include "conformance/harness/case.hpp"

namespace einfuse::conformance {
namespace {

CONFORMANCE(Narrow, RmsNorm, .variants = 4, .emulated = 4) {
  const bool gives_both = variant % 2 == 0;
  check({.extents = mnk(sized(70, 700), variant < 2 ? sized(200, 4096) : 333, 136),
         .type = kBF16,
         .values = reals(),
         .epilogue = concat("h = acc + c[m,n]; return rms_norm(h, n) * gamma[n]", gives_both ? ", h" : ""),
         .inputs = {{"c", "mn"}, {"gamma", "n"}},
         .results = gives_both ? std::vector<ArraySpec>{{}, {"c"}} : std::vector<ArraySpec>{{"c"}},
         .expected =
             [&](const Terms& t) {
               const Field h = t.acc + t["c"];
               const Field y = rms_norm(narrowed(kBF16, h, 'n'), "n") * t["gamma"];
               return gives_both ? Results{y, h} : Results{y};
             },
         .options = variant == 3 ? "reduce=narrow,split=2" : "reduce=narrow",
         .explained = "normalise"});
}

// The mean is far beyond what 16 bits could add a deviation to, and beyond f16's range too.
CONFORMANCE(Narrow, LayerNormOfALargeMean, .variants = 4, .emulated = 4) {
  const DType type = variant % 2 == 0 ? kBF16 : kF16;
  check({.extents = mnk(sized(70, 700), sized(192, 4096), 24),
         .type = type,
         .epilogue = "layer_norm(acc * 64 + 1000000, n) * gamma[n] + beta[n]",
         .inputs = {{"gamma", "n"}, {"beta", "n"}},
         .expected =
             [&](const Terms& t) {
               return layer_norm(narrowed(type, t.acc * 64 + 1000000, 'n', 64), "n") * t["gamma"] + t["beta"];
             },
         .options = concat("reduce=narrow,part=64", variant < 2 ? "" : ",family=sm80"),
         .explained = "normalise"});
}

CONFORMANCE(Narrow, RmsNormBeyondTheRangeOfF16) {
  check({.extents = mnk(70, 192, 24),
         .epilogue = "rms_norm(acc * s[m], n, eps=0)",
         .inputs = {{.name = "s", .modes = "m", .type = kF32, .values = listed({0x1p40, 0x1p-40, 1})}},
         .expected = [](const Terms& t) { return rms_norm(narrowed(kF16, t.acc * t["s"], 'n'), "n", 0); },
         .options = "reduce=narrow,part=64",
         .explained = "normalise"});
}

CONFORMANCE(Narrow, LayerNormOfAConstantRowIsZero) {
  check({.extents = mnk(70, 384, 24),
         .type = kBF16,
         .operands = {{.values = listed({0})}, {}},
         .epilogue = "layer_norm(acc + s[m], n, eps=1e-30)",
         .inputs = {{.name = "s", .modes = "m", .type = kF32, .values = reals(1, 1000)}},
         .expected = [](const Terms& t) { return t.acc; },
         .options = "reduce=narrow,part=192",
         .explained = "normalise"});
}

// Rows start at every alignment. With little shared memory only the first of each row's chunks wait there.
CONFORMANCE(LongRows, ReadOnceAtAnyAlignment, .variants = 6, .emulated = 6) {
  const Layout layout{.offset = variant == 3 ? 3 : 0};
  const DType result = variant == 2 ? kF32 : kBF16;
  check({.spec = "mn->mn",
         .extents = {{'m', sized(9, 140)}, {'n', variant == 5 ? 4096 : sized(4101, 17001)}},
         .type = kBF16,
         .layout = layout,
         .values = reals(-4, 4),
         .epilogue = "x = acc + bias[n] + c[m,n] + index(n) / 4096; return softmax(x, n), logsumexp(x, n)",
         .inputs = {{"bias", "n"}, {.name = "c", .modes = "mn", .layout = variant == 4 ? pitched() : layout}},
         .results = {variant == 0 ? ArraySpec{"c"} : ArraySpec{.type = result}, {.type = kF32}},
         .expected =
             [](const Terms& t) {
               const Field x = t.acc + t["bias"] + t["c"] + t.index('n') / 4096.0;
               return Results{softmax(x, "n"), logsumexp(x, "n")};
             },
         .options = variant == 1 ? "stash=1,shared=12000" : "stash=1",
         .explained = variant == 5 ? "a row, rows kept" : "chunks aligned in each row, rows kept in shared memory"});
}

}  // namespace
}  // namespace einfuse::conformance
