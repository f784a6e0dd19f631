// Reductions, normalisations and slices in the epilogue language.
#include <array>
#include <cmath>
#include <limits>

#include "conformance/harness/case.hpp"

namespace einfuse::conformance {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Rows that fit a tile, that span a few, and that span many; with whole and with cut vectors.
Extents rows_of_class(int length_class) {
  return std::array{mnk(70, 40, 24),   mnk(37, sized(601, 1501), 24),
                    mnk(136, 256, 24), mnk(9, 50257, 16),
                    mnk(70, 1, 24),    mnk(200, 1024, 40),
                    mnk(3, 270000, 8)}
      .at(length_class);
}
constexpr int kLengthClasses = 7;

CONFORMANCE(Reductions, OverRows, .variants = 4, .emulated = 2) {
  // All values are negative, so a zero from beyond the edge would win the maximum.
  check({.extents = rows_of_class(variant),
         .epilogue = "x = acc - 500; return sum(acc, n), max(x, n), min(-x, n), mean(x, n)",
         .results = {{.type = kF32}, {.type = kF32}, {.type = kF32}, {.type = kF32}},
         .expected = [](const Terms& t) {
           const Field x = t.acc - 500;
           return Results{sum(t.acc, "n"), max(x, "n"), min(-x, "n"), mean(x, "n")};
         }});
}

CONFORMANCE(Reductions, OverColumnsAndEverything, .variants = 2) {
  check({.extents = variant == 0 ? mnk(sized(150, 700), 136, 24) : mnk(1031, 77, 45),
         .epilogue = "y = acc + bias[n]; return y, sum(y, m), max(abs(y), m, n)",
         .inputs = {{"bias", "n"}},
         .results = {{}, {.type = kF32}, {.type = kF32}},
         .expected = [](const Terms& t) {
           const Field y = t.acc + t["bias"];
           return Results{y, sum(y, "m"), max(abs(y), "mn")};
         }});
}

CONFORMANCE(Reductions, OverAnyModes, .variants = 5, .emulated = 0) {
  const std::string modes = std::array{"bn", "b", "hn", "bmh", "bhmn"}.at(variant);
  check({.spec = "bmk,hnk->bmhn",
         .extents = {{'b', 3}, {'h', 2}, {'m', 37}, {'n', 40}, {'k', 16}},
         .epilogue = concat("return acc - max(acc, ", join(modes, ", "), "), sum(acc, ", join(modes, ", "), ")"),
         .results = {{}, {.type = kF32}},
         .expected = [&](const Terms& t) { return Results{t.acc - max(t.acc, modes), sum(t.acc, modes)}; }});
}

CONFORMANCE(Reductions, OneAfterAnother, .variants = 2, .emulated = 0) {
  check({.extents = rows_of_class(variant),
         .epilogue = "x = relu(acc - min(acc, n) - 20); x * sum(x > 3, n) - max(x + r[m], m)",
         .inputs = {{"r", "m"}},
         .results = {{.type = kF32}},
         .expected = [](const Terms& t) {
           const Field x = relu(t.acc - min(t.acc, "n") - 20);
           return x * sum(x > 3, "n") - max(x + t["r"], "m");
         }});
}

CONFORMANCE(Reductions, NanPropagates, .variants = 2, .emulated = 0) {
  std::vector<double> mostly_zero(sized(307, 4001));
  mostly_zero[17] = std::nan("");
  check({.extents = rows_of_class(variant),
         .epilogue = "x = acc + c[m,n]; return max(x, n), min(x, n), softmax(x, n)",
         .inputs = {{.name = "c", .modes = "mn", .values = listed(mostly_zero)}},
         .expected = [](const Terms& t) {
           const Field x = t.acc + t["c"];
           return Results{max(x, "n"), min(x, "n"), softmax(x, "n")};
         }});
}

CONFORMANCE(Softmax, RowLengths, .variants = kLengthClasses + 4, .emulated = 2) {
  const DType type = variant < kLengthClasses ? kF16 : std::array{kBF16, kF32}.at(variant % 2);
  // Rounding logits near 1000 to 16 bits would change the probabilities by tens of percent.
  check({.extents = rows_of_class(variant < kLengthClasses ? variant : variant - kLengthClasses),
         .type = type,
         .epilogue = "softmax(s * acc + 1000, n)",
         .scalars = {{"s", 0.078125}},
         .expected = [&](const Terms& t) { return stored_softmax(type, t["s"] * t.acc + 1000, "n"); }});
}

CONFORMANCE(Softmax, RaggedNegativeRows) {
  for (const std::int64_t columns : {10, 81, 82}) {
    check({.extents = mnk(16, columns, 64),
           .operands = {{.values = reals(1, 2)}, {.values = reals(-2, -1)}},
           .epilogue = "softmax(acc, n)",
           .expected = [](const Terms& t) { return softmax(t.acc, "n"); }});
  }
}

// Batch 1 is masked whole; the causal mask leaves whole tiles empty in the long rows.
CONFORMANCE(Softmax, Masks, .variants = 6, .emulated = 2) {
  const std::int64_t keys = std::array<std::int64_t, 3>{72, 700, 9001}.at(variant / 2);
  const bool zero_if_empty = variant % 2 == 1;
  std::vector<double> keep(3 * keys, 1);
  for (std::int64_t i = 1; i < 3 * keys; ++i) keep[i] = i / keys != 1 && i % 7 != 3 ? 1 : 0;
  check({.spec = "bmk,bnk->bmn",
         .extents = {{'b', 3}, {'m', 40}, {'n', keys}, {'k', 16}},
         .values = reals(),
         .epilogue = concat("softmax(where(keep[b,n] & index(n) <= index(m), acc, -inf), n",
                            zero_if_empty ? ", empty=0)" : ")"),
         .inputs = {{.name = "keep", .modes = "bn", .type = kBool, .values = listed(keep)}},
         .expected = [&](const Terms& t) {
           const Field result =
               stored_softmax(kF16, where(t["keep"] & (t.index('n') <= t.index('m')), t.acc, -kInfinity), "n");
           return zero_if_empty ? where(max(t["keep"], "n"), result, 0) : result;
         }});
}

CONFORMANCE(Softmax, AdditiveMaskAndLogarithms, .variants = 4) {
  const Extents extents = rows_of_class(variant);
  std::vector<double> mask(extents.at('n'), -kInfinity);
  std::fill(mask.end() - 5, mask.end(), 0.5);
  check({.extents = extents,
         .values = reals(),
         .epilogue = "x = acc + mask[n]; return log_softmax(x, n), logsumexp(x, n)",
         .inputs = {{.name = "mask", .modes = "n", .values = listed(mask)}},
         .results = {{}, {.type = kF32}},
         .expected = [](const Terms& t) {
           return Results{log_softmax(t.acc + t["mask"], "n"), logsumexp(t.acc + t["mask"], "n")};
         }});
}

CONFORMANCE(Softmax, OverOtherModes, .variants = 3, .emulated = 0) {
  const std::string modes = std::array{"m", "hn", "h"}.at(variant);
  check({.spec = "mk,hnk->hmn",
         .extents = {{'h', 3}, {'m', 70}, {'n', 40}, {'k', 16}},
         .values = reals(),
         .epilogue = concat("softmax(acc, ", join(modes, ", "), ")"),
         .expected = [&](const Terms& t) { return softmax(t.acc, modes); }});
}

CONFORMANCE(Norms, RowLengths, .variants = kLengthClasses + 2, .emulated = 2) {
  check({.extents = rows_of_class(variant % kLengthClasses),
         .type = variant < kLengthClasses ? kF16 : std::array{kBF16, kF32}.at(variant % 2),
         .values = reals(),
         .epilogue = "h = acc + bias[n]; return layer_norm(h, n) * gamma[n] + bias[n], rms_norm(h, n, eps=0.5)",
         .inputs = {{"bias", "n"}, {"gamma", "n"}},
         .expected = [](const Terms& t) {
           const Field h = t.acc + t["bias"];
           return Results{layer_norm(h, "n") * t["gamma"] + t["bias"], rms_norm(h, "n", 0.5)};
         }});
}

CONFORMANCE(Norms, InPlaceOverTheResidual, .variants = 2) {
  check({.extents = rows_of_class(1 - variant),
         .epilogue = "layer_norm(acc + c[m,n], n)",
         .inputs = {{"c", "mn"}},
         .results = {{"c"}},
         .expected = [](const Terms& t) { return layer_norm(t.acc + t["c"], "n"); }});
}

CONFORMANCE(Slices, Gating, .variants = 4, .emulated = 2) {
  for (const std::int64_t columns : {sized(72, 264), sized(37, 131)}) {
    check({.spec = variant % 2 == 0 ? "mk,gnk->mgn" : "mk,ngk->mng",
           .extents = {{'m', sized(70, 200)}, {'g', 2}, {'n', columns}, {'k', 40}},
           .type = variant < 2 ? kBF16 : kF32,
           .layout = {.pitch_bytes = 16},
           .values = reals(),
           .epilogue = "h = acc + bias[g,n]; silu(h[g=0]) * h[g=1]",
           .inputs = {{"bias", "gn"}},
           .expected = [](const Terms& t) {
             const Field h = t.acc + t["bias"];
             return silu(slice(h, 'g', 0)) * slice(h, 'g', 1);
           }});
  }
}

CONFORMANCE(Slices, RotaryPairs) {
  check(
      {.spec = "mk,npk->mnp",
       .extents = {{'m', 70}, {'n', 36}, {'p', 2}, {'k', 24}},
       .epilogue = "x = acc[p=0]; y = acc[p=1]\nwhere(index(p) == 0, x * c[m,n] - y * s[m,n], x * s[m,n] + y * c[m,n])",
       .inputs = {{"c", "mn"}, {"s", "mn"}},
       .expected = [](const Terms& t) {
         const Field x = slice(t.acc, 'p', 0);
         const Field y = slice(t.acc, 'p', 1);
         return where(equal(t.index('p'), 0), x * t["c"] - y * t["s"], x * t["s"] + y * t["c"]);
       }});
}

CONFORMANCE(Slices, OfAnyModeAndUnderAReduction, .variants = 3, .emulated = 0) {
  check({.spec = std::array{"gmk,nk->gmn", "gmk,gnk->gmn", "mk,gnk->mgn"}.at(variant),
         .extents = {{'g', 3}, {'m', 70}, {'n', 40}, {'k', 24}},
         .epilogue = "x = acc[g=2] - acc[g=0]; return x, max(x * acc[g=1], n)",
         .results = {{}, {.type = kF32}},
         .expected = [](const Terms& t) {
           const Field x = slice(t.acc, 'g', 2) - slice(t.acc, 'g', 0);
           return Results{x, max(x * slice(t.acc, 'g', 1), "n")};
         }});
}

}  // namespace
}  // namespace einfuse::conformance
