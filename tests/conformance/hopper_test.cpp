// Forced configurations of the Hopper product kernel, so that none goes untested because the cost model avoids it.
#include <array>

#include "conformance/harness/case.hpp"

namespace einfuse::conformance {
namespace {

constexpr std::array kSpecs{"bmk,bnk->bmn", "bmk,bkn->bmn", "bkm,bnk->bmn", "bkm,bkn->bmn"};

std::string forced(std::string_view options) { return concat("family=sm90,detour=0,pack=none,", options); }

/// Ragged in every mode, with an odd count of tiles each way, several waves, and steps that wrap the ring.
std::vector<Extents> awkward_sizes(bool many_waves = false) {
  return {
      {{'b', 2}, {'m', many_waves ? sized(264, 1096) : 264}, {'n', many_waves ? sized(264, 2056) : 264}, {'k', 200}},
      {{'b', 3}, {'m', 72}, {'n', 40}, {'k', sized(584, 2120)}},
      {{'b', sized(7, 300)}, {'m', 8}, {'n', 24}, {'k', 8}}};
}

// Schedule, cluster, operand order, tile, stages, drain and looped epilogues meet in pairs.
constexpr std::array kConfigurations{
    "schedule=cooperative,tile=128x256,cluster=1x1,swap=0,depth=64",
    "schedule=cooperative,tile=128x192,cluster=2x1,swap=0,depth=64,drain=threads",
    "schedule=cooperative,tile=256x64,cluster=1x2,swap=0,depth=32,stages=2,loop=1",
    "schedule=cooperative,tile=128x24,cluster=2x1,swap=1,depth=16,buffers=3",
    "schedule=pingpong,tile=128x128,cluster=2x1,swap=0,depth=64,stages=3",
    "schedule=pingpong,tile=64x48,cluster=1x1,swap=1,depth=128,drain=threads",
    "schedule=pingpong,tile=128x96,cluster=1x2,swap=1,depth=64,buffers=2,loop=1",
    "schedule=pingpong,tile=512x16,cluster=1x1,swap=0,depth=32,band=1",
    "schedule=sidebyside,tile=64x256,cluster=1x2,swap=0,depth=64,loop=1",
    "schedule=sidebyside,tile=128x80,cluster=2x1,swap=1,depth=32,band=2",
    "schedule=cooperative,tile=256x64,cluster=2x2,swap=1,depth=64",
    "schedule=pingpong,tile=64x128,cluster=2x1,swap=0,depth=64",
};

CONFORMANCE(Hopper, Configurations, .variants = 4 * kConfigurations.size(), .emulated = kConfigurations.size(),
            .cpu = false) {
  const int row = variant % kConfigurations.size();
  const int round = variant / kConfigurations.size();
  for (const Extents& extents : awkward_sizes(round == 0)) {
    check({.spec = kSpecs.at((row + row / 4 + round) % 4),
           .extents = extents,
           .type = (row + round / 2) % 2 == 0 ? kF16 : kBF16,
           .epilogue = "acc + c[b,m,n] + bias[n]",
           .inputs = {{"c", "bmn"}, {"bias", "n"}},
           .results = {{.type = (row + round) % 3 == 0 ? kF32 : kF16}},
           .expected = [](const Terms& t) { return t.acc + t["c"] + t["bias"]; },
           .options = forced(concat("elastic=0,", kConfigurations.at(row))),
           .explained = "product: sm90"});
  }
}

CONFORMANCE(Hopper, Tf32, .variants = 4, .emulated = 3, .cpu = false) {
  const auto [spec, options] = std::array<std::pair<int, const char*>, 4>{
      {
          {0, "schedule=pingpong,tile=128x128,cluster=2x1"},
          {1, "schedule=cooperative,tile=128x256,cluster=1x2"},
          {2, "schedule=cooperative,tile=256x64,cluster=2x1,elastic=0"},
          {1, "schedule=pingpong,tile=64x64,cluster=1x1,depth=16"},
      }}.at(variant);
  for (const Extents& extents : awkward_sizes()) {
    check({.spec = kSpecs.at(spec),
           .extents = extents,
           .type = kF32,
           .precision = Precision::kTf32,
           .options = forced(options)});
  }
}

CONFORMANCE(Hopper, Routes, .variants = 6, .emulated = 4, .cpu = false) {
  constexpr std::array kRoutes{"split=3,schedule=pingpong,tile=64x64,cluster=1x1",
                               "pack=ab,detour=1,swap=1",
                               "split=2,schedule=cooperative,tile=128x64,cluster=2x1",
                               "pack=a,swap=0",
                               "pack=b,swap=1",
                               "split=5,pack=ab"};
  for (const Extents& extents : awkward_sizes()) {
    check({.spec = kSpecs.at(variant % 4),
           .extents = extents,
           .epilogue = "relu(acc + bias[n])",
           .inputs = {{"bias", "n"}},
           .expected = [](const Terms& t) { return relu(t.acc + t["bias"]); },
           .options = concat("family=sm90,", kRoutes.at(variant))});
  }
}

CONFORMANCE(Hopper, LoopedEpilogueOfTwoAccumulators, .variants = 1, .emulated = 1, .cpu = false) {
  check({.spec = "mk,gnk->mgn",
         .extents = {{'m', 200}, {'g', 2}, {'n', 296}, {'k', 72}},
         .epilogue = "acc[g=0] - 2 * acc[g=1]",
         .expected = [](const Terms& t) { return slice(t.acc, 'g', 0) - 2 * slice(t.acc, 'g', 1); },
         .options = forced("loop=1,swap=0,schedule=cooperative,tile=128x128"),
         .explained = "epilogue in a loop"});
}

CONFORMANCE(Hopper, ResidentOperand, .variants = 2, .emulated = 2) {
  check({.spec = variant == 0 ? "mk,kn->mn" : "mk,nk->mn",
         .extents = mnk(70000, 24, 72),
         .options = forced(variant == 0 ? "elastic=0,swap=0,tile=128x32,depth=80,cluster=1x1"
                                        : "elastic=0,swap=1,tile=64x128,depth=32,cluster=1x1"),
         .explained = "resident"});
}

CONFORMANCE(Hopper, GathersBothOperands, .variants = kConfigurations.size(), .emulated = 6, .cpu = false) {
  for (const Extents& extents : awkward_sizes()) {
    check({.spec = kSpecs.at((variant + variant / 4) % 4),
           .extents = extents,
           .type = variant % 2 == 0 ? kF16 : kBF16,
           .options = forced(concat("load=gather,", kConfigurations.at(variant))),
           .explained = "and gathers"});
  }
}

struct Gathered {
  const char* spec;
  DType type;
  Layout first;  ///< Of A; TMA can read B.
  const char* options;
  const char* explained;
};

CONFORMANCE(Hopper, GathersWhatTmaCannotRead, .variants = 7, .emulated = 7, .cpu = false) {
  constexpr auto kShared = "swap=0,schedule=cooperative,tile=128x64,cluster=2x1";
  constexpr auto kSwapped = "swap=1,schedule=pingpong,tile=64x32,cluster=1x1";
  const Gathered gathered = std::array<Gathered, 7>{
      {
          {"mk,nk->mn", kF16, {.pitch_bytes = 8, .offset = 4}, kShared, "8-byte copies and TMA"},
          {"km,nk->mn", kBF16, {.pitch_bytes = 4, .offset = 2}, kShared, "4-byte copies and TMA"},
          {"mk,kn->mn", kF16, {.pitch_bytes = 16, .reversed = "m"}, kSwapped, "and gathers K-major by 16-byte"},
          {"km,kn->mn", kF16, {.pitch_bytes = 16, .repeated = "k"}, kSwapped, "and gathers MN-major by 16-byte"},
          {"mk,nk->mn", kI8, {.pitch_bytes = 4, .offset = 4}, kShared, "4-byte copies and TMA"},
          {"mk,nk->mn", kE4M3, {.pitch_bytes = 8, .offset = 8}, kSwapped, "and gathers K-major by 8-byte"},
          {"mjk,nkj->mn", kF16, pitched(), kSwapped, "2-byte copies"},
      }}.at(variant);
  // With few rows, a swapped A stays in the ring from tile to tile.
  for (const std::int64_t rows : {sized(267, 2203), std::int64_t{29}}) {
    check({.spec = gathered.spec,
           .extents = {{'m', rows}, {'n', rows > 29 ? 139 : sized(1100, 40000)}, {'j', 5}, {'k', 83}},
           .type = gathered.type,
           .operands = {{.layout = gathered.first}, {.layout = pitched()}},
           .options = forced(gathered.options),
           .explained = gathered.explained});
  }
}

CONFORMANCE(Hopper, DepthClusters, .variants = 4, .emulated = 3, .cpu = false) {
  const auto [type, options] = std::array<std::pair<DType, const char*>, 4>{
      {
          {kF16, "cluster=1x1x2,schedule=pingpong,tile=64x32"},
          {kI8, "cluster=1x1x4,schedule=pingpong,tile=64x64"},
          {kBF16, "cluster=1x1x3,schedule=cooperative,tile=128x32,elastic=0"},
          {kE4M3, "cluster=1x1x4,schedule=sidebyside,tile=64x64"},
      }}.at(variant);
  for (const std::int64_t depth : {880, 3008}) {
    check({.extents = mnk(sized(50, 190), sized(24, 72), depth),
           .type = type,
           .epilogue = "relu(acc + c[m,n])",
           .inputs = {{"c", "mn", kF32}},
           .results = {{.type = kF32}},
           .expected = [](const Terms& t) { return relu(t.acc + t["c"]); },
           .options = forced(options),
           .explained = "K split across the cluster"});
  }
}

struct Boxed {
  const char* spec;
  const char* options;
};

// Tiles over several modes: each way of writing the staging buffer and of draining it, and more modes than TMA has
// dimensions.
constexpr std::array<Boxed, 8> kBoxed{{
    {"aebd,ce->dcba", "swap=0,schedule=pingpong,tile=256x24,rows=16x16"},
    {"dabe,ec->dcba", "swap=0,schedule=cooperative,tile=128x24,rows=8x16"},
    {"bged,cafg->fedcba", "swap=0,schedule=pingpong,tile=64x96,rows=8x8,columns=24x4"},
    {"fbea,ecfd->dcba", "swap=1,schedule=cooperative,tile=128x64,rows=8x16,columns=32x2"},
    {"afbgce,dg->efdcba", "swap=0,schedule=pingpong,tile=128x24,rows=8x16"},
    {"be,dcea->dcba", "swap=1,schedule=pingpong,tile=192x16,rows=8x24"},
    {"dca,cbd->ba", "swap=0,depth=32"},
    {"cged,bafg->fedcba", "swap=0,schedule=cooperative,tile=128x192,columns=24x8,drain=threads"},
}};

CONFORMANCE(Hopper, TilesOverSeveralModes, .variants = 2 * kBoxed.size(), .emulated = kBoxed.size(), .cpu = false) {
  const Boxed& boxed = kBoxed.at(variant % kBoxed.size());
  const bool many = std::string_view(boxed.spec).find('g') != std::string_view::npos;
  check(
      {.spec = boxed.spec,
       .extents =
           {{'a', 24}, {'b', many ? 5 : 11}, {'c', many ? 3 : 20}, {'d', many ? 8 : 24}, {'e', 8}, {'f', 3}, {'g', 24}},
       .layout = pitched(),
       .epilogue = "acc + bias[b] + index(a)",
       .inputs = {{"bias", "b"}},
       .results = {{.type = variant < kBoxed.size() ? kF16 : kF32}},
       .expected = [](const Terms& t) { return t.acc + t["bias"] + t.index('a'); },
       .options = forced(boxed.options)});
}

}  // namespace
}  // namespace einfuse::conformance
