// The pointwise part of the epilogue language. One kernel serves several results where it can.
#include <array>
#include <limits>

#include "conformance/harness/case.hpp"

namespace einfuse::conformance {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Extents ragged() { return mnk(sized(70, 200), sized(40, 136), 24); }

CONFORMANCE(Pointwise, BiasGelu, .variants = 4) {
  const DType type = std::array{kF16, kBF16, kF32, kF64}.at(variant);
  for (const Extents& extents : {ragged(), mnk(sized(130, 700), sized(136, 520), sized(72, 264))}) {
    check({.extents = extents,
           .type = type,
           .values = reals(),
           .epilogue = "gelu(acc + bias[n])",
           .inputs = {{"bias", "n"}},
           .expected = [](const Terms& t) { return gelu(t.acc + t["bias"]); }});
  }
}

struct FunctionGroup {
  std::array<const char*, 4> names;
  double low;
  double high;
};

constexpr auto kFunctionGroups = std::to_array<FunctionGroup>({
    {{"gelu", "gelu_tanh", "silu", "hardswish"}, -12, 12},
    {{"sigmoid", "tanh", "softplus", "erf"}, -12, 12},
    {{"exp", "sin", "cos", "relu"}, -10, 10},
    {{"log", "sqrt", "rsqrt", "round"}, 0.001, 50},
    {{"exp2", "expm1", "floor", "ceil"}, -10, 10},
    {{"log2", "log1p", "sign", "abs"}, 0.001, 50},
});

// With a zero product the argument is known exactly, so the bound is that of the function alone.
CONFORMANCE(Pointwise, Functions, .variants = 3 * kFunctionGroups.size(), .emulated = kFunctionGroups.size()) {
  const FunctionGroup& group = kFunctionGroups.at(variant % kFunctionGroups.size());
  const DType type = std::array{kF32, kF16, kF64}.at(variant / kFunctionGroups.size());
  const auto [f0, f1, f2, f3] = group.names;
  for (const double scale : {1.0, 0.1, 0.001}) {
    check({.extents = ragged(),
           .type = type,
           .operands = {{.type = type == kF64 ? kF64 : kF16, .values = listed({0})},
                        {.type = type == kF64 ? kF64 : kF16}},
           .epilogue = concat("x = acc + c[m,n]; return ", f0, "(x), ", f1, "(x), ", f2, "(x), ", f3, "(x)"),
           .inputs = {{.name = "c", .modes = "mn", .values = reals(scale * group.low, scale * group.high)}},
           .expected = [&](const Terms& t) {
             Results results{};
             for (const char* name : group.names) results.fields.push_back(function_named(name)(t.acc + t["c"]));
             return results;
           }});
  }
}

CONFORMANCE(Pointwise, ActivationsThatAreSpelledOut, .variants = 2, .emulated = 1) {
  check({.extents = mnk(200, 136, 24),
         .type = variant == 0 ? kF16 : kBF16,
         .operands = {{.values = listed({0})}, {}},
         .epilogue = "x = acc + c[m,n]; return x / (exp(-x) + 1), 1 / (1 + exp(-x)), 2 / (1 + exp(-x)), "
                     "x * 0.5 * (erf(x * 0.7071067811865476) + 1), 0.5 + 0.5 * erf(x / 1.4142135623730951), "
                     "(1 + erf(x * 0.7)) * 0.5",
         .inputs = {{.name = "c", .modes = "mn", .values = reals(-3, 8)}},
         .expected = [](const Terms& t) {
           const Field x = t.acc + t["c"];
           const Field sigmoid = function_named("sigmoid")(x);
           const auto cdf = [&](double scale) { return (function_named("erf")(x * scale) + 1) * 0.5; };
           return Results{x * sigmoid, sigmoid, sigmoid * 2, gelu(x), cdf(0.7071067811865476), cdf(0.7)};
         }});
}

CONFORMANCE(Pointwise, Powers, .variants = 3, .emulated = 1) {
  check({.extents = ragged(),
         .type = std::array{kF32, kF16, kF64}.at(variant),
         .epilogue = "return pow(c[m,n], e[n]), pow(-c[m,n], 5.0), pow(acc, 2)",
         .inputs = {{.name = "c", .modes = "mn", .values = reals(0.1, 4)},
                    {.name = "e", .modes = "n", .values = reals(-4, 4)}},
         .expected = [](const Terms& t) {
           return Results{exp(t["e"] * log(t["c"])), -exp(log(t["c"]) * 5), t.acc * t.acc};
         }});
}

CONFORMANCE(Pointwise, NanPropagates) {
  check({.extents = ragged(),
         .epilogue =
             "x = acc + c[m,n]; return minimum(x, 1), maximum(2, x), clamp(x, -4, 5) + relu(x), leaky_relu(x, 0.25)",
         .inputs = {{.name = "c", .modes = "mn", .values = listed({1, kNan, -2, kInfinity, 0, -kInfinity, 7})}},
         .expected = [](const Terms& t) {
           const Field x = t.acc + t["c"];
           return Results{minimum(x, 1), maximum(2, x), clamp(x, -4, 5) + relu(x), leaky_relu(x, 0.25)};
         }});
}

CONFORMANCE(Pointwise, OperatorsAndPrecedence) {
  check({.extents = ragged(),
         .epilogue = "-acc - r[m] * 2 + acc / d[n] / 4 - (1 - abs(acc)) * 0.1",
         .inputs = {{"r", "m"}, {.name = "d", .modes = "n", .values = integers(1, 9)}},
         .results = {{.type = kF32}},
         .expected = [](const Terms& t) { return -t.acc - t["r"] * 2 + t.acc / t["d"] / 4 - (1 - abs(t.acc)) * 0.1; }});
}

CONFORMANCE(Pointwise, ComparisonsAndWhere) {
  check({.extents = ragged(),
         .epilogue = "p = acc < r[m] | acc >= 9 & ~keep[n]\n"
                     "return where(p, acc, -inf), where(acc == 0, 1, where(acc != r[m], 2, 3)), acc <= 2 & acc > -5",
         .inputs = {{"r", "m"}, {"keep", "n", kBool}},
         .results = {{}, {}, {.type = kBool}},
         .expected = [](const Terms& t) {
           const Field p = (t.acc < t["r"]) | ((t.acc >= 9) & ~t["keep"]);
           return Results{where(p, t.acc, -kInfinity), where(equal(t.acc, 0), 1, where(~equal(t.acc, t["r"]), 2, 3)),
                          (t.acc <= 2) & (t.acc > -5)};
         }});
}

CONFORMANCE(Pointwise, IndexAndExtent) {
  for (const std::int64_t rows : {sized(70, 300), sized(66, 131)}) {
    check({.spec = "bmk,bnk->bmn",
           .extents = {{'b', 3}, {'m', rows}, {'n', 72}, {'k', 16}},
           .epilogue = "where(index(n) <= index(m), acc, 0) + 1000 * index(b) + index(m) * extent(n) - index(n)",
           .results = {{.type = kF32}},
           .expected = [](const Terms& t) {
             return where(t.index('n') <= t.index('m'), t.acc, 0) + 1000 * t.index('b') + t.index('m') * 72 -
                    t.index('n');
           }});
  }
}

CONFORMANCE(Pointwise, IntegersHave64Bits) {
  check({.extents = ragged(),
         .epilogue = "where(index(m) * 4294967296 + index(n) == key[m], acc, 0)",
         .inputs = {{.name = "key", .modes = "m", .type = kI64, .values = listed({5, 0x1p32 + 7, 3, 3 * 0x1p32 + 1})}},
         .expected = [](const Terms& t) {
           return where(equal(t.index('m') * 65536 * 65536 + t.index('n'), t["key"]), t.acc, 0);
         }});
}

constexpr std::array<std::array<DType, 3>, 3> kCastGroups{
    {{kI8, kU8, kI32}, {kE4M3, kE5M2, kBF16}, {kF16, kF32, kF64}}};

CONFORMANCE(Pointwise, OuterCasts, .variants = kCastGroups.size(), .emulated = kCastGroups.size()) {
  const auto [t0, t1, t2] = kCastGroups.at(variant);
  const Values edges = listed({0.5, -0.5, kNan, kInfinity, -kInfinity, 448, 464, 1e6, -3e9, 3e9, 65520, 0.25, 127.5});
  for (const Values& values : {edges, reals(-300, 300)}) {
    check({.extents = mnk(sized(70, 200), sized(48, 144), 24),
           .epilogue = concat("x = acc + c[m,n]; return ", t0, "(x), ", t1, "(x), ", t2, "(x)"),
           .inputs = {{.name = "c", .modes = "mn", .type = kF32, .values = values}},
           .results = {{.type = t0}, {.type = t1}, {.type = t2}},
           .expected = [](const Terms& t) { return Results{t.acc + t["c"], t.acc + t["c"], t.acc + t["c"]}; }});
  }
}

CONFORMANCE(Pointwise, InnerCastsRound) {
  check({.extents = ragged(),
         .epilogue = "x = acc * 8.0625; bf16(x) + f16(x * 3) + e4m3(x) + e5m2(x) + i8(x) + u8(x) + i32(x)",
         .results = {{.type = kF32}},
         .expected = [](const Terms& t) {
           const Field x = t.acc * 8.0625;
           return cast(kBF16, x) + cast(kF16, x * 3) + cast(kE4M3, x) + cast(kE5M2, x) + cast(kI8, x) + cast(kU8, x) +
                  cast(kI32, x);
         }});
}

CONFORMANCE(Pointwise, InputsOfEveryType) {
  check({.extents = ragged(),
         .epilogue = "acc + a[n] + b[m] * c[m,n] + d[n] - e[m,n] + f[m] * g[n] + h[m]",
         .inputs = {{"a", "n", kI8},
                    {"b", "m", kU8},
                    {"c", "mn", kE4M3},
                    {"d", "n", kE5M2},
                    {"e", "mn", kBF16},
                    {"f", "m", kI32},
                    {"g", "n", kF64},
                    {"h", "m", kI64}},
         .results = {{.type = kF32}},
         .expected = [](const Terms& t) {
           return t.acc + t["a"] + t["b"] * t["c"] + t["d"] - t["e"] + t["f"] * t["g"] + t["h"];
         }});
}

CONFORMANCE(Pointwise, InputsBroadcastByName) {
  check({.spec = "bmk,bnk->bmn",
         .extents = {{'b', 3}, {'m', sized(40, 136)}, {'n', sized(40, 136)}, {'k', 16}},
         .epilogue = "s * acc + t[n,m] + u[b] * v[b,m,n] + m[b,n] + sin[m]",
         .inputs = {{"s", ""},
                    {"t", "nm"},
                    {"u", "b"},
                    {.name = "v", .modes = "bmn", .ones = "m"},
                    {.name = "m", .modes = "bn", .layout = Layout{.step = 3, .reversed = "n"}},
                    {"sin", "m"}},
         .expected = [](const Terms& t) { return t["s"] * t.acc + t["t"] + t["u"] * t["v"] + t["m"] + t["sin"]; }});
}

CONFORMANCE(Pointwise, ResultsDifferInTypeLayoutAndModes) {
  check(
      {.extents = ragged(),
       .epilogue = "h = acc + bias[n]  # before the activation\r\n\treturn relu(h), f32(h), 2 * bias[n]",
       .inputs = {{"bias", "n"}},
       .results = {{.layout = pitched("nm")}, {.type = kF32}, {}},
       .expected = [](const Terms& t) { return Results{relu(t.acc + t["bias"]), t.acc + t["bias"], 2 * t["bias"]}; }});
}

CONFORMANCE(Pointwise, InPlace, .variants = 4, .emulated = 2) {
  const Layout layout = std::array{pitched(), Layout{.padding = 1, .offset = 1}, pitched("nm"), Layout{}}.at(variant);
  // The long K invites a split, whose every part must still see the old c.
  for (const Extents& extents : {mnk(sized(140, 520), sized(72, 392), 40), mnk(40, 72, sized(1024, 8192))}) {
    check({.extents = extents,
           .epilogue = "c[m,n] + alpha * acc",
           .inputs = {{"c", "mn", variant == 3 ? kF32 : kF16, layout}},
           .scalars = {{"alpha", 0.5}},
           .results = {{"c"}},
           .expected = [](const Terms& t) { return t["c"] + t["alpha"] * t.acc; }});
  }
}

}  // namespace
}  // namespace einfuse::conformance
