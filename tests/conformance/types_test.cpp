// Integer, FP8, f64 and complex operands, mixed operands, and f32 at full accuracy.
#include <array>
#include <cmath>
#include <limits>
#include <tuple>

#include "conformance/harness/trial.hpp"

namespace einfuse::conformance {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Types {
  DType a;
  DType b;
  DType result;
};

constexpr auto kTypes = std::to_array<Types>({
    {kI8, kI8, kI32},      {kE4M3, kE5M2, kF32}, {kF64, kF64, kF64},    {kC64, kC64, kC64},    {kU8, kI8, kI32},
    {kI8, kU8, kI32},      {kU8, kU8, kI32},     {kE4M3, kE4M3, kBF16}, {kE5M2, kE4M3, kF16},  {kE5M2, kE5M2, kF32},
    {kC128, kC128, kC128}, {kF16, kBF16, kF32},  {kF16, kI8, kF16},     {kE4M3, kBF16, kBF16}, {kF32, kF64, kF64},
    {kF32, kC64, kC64},    {kC64, kF64, kC128},  {kI64, kI64, kI64},    {kI64, kF32, kF64},    {kBool, kF16, kF16},
    {kI8, kBool, kI32},
});

Values values_for(DType type, bool whole) {
  if (type == kBool) return integers(0, 1);
  if (is_integer(type)) return type == kU8 ? integers(0, 255) : integers(-128, 127);
  return whole ? integers(-3, 3) : reals();
}

CONFORMANCE(Types, Products, .variants = 2 * kTypes.size(), .emulated = 5) {
  const auto [a, b, result] = kTypes.at(variant % kTypes.size());
  const bool plain = variant < kTypes.size();
  for (const bool whole : {true, false}) {
    check({.spec = plain ? "mk,nk->mn" : "kbm,bkn->bnm",
           .extents = {{'b', 2}, {'m', sized(70, 200)}, {'n', sized(40, 135)}, {'k', sized(150, 400)}},
           .layout = plain ? pitched() : Layout{.padding = 1, .offset = 1, .reversed = "k"},
           .operands = {{.type = a, .values = values_for(a, whole)}, {.type = b, .values = values_for(b, whole)}},
           .results = {{.type = result}}});
  }
}

CONFORMANCE(Types, BooleanSumsSayWhetherAnyTermIsTrue) {
  check({.extents = mnk(70, 40, 9),
         .type = kBool,
         .values = listed({0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0}),
         .results = {{.type = kBool}},
         .expected = [](const Terms& t) { return t.acc > 0.5; }});
}

CONFORMANCE(Types, PacksKeepBroadcastModes) {
  for (const char* repeated : {"m", "k", "i"}) {
    check({.spec = "mki,ikn->mn",
           .extents = {{'m', 70}, {'n', 41}, {'k', 24}, {'i', 5}},
           .operands = {{.layout = Layout{.repeated = repeated}}, {}},
           .options = "pack=ab"});
  }
}

CONFORMANCE(Types, IntegerSumsWrap, .emulated = 0) {
  check({.extents = mnk(24, 16, 40000), .type = kU8, .values = integers(250, 255), .results = {{.type = kI32}}});
}

CONFORMANCE(Types, IntegerEpilogueIsExact) {
  // These sums need more than f32's 24 bits, and their products more than 32.
  check({.extents = mnk(40, 48, 512),
         .type = kU8,
         .values = integers(200, 255),
         .epilogue = "return acc - z[m] * s[n] + 1, acc * 1000 - acc * 999",
         .inputs = {{"z", "m", kI32}, {"s", "n", kI32}},
         .results = {{.type = kI32}, {.type = kI32}},
         .expected = [](const Terms& t) { return Results{t.acc - t["z"] * t["s"] + 1, t.acc}; }});
}

CONFORMANCE(Types, Requantisation) {
  check({.extents = mnk(70, 48, 64),
         .type = kI8,
         .operands = {{.type = kU8, .values = integers(0, 255)}, {.values = integers(-128, 127)}},
         .epilogue = "i8((acc - 128 * sums[n]) * row[m] * column[n] + 3)",
         .inputs = {{.name = "sums", .modes = "n", .type = kI32, .values = integers(-900, 900)},
                    {.name = "row", .modes = "m", .type = kF32, .values = reals(0.01, 0.05)},
                    {.name = "column", .modes = "n", .type = kF32, .values = reals(0.01, 0.05)}},
         .expected = [](const Terms& t) { return (t.acc - 128 * t["sums"]) * t["row"] * t["column"] + 3; }});
}

CONFORMANCE(Types, ScaledFp8WithLargestMagnitude, .variants = 2) {
  check({.extents = mnk(sized(70, 300), 144, 272),
         .type = kE4M3,
         .values = reals(-4, 4),
         .epilogue = "y = acc * row[m] * scale; return e4m3(y * 8), max(abs(y), m, n)",
         .inputs = {{"row", "m", kF32}, {"scale", "", kF32}},
         .results = {{}, {.type = kF32}},
         .expected =
             [](const Terms& t) {
               const Field y = t.acc * t["row"] * t["scale"];
               return Results{y * 8, max(abs(y), "mn")};
             },
         .precision = variant == 0 ? Precision::kHighest : Precision::kFast});
}

// Unpromoted, the running sum outgrows the bits that would hold each further 1.
CONFORMANCE(Types, Fp8SumsArePromoted, .emulated = 0) {
  constexpr std::int64_t depth = 65536;
  check({.extents = mnk(64, 64, depth),
         .type = kE4M3,
         .values = listed({1}),
         .results = {{.modes = "mn", .type = kF32}},
         .expected = [](const Terms&) { return Field(1.0 * depth); },
         .batch_invariant = true});
}

CONFORMANCE(Types, ComplexEpilogue, .variants = 2, .emulated = 0) {
  const DType type = variant == 0 ? kC64 : kC128;
  check({.extents = mnk(70, 40, 24),
         .type = type,
         .values = reals(),
         .epilogue = "z = alpha * acc + conj(c[m,n]) / d[n]; return z, abs(z) - real(z) * imag(acc), sum(z, n)",
         .inputs = {{"c", "mn"}, {.name = "d", .modes = "n", .values = reals(1, 2)}},
         .scalars = {{"alpha", HostScalar(0.5, -2)}},
         .results = {{}, {.type = part_of(type)}, {}},
         .expected = [](const Terms& t) {
           const Field z = t["alpha"] * t.acc + conj(t["c"]) / t["d"];
           return Results{z, abs(z) - real(z) * imag(t.acc), sum(z, "n")};
         }});
}

// Hamilton's product is a real contraction with its multiplication table: table[p][q][r] is e_p * e_q's part along e_r.
CONFORMANCE(Types, Quaternions, .emulated = 0) {
  constexpr std::array<std::array<double, 4>, 4> kSigns{{{1, 1, 1, 1}, {1, -1, 1, -1}, {1, -1, -1, 1}, {1, 1, -1, -1}}};
  std::vector<double> table(64);
  for (int p = 0; p < 4; ++p) {
    for (int q = 0; q < 4; ++q) table[16 * p + 4 * q + (p ^ q)] = kSigns.at(p).at(q);
  }
  check({.spec = "mkp,knq,pqr->mnr",
         .extents = {{'m', 61}, {'n', 30}, {'k', 16}, {'p', 4}, {'q', 4}, {'r', 4}},
         .type = kF32,
         .values = integers(-20, 20),
         .operands = {{}, {}, {.values = listed(table)}},
         .epilogue = "alpha * acc + beta * c[m,n,r]",
         .inputs = {{"c", "mnr"}},
         .scalars = {{"alpha", 2.25}, {"beta", -1.25}},
         .expected = [](const Terms& t) { return t["alpha"] * t.acc + t["beta"] * t["c"]; }});
}

CONFORMANCE(Types, RowFusionsInOtherTypes, .variants = 3, .emulated = 0) {
  const DType type = std::array{kF64, kI8, kE4M3}.at(variant);
  check({.extents = mnk(70, 200, 32),
         .type = type,
         .epilogue = "return softmax(0.125 * acc, n), layer_norm(acc, n)",
         .results = {{.type = type == kF64 ? kF64 : kF32}, {.type = type == kF64 ? kF64 : kF32}},
         .expected = [](const Terms& t) { return Results{softmax(0.125 * t.acc, "n"), layer_norm(t.acc, "n")}; }});
}

std::vector<double> wide_ranging(std::uint64_t seed, int largest_exponent) {
  Random random(seed);
  std::vector<double> numbers(10007);
  for (double& number : numbers) {
    number = std::ldexp(random.real(-1, 1), static_cast<int>(random.integer(-largest_exponent, largest_exponent)));
  }
  return numbers;
}

// The second variant cuts the operands into bf16 limbs.
constexpr std::array kF32Methods{"", "family=sm90"};

CONFORMANCE(Types, F32KeepsItsRangeAndSpecialValues, .variants = 2, .emulated = 2) {
  Case test{.extents = mnk(sized(70, 200), 136, 72), .type = kF32, .options = kF32Methods.at(variant)};
  const auto check_with = [&](Values a, Values b) {
    test.operands = {{.values = std::move(a)}, {.values = std::move(b)}};
    check(test);
  };
  check_with(listed(wide_ranging(1, 50)), listed(wide_ranging(2, 50)));
  check_with(reals(3e38, 3.402e38), reals(-1e-30, 1e-30));
  check_with(reals(1e-37, 2e-37), reals(1e30, 2e30));
  std::vector<double> special(1009, 1.5);
  special[3] = kInfinity;
  special[400] = -kInfinity;
  special[800] = std::nan("");
  check_with(listed(special), integers(-2, 2));
  check_with(reals(1, 2), listed(special));
}

CONFORMANCE(Types, F32InParts, .variants = 4, .emulated = 2) {
  const auto [spec, depth, options] = std::array<std::tuple<const char*, int, const char*>, 4>{
      {{"mk,kn->mn", 128, "split=4"},
       {"km,nk->mn", 77, "detour=0"},
       {"mk,nk->mn", 1000, "split=5"},
       {"km,kn->nm", 8, "swap=1"}}}.at(variant);
  check({.spec = spec,
         .extents = mnk(70, 45, depth),
         .type = kF32,
         .values = reals(),
         .options = concat("family=sm90,", options),
         .explained = "bf16 limbs"});
}

// Adding K positive terms one by one in f32 gives a relative RMS error of about sqrt(K) / 5 roundings. Truncation,
// which is what tensor cores do to a long sum, gives far more.
CONFORMANCE(Types, F32SumsOfPositiveNumbersAreUnbiased, .variants = 3, .emulated = 0) {
  const std::int64_t depth = variant == 2 ? 512 : 4096;
  Trial trial({.extents = mnk(136, 136, depth),
               .type = kF32,
               .values = reals(0, 1),
               .batch_invariant = variant == 0,
               .options = kF32Methods.at(variant > 0 ? 1 : 0)});
  trial.run();
  trial.verify();
  const double roundings = trial.verdict().rms_error / (depth / 4.0) / unit_roundoff(kF32);
  expect(roundings <= std::sqrt(depth) / 4, concat("the RMS error is ", roundings, " roundings\n", trial.describe()));
}

}  // namespace
}  // namespace einfuse::conformance
