// The Hopper kernels that take a tile's width and the cluster's shape at run time.
#include <array>
#include <tuple>

#include "conformance/harness/case.hpp"

namespace einfuse::conformance {
namespace {

struct Kernel {
  const char* spec;
  DType type;
  DType result;
  const char* options;
  int rows;
  int narrowest;
  int widest;
};

// Schedule, capacity, operand order, the result's order and type, and the drain meet in pairs.
constexpr std::array<Kernel, 10> kKernels{{
    {"mk,nk->mn", kBF16, kBF16, "schedule=cooperative,swap=0", 128, 192, 256},
    {"km,kn->mn", kF16, kF32, "schedule=cooperative,swap=0,drain=tma", 128, 80, 128},
    {"mk,kn->mn", kBF16, kBF16, "schedule=pingpong,swap=1", 64, 16, 64},
    {"bkm,bnk->bmn", kF16, kF16, "schedule=pingpong,swap=1", 128, 64, 128},
    {"bmk,bnk->bmn", kF16, kF16, "schedule=pingpong,swap=0,drain=threads", 128, 64, 128},
    {"mk,nk->mn", kI8, kI8, "schedule=cooperative,swap=0", 128, 80, 128},
    {"mk,nk->mn", kE4M3, kF32, "schedule=cooperative,swap=1", 128, 80, 128},
    {"km,nk->mn", kF32, kF32, "schedule=cooperative,swap=0", 128, 192, 256},

    {"km,kn->mn", kBF16, kBF16, "schedule=cooperative,swap=1", 128, 192, 256},
    {"mk,kn->mn", kF16, kF32, "schedule=pingpong,swap=0,drain=tma", 64, 144, 192},
}};

template <class... Pieces>
std::string forced(const Pieces&... options) {
  return concat("family=sm90,detour=0,pack=none,load=tma,", options...);
}

void check_tile(const Kernel& kernel, int width, std::string_view cluster, const Extents& extents,
                std::string_view more_options = "", const char* explained = "elastic") {
  check({.spec = kernel.spec,
         .extents = extents,
         .type = kernel.type,
         .epilogue = "acc + c[m,n] + bias[n]",
         .inputs = {{"c", "mn"}, {"bias", "n"}},
         .results = {{.type = kernel.result}},
         .expected = [](const Terms& t) { return t.acc + t["c"] + t["bias"]; },
         .precision = Precision::kTf32,
         .options = forced(kernel.options, ",tile=", kernel.rows, "x", width, ",cluster=", cluster, more_options),
         .explained = explained});
}

CONFORMANCE(Elastic, EveryWidth, .variants = kKernels.size(), .emulated = 8, .cpu = false) {
  constexpr std::array kClusters{"2x1", "1x1", "2x2", "1x2"};
  const Kernel& kernel = kKernels.at(variant);
  const int step = kernel.widest == 256 && kernel.type == kBF16 ? 8 : 16;
  for (int width = kernel.narrowest; width <= kernel.widest; width += step) {
    const char* cluster = kClusters.at((width / step + variant) % kClusters.size());
    const int length = sized(width + 80, 2 * width + 304);
    check_tile(kernel, width, cluster, {{'b', 2}, {'m', length}, {'n', length + 16}, {'k', sized(272, 1040)}});
  }
}

CONFORMANCE(Elastic, OperandsShorterThanTheTile, .variants = kKernels.size(), .emulated = 4, .cpu = false) {
  const Kernel& kernel = kKernels.at(variant);
  for (const char* cluster : {"1x1", "2x2"}) {
    check_tile(kernel, kernel.widest, cluster, {{'b', 3}, {'m', 48}, {'n', 16}, {'k', 272}});
  }
}

CONFORMANCE(Elastic, TallKernelsOverSeveralWaves, .variants = 3, .emulated = 3, .cpu = false) {
  const auto [type, options, capacity] = std::array<std::tuple<DType, const char*, int>, 3>{
      {{kF16, "schedule=pingpong,tile=128x", 192},
       {kBF16, "schedule=pingpong,tile=128x", 160},
       {kE4M3, "schedule=cooperative,tile=256x",
        128}}}.at(variant);
  for (const int width : {capacity - 16, capacity}) {
    Case test{.extents = mnk(sized(300, 2100), sized(416, 2016), 144),
              .type = type,
              .options = forced(options, width, ",swap=0,cluster=", width == capacity ? "1x1" : "1x2"),
              .explained = concat("elastic up to ", capacity)};
    if (capacity == 160) {
      test.epilogue = "acc + c[m,n]";
      test.inputs = {{"c", "mn"}};
      test.expected = [](const Terms& t) { return t.acc + t["c"]; };
    }
    check(test);
  }
}

CONFORMANCE(Elastic, ResultsOfManyTypesAndLayouts, .variants = 1, .emulated = 1, .cpu = false) {
  for (const auto& [width, cluster] : {std::pair{16, "4x1"}, {48, "1x4"}, {112, "1x1"}}) {
    check({.spec = "mk,kn->mn",
           .extents = mnk(136, 208, 200),
           .layout = pitched(),
           .epilogue = "f64(acc), acc > 0, acc + c[m,n], acc * 2",
           .inputs = {{.name = "c", .modes = "mn", .layout = Layout{.reversed = "n"}}},
           .results = {{.type = kF64},
                       {.type = kBool},
                       {.type = kF32, .layout = pitched("nm")},
                       {.type = kF16, .layout = Layout{.offset = 1}}},
           .expected = [](const Terms& t) { return Results{t.acc, t.acc > 0, t.acc + t["c"], t.acc * 2}; },
           .options = forced("schedule=cooperative,swap=0,tile=128x", width, ",cluster=", cluster),
           .explained = "elastic"});
  }
}

CONFORMANCE(Elastic, InPlaceOnOddRows, .variants = 1, .emulated = 1, .cpu = false) {
  for (const Extents& extents : {mnk(133, 171, 330), mnk(61, 53, 330)}) {
    for (const char* cluster : {"1x1", "1x4", "4x1"}) {
      check({.spec = "km,kn->mn",
             .extents = extents,
             .operands = {{.layout = pitched()}, {.layout = pitched()}},
             .epilogue = "acc + c[m,n]",
             .inputs = {{.name = "c", .modes = "mn", .type = kF32}},
             .results = {{.name = "c"}},
             .expected = [](const Terms& t) { return t.acc + t["c"]; },
             .options = forced("schedule=pingpong,swap=0,tile=64x48,cluster=", cluster),
             .explained = "elastic"});
    }
  }
}

CONFORMANCE(Elastic, TwoBatchModes, .variants = 1, .emulated = 1, .cpu = false) {
  check({.spec = "abmk,abnk->bamn",
         .extents = {{'a', 2}, {'b', 3}, {'m', 9}, {'n', 400}, {'k', 32}},
         .type = kI8,
         .results = {{.type = kI8}},
         .options = forced("schedule=pingpong,swap=0,tile=128x176,cluster=2x2"),
         .explained = "elastic"});
}

CONFORMANCE(Elastic, ExtentsOfOne, .variants = 1, .emulated = 1, .cpu = false) {
  for (const Extents& extents : {mnk(1, 200, 72), mnk(200, 1, 72), mnk(40, 200, 1)}) {
    check({.spec = "km,kn->mn",
           .extents = extents,
           .layout = pitched(),
           .options = forced("schedule=pingpong,swap=0,tile=64x48"),
           .explained = "elastic"});
  }
}

CONFORMANCE(Elastic, SharedDepth, .variants = 4, .emulated = 4, .cpu = false) {
  const Kernel& kernel = kKernels.at(std::array{1, 2, 5, 6}.at(variant));
  for (const int parts : {2, 3, 4, 5}) {
    const int width = kernel.widest - parts % 4 * 16;
    check_tile(kernel, width, concat("1x1x", sized(std::min(parts, 4), parts)),
               {{'m', sized(width, 144)}, {'n', sized(width, 80)}, {'k', 3472}});
  }
}

CONFORMANCE(Elastic, LeavesRoomForTheNextKernel, .variants = 2, .emulated = 2, .cpu = false) {
  const Kernel kernel = variant == 0 ? Kernel{"mk,nk->mn", kBF16, kBF16, "schedule=pingpong,swap=0", 64}
                                     : Kernel{"km,kn->mn", kF16, kF32, "schedule=pingpong,swap=0,drain=tma", 64};
  for (const auto& [width, cluster] : {std::pair{16, "1x1"}, {128, "1x1"}, {48, "2x1"}, {96, "2x2"}, {32, "1x1x2"}}) {
    const int rows = cluster == std::string_view("1x1x2") ? 56 : sized(120, 376);
    for (const int depth : {72, 1224}) {
      check_tile(kernel, width, cluster, mnk(rows, 2 * width - 8, depth), ",room=1", "leaves room");
    }
  }
}

CONFORMANCE(Elastic, EpilogueInALoop, .variants = 6, .emulated = 4, .cpu = false) {
  const Kernel& kernel = kKernels.at(std::array{0, 4, 5, 6, 1, 7}.at(variant));
  const bool shares_depth = kernel.narrowest == 80;
  for (const int width : {kernel.narrowest, kernel.widest - 16, kernel.widest}) {
    const Extents ragged{{'b', 2}, {'m', sized(208, 1104)}, {'n', sized(2, 5) * width + 48}, {'k', 272}};
    check_tile(kernel, width, "2x1", ragged, ",loop=1", "epilogue in a loop");
    if (shares_depth) check_tile(kernel, width, "1x1x3", mnk(width, width, 1040), ",loop=1", "epilogue in a loop");
  }
}

// The planes of B lie side by side at the tile's width, and three sharers leave one of them no slice to load.
CONFORMANCE(Elastic, SeveralAccumulators, .variants = 5, .emulated = 5, .cpu = false) {
  const auto [spec, planes, options, narrowest, step,
              capacity] = std::array<std::tuple<const char*, int, const char*, int, int, int>, 5>{
      {{"mk,gnk->mgn", 2, "schedule=cooperative,tile=128x", 80, 16, 128},
       {"mk,ngk->mgn", 2, "schedule=cooperative,tile=256x", 32, 16, 64},
       {"mk,kgn->mgn", 2, "schedule=pingpong,tile=128x", 64, 64, 64},
       {"km,kgn->mgn", 4, "schedule=pingpong,tile=64x", 32, 32, 32},
       {"mk,gnk->mgn", 2, "schedule=pingpong,tile=64x", 16, 16,
        64}}}.at(variant);
  for (int width = narrowest; width <= capacity; width += step) {
    const char* cluster = std::array{"4x1", "1x1", "2x2", variant < 3 ? "2x1" : "1x1x2"}.at(width / 16 % 4);
    const bool shares_depth = cluster == std::string_view("1x1x2");
    check({.spec = spec,
           .extents = {{'m', shares_depth ? 56 : sized(264, 2120)}, {'g', planes}, {'n', 2 * width - 8}, {'k', 200}},
           .epilogue =
               concat("acc[g=0] - 2 * acc[g=1] + 3 * acc[g=", planes - 1, "] + bias[n] + 0 * acc[g=", planes - 2, "]"),
           .inputs = {{"bias", "n"}},
           .results = {{.type = kF32}},
           .expected =
               [last = planes - 1](const Terms& t) {
                 return slice(t.acc, 'g', 0) - slice(t.acc, 'g', 1) * 2 + slice(t.acc, 'g', last) * 3 + t["bias"];
               },
           .options = forced(options, width, ",capacity=", capacity, ",cluster=", cluster),
           .explained = "elastic"});
  }
}

// The operands are matrices, but the result interleaves their modes. A short mode shares the tile's rows with the next.
CONFORMANCE(Elastic, HeadsOfAttention, .variants = 4, .emulated = 4, .cpu = false) {
  const auto [spec, length, options] =
      std::array<std::tuple<const char*, int, const char*>, 4>{
          {{"bsk,hdk->bhsd", 150, "swap=1,schedule=cooperative,tile=128x80"},
           {"bsk,khd->bhsd", 41, "swap=1,schedule=pingpong,tile=128x64"},
           {"bsk,hdk->bhsd", 5, "swap=0,schedule=pingpong,tile=64x16"},
           {"bsk,hdk->bhds", 136, "swap=0,schedule=pingpong,tile=64x48"}}}
          .at(variant);
  for (const char* cluster : {"1x1", "2x1", "1x2", "1x4"}) {
    check({.spec = spec,
           .extents = {{'b', sized(3, 19)}, {'s', length}, {'h', 5}, {'d', 40}, {'k', 136}},
           .epilogue = "acc + bias[h,d] * c[s,d]",
           .inputs = {{"bias", "hd"}, {"c", "sd"}},
           .expected = [](const Terms& t) { return t.acc + t["bias"] * t["c"]; },
           .options = forced(options, ",cluster=", cluster),
           .explained = "elastic"});
  }
}

// One kernel takes rows of one part and of up to eight, the last of which may be nearly empty.
CONFORMANCE(Elastic, RowsOfEveryLength, .variants = 3, .emulated = 3, .cpu = false) {
  const auto [spec, options, narrowest] = std::array<std::tuple<const char*, const char*, int>, 3>{
      {{"mk,nk->mn", "schedule=pingpong,capacity=128,tile=64x", 16},
       {"km,kn->mn", "schedule=cooperative,capacity=256,tile=128x", 144},
       {"mk,kn->mn", "schedule=pingpong,capacity=128,tile=128x",
        64}}}.at(variant);
  for (const int parts : {1, 2, 3, 5, 8}) {
    const int width = narrowest + parts % 4 * 16;
    check({.spec = spec,
           .extents = mnk(sized(136, 9000), (parts - 1) * width + (parts % 2 == 0 ? 8 : width - 8), 24),
           .values = reals(),
           .epilogue = "h = acc + bias[n]; return layer_norm(h, n), logsumexp(h, n)",
           .inputs = {{"bias", "n"}},
           .results = {{}, {.type = kF32}},
           .expected =
               [](const Terms& t) {
                 return Results{layer_norm(t.acc + t["bias"], "n"), logsumexp(t.acc + t["bias"], "n")};
               },
           .options = forced("reduce=whole,", options, width),
           .explained = "elastic"});
  }
}

}  // namespace
}  // namespace einfuse::conformance
