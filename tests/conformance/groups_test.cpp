// Grouped, gathered and scattered products, and the mixture of experts that is made of them.
#include <algorithm>
#include <array>

#include "conformance/harness/trial.hpp"
#include "reference/contraction.hpp"

namespace einfuse::conformance {
namespace {

struct Way {
  DType type;
  const char* options;
  DType result = kF32;
};

constexpr std::array<Way, 14> kWays{{
    {kBF16, "", kBF16},
    {kF16, "family=sm90,swap=0,schedule=cooperative,tile=128x128,cluster=1x1", kF16},
    {kF16, "family=sm90,swap=0,schedule=pingpong,tile=64x128,cluster=1x2"},
    {kBF16, "family=sm90,swap=0,schedule=cooperative,tile=256x64,cluster=1x1", kBF16},
    {kF16, "family=sm90,swap=0,schedule=cooperative,tile=128x64,cluster=2x1", kF16},
    {kF16, "family=sm80", kF16},
    {kF32, ""},
    {kE4M3, ""},
    {kF16, "family=map"},
    {kF16, "family=sm90,load=gather", kF16},
    {kE5M2, "family=sm80"},
    {kF64, "", kF64},
    {kI8, "", kI32},
    {kC64, "", kC64},
}};
constexpr int kEmulatedWays = 10;

/// Tiles cross the groups, of which one is empty. The last rows are in none.
ArraySpec uneven() { return in_segments({1, 18, 18, 290, 293}); }

Case in_way(int variant, Case test) {
  const Way& way = kWays.at(variant);
  test.type = way.type;
  test.layout = pitched();
  test.values = integers(-1, 1);
  test.extents.insert({{'m', 301}, {'e', 5}, {'n', 136}, {'k', 80}, {'t', 50}});
  test.results.resize(std::max<std::size_t>(test.results.size(), 1));
  for (ArraySpec& result : test.results) result.type = way.result;
  test.options = way.options;
  return test;
}

Field of_group(const Terms& t, const std::string& input) { return sum(t.operands[0] * t[input], "e"); }

CONFORMANCE(Groups, RaggedRows, .variants = kWays.size(), .emulated = kEmulatedWays) {
  check(in_way(variant, {.spec = "me,mk,enk->mn", .operands = {uneven()}}));
}

CONFORMANCE(Groups, RaggedRowsOfAnInputGradient, .variants = 7, .emulated = 3) {
  check(in_way(variant, {.spec = "me,mk,ekn->mn", .operands = {uneven()}}));
}

CONFORMANCE(Groups, RaggedDepth, .variants = kWays.size(), .emulated = kEmulatedWays) {
  check(in_way(variant, {.spec = "me,mn,mk->enk", .operands = {uneven()}}));
}

CONFORMANCE(Groups, InputsOfEachGroup, .variants = 9, .emulated = 9) {
  check(in_way(variant, {.spec = "me,mk,enk->mn",
                         .operands = {uneven()},
                         .epilogue = "(acc + bias[e,n]) * p[m] + 1",
                         .inputs = {{"bias", "en", kF32}, {"p", "m", kF32}},
                         .expected = [](const Terms& t) { return (t.acc + of_group(t, "bias")) * t["p"] + 1; }}));
}

CONFORMANCE(Groups, RowEpilogues, .variants = 7, .emulated = 7) {
  check(
      in_way(variant, {.spec = "me,mk,enk->mn",
                       .operands = {uneven()},
                       .epilogue = "return acc - max(acc, n), sum(acc, n)",
                       .results = {{}, {}},
                       .expected = [](const Terms& t) { return Results{t.acc - max(t.acc, "n"), sum(t.acc, "n")}; }}));
}

CONFORMANCE(Groups, SumsOfLongRowsBesideOtherResults, .variants = 2, .emulated = 2) {
  Case test = in_way(
      0, {.spec = variant == 0 ? "me,mt,tk,ekn->mn" : "mk,kn->mn",
          .extents = {{'n', 520}, {'m', 140}, {'e', 3}},
          .epilogue = "return acc * c[m,n], 2 * c[m,n], sum(acc * c[m,n], n)",
          .inputs = {{"c", "mn"}},
          .results = {{}, {}, {}},
          .expected = [](const Terms& t) { return Results{t.acc * t["c"], t["c"] * 2, sum(t.acc * t["c"], "n")}; },
          .explained = "in parts"});
  if (variant == 0) test.operands = {in_segments(), in_one_hot()};
  test.options = "reduce=parts";
  check(test);
}

CONFORMANCE(Groups, ShortGroupsOfDepth) {
  check(in_way(0, {.spec = "me,mn,mk->enk", .extents = {{'m', 60}, {'e', 12}}, .operands = {in_segments()}}));
}

CONFORMANCE(Groups, SumsOverAllRows, .variants = 3, .emulated = 3) {
  check(in_way(variant, {.spec = "me,mk,enk->mn",
                         .operands = {uneven()},
                         .epilogue = "return acc, sum(acc + 1, m)",
                         .results = {{}, {}},
                         .expected = [](const Terms& t) { return Results{t.acc, sum(t.acc + 1, "m")}; }}));
}

CONFORMANCE(Groups, GatheredRows, .variants = kWays.size(), .emulated = kEmulatedWays) {
  check(in_way(variant, {.spec = "mt,tk,nk->mn", .operands = {in_one_hot()}}));
}

CONFORMANCE(Groups, GatheredAndGated, .variants = 10, .emulated = 7) {
  check(
      in_way(variant, {.spec = "me,mt,tk,egnk->mgn",
                       .extents = {{'g', 2}},
                       .operands = {uneven(), in_one_hot()},
                       .epilogue = "relu(acc[g=0]) * acc[g=1]",
                       .expected = [](const Terms& t) { return relu(slice(t.acc, 'g', 0)) * slice(t.acc, 'g', 1); }}));
}

CONFORMANCE(Groups, GatheredIntoTheLargestTiles, .variants = 2, .emulated = 2) {
  Case test = in_way(0, {.spec = variant == 0 ? "me,mt,tk,egnk->mgn" : "me,mt,tk,ekn->mn",
                         .extents = {{'g', 2}},
                         .operands = {uneven(), in_one_hot()},
                         .explained = "through an index"});
  test.options = concat("family=sm90,schedule=pingpong,tile=128x", variant == 0 ? 96 : 128);
  if (variant == 0) test.epilogue = "acc[g=0] - acc[g=1]";
  if (variant == 0) test.expected = [](const Terms& t) { return slice(t.acc, 'g', 0) - slice(t.acc, 'g', 1); };
  check(test);
}

CONFORMANCE(Groups, GatheredDepth, .variants = 10, .emulated = 7) {
  check(in_way(variant, {.spec = "me,mt,tk,mn->enk", .operands = {uneven(), in_one_hot()}}));
}

CONFORMANCE(Groups, Scatters, .variants = 3, .emulated = 3) {
  const char* const spec = std::array{"mt,mn->tn", "mt,mk,nk->tn", "mt,me,mk,enk->tn"}.at(variant);
  check(in_way(0, {.spec = spec, .operands = {in_one_hot(), variant == 2 ? uneven() : ArraySpec{}}}));
}

CONFORMANCE(Groups, OtherUses, .variants = 8, .emulated = 8) {
  const auto [spec, selector] = std::array<std::pair<const char*, ArraySpec>, 8>{
      {{"me,mn->men", in_segments()},
       {"me,mn->n", in_segments()},
       {"me,en->mn", in_segments()},
       {"me,mn->en", in_segments()},
       {"me,bmk,benk->bmn", in_segments()},
       {"mbt,tn->mbn", in_one_hot()},
       {"mbt,mb,tn->mn", in_one_hot()},
       {"mt,mt->m", in_one_hot()}}}.at(variant);
  check(in_way(0, {.spec = spec, .extents = {{'b', 3}, {'m', 70}, {'n', 40}}, .operands = {selector}}));
}

CONFORMANCE(Groups, ThousandsOfThem, .variants = 3, .emulated = 3) {
  const char* const spec = std::array{"me,mk,enk->mn", "me,mn,mk->enk", "me,mn->en"}.at(variant);
  ArraySpec selector = variant == 2 ? in_one_hot() : in_segments();
  selector.type = kI64;
  const Extents extents{{'e', sized(1100, 4500)}, {'m', sized(90, 300)}, {'n', 16}, {'k', 16}};
  check(in_way(0, {.spec = spec, .extents = extents, .operands = {selector}}));
}

CONFORMANCE(Groups, OnePlanFollowsEachRouting, .variants = 2, .emulated = 2) {
  Trial trial(in_way(0, {.spec = variant == 0 ? "me,mt,tk,enk->mn" : "me,mt,tk,mn->enk",
                         .extents = {{'m', sized(200, 1500)}, {'t', 9}},
                         .operands = {in_segments(), in_one_hot()}}));
  for (std::uint64_t seed = 2; seed < 5; ++seed) {
    trial.reseed(seed);
    trial.run();
    trial.verify();
  }
}

CONFORMANCE(Groups, WildIntegersTouchNothingElse, .variants = 9, .emulated = 9, .cpu = false) {
  const char* const spec = std::array{"me,mt,tk,enk->mn", "me,mt,tk,mn->enk", "me,mt,mk,enk->tn"}.at(variant % 3);
  check(in_way(std::array{0, 5, 8}.at(variant / 3),
               {.spec = spec,
                .operands = {in_segments({-7, 140, 30, 2147483647, 200}),
                             in_one_hot({3, 50, -2, 49, 2147483647, -2147483648.0, 0})}}));
}

/// The first and the last group keep their rows, and those between them change.
CONFORMANCE(Groups, RowsKeepTheirBits, .emulated = 0) {
  std::array<std::vector<double>, 2> kept;
  for (const int run : {0, 1}) {
    Case test = in_way(6, {.spec = "me,mk,enk->mn", .extents = {{'k', 1000}, {'e', 4}}, .batch_invariant = true});
    test.type = kBF16;
    test.values = reals();
    test.operands = {run == 0 ? in_segments({20, 20, 290, 301}) : in_segments({20, 151, 290, 301})};
    Trial trial(test);
    trial.run();
    trial.verify();
    const std::vector<std::int64_t> positions = trial.result().positions();
    for (std::int64_t i = 0; i < std::ssize(positions); ++i) {
      if (i / 136 < 20 || i / 136 >= 151) kept.at(run).push_back(trial.result().get(positions[i]));
    }
  }
  expect(kept[0] == kept[1], "a row has changed with the routing of others");
}

CONFORMANCE(Groups, RandomCalls, .variants = 64, .emulated = 24) {
  Random random(variant);
  const std::string spec = random.pick(
      {"me,mk,enk->mn", "me,mk,ekn->nm", "me,mn,mk->enk", "me,mn,mk->kne", "me,mt,tk,enk->mn", "me,mt,tk,mn->ekn",
       "me,mt,tn,mk->enk", "mt,tk,nk->nm", "mt,tk,mn->kn", "mt,mk,kn->tn", "me,bmk,enk->bmn", "me,mbk,ebnk->mbn",
       "me,mbk,mbn->ekn", "mbt,tk,kn->mbn", "mbt,mbk->tk", "me,mk,nk->mn", "me,mk,ek->m", "me,mt,mk,enk->tn"});
  const auto extent = [&](std::int64_t most) { return random.chance(0.15) ? 1 : random.integer(2, most); };
  const auto aligned = [&](std::int64_t most) { return random.chance(0.6) ? 8 * extent(most / 8) : extent(most); };
  const DType type = random.pick({kBF16, kF16, kF16, kF32, kE4M3});
  Case test{.spec = spec,
            .extents = {{'m', extent(sized(300, 900))},
                        {'e', extent(9)},
                        {'t', extent(40)},
                        {'b', extent(3)},
                        {'n', aligned(200)},
                        {'k', aligned(120)}},
            .type = type,
            .layout = random.pick({Layout{}, Layout{}, pitched(), Layout{.offset = 1}, Layout{.order = "knm"}}),
            .values = integers(-1, 1),
            .epilogue = "acc + 1",
            .results = {{.type = random.pick({kF32, kBF16})}},
            .expected = [](const Terms& t) { return t.acc + 1; },
            .batch_invariant = random.chance(0.2),
            .options = random.chance(0.25) ? "family=sm80" : "",
            .seed = random.bits()};
  if (spec.starts_with("me")) test.operands.push_back(in_segments());
  if (spec.find('t') != std::string::npos) test.operands.push_back(in_one_hot());
  for (ArraySpec& selector : test.operands) {
    selector.type = random.pick({kI32, kI64});
    selector.layout = Layout{.step = random.pick({1, 1, 3}), .reversed = random.pick({"", "", "me"})};
  }
  check(test);
}

Field mixture(const Terms& t, DType type) {
  const auto product = [&](const Field& a, const Field& b, const char* modes) {
    return contract(a, b, modes, type, Precision::kHighest);
  };
  const Field both = product(t.operands[2], t.operands[3], "tegn");
  const Field hidden = cast(type, relu(slice(both, 'g', 0)) * slice(both, 'g', 1));
  return sum(sum(t.operands[0] * t.operands[1], "j") * cast(type, product(hidden, t.operands[4], "teq")), "e");
}

CONFORMANCE(Groups, MixtureOfExperts, .variants = 5, .emulated = 4) {
  const DType type = variant == 3 ? kF32 : kF16;
  const std::int64_t tokens = std::array{1, 70, 33, 20, 1500}.at(variant);
  check({.spec = "tje,tj,tk,egnk,eqn->tq",
         .extents = {{'t', tokens}, {'j', 3}, {'e', 6}, {'k', 64}, {'q', 64}, {'g', 2}, {'n', 40}},
         .type = type,
         .values = integers(-1, 1),
         .operands = {in_one_hot()},
         .expected = [&](const Terms& t) { return mixture(t, type); },
         .call =
             [](const Views& v) {
               ConstView experts = v.operands[0];
               ConstView gate_up = v.operands[3];
               experts = {experts.data, experts.type, experts.device, v.operands[1].extents};
               gate_up = {gate_up.data, gate_up.type, gate_up.device, {6, 80, 64}};
               return Call::mixture_of_experts(v.operands[2], gate_up, v.operands[4], experts, v.operands[1],
                                               {"relu", v.settings, v.stream});
             },
         .options = variant == 2 ? "family=sm80" : ""});
}

}  // namespace
}  // namespace einfuse::conformance
