// The Hopper kernels that take a tile's width and the cluster's shape at run time.
#include <array>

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
constexpr std::array<Kernel, 11> kKernels{{
    {"mk,nk->mn", kBF16, kBF16, "schedule=cooperative,swap=0", 128, 144, 256},
    {"km,kn->mn", kF16, kF32, "schedule=cooperative,swap=0", 128, 80, 128},
    {"mk,kn->mn", kBF16, kBF16, "schedule=pingpong,swap=1", 64, 16, 64},
    {"bkm,bnk->bmn", kF16, kF16, "schedule=pingpong,swap=1", 128, 48, 128},
    {"bmk,bnk->bmn", kF16, kF16, "schedule=pingpong,swap=0,drain=threads", 128, 48, 128},
    {"mk,nk->mn", kI8, kI8, "schedule=cooperative,swap=0", 128, 80, 128},
    {"mk,nk->mn", kE4M3, kF32, "schedule=cooperative,swap=1", 128, 80, 128},
    {"km,nk->mn", kF32, kF32, "schedule=cooperative,swap=0", 128, 144, 256},
    {"mk,nk->mn", kBF16, kBF16, "schedule=pingpong,swap=0", 128, 144, 160},
    {"km,kn->mn", kBF16, kBF16, "schedule=cooperative,swap=1", 128, 144, 256},
    {"mk,kn->mn", kF16, kF32, "schedule=pingpong,swap=0", 64, 144, 256},
}};

void check_tile(const Kernel& kernel, int width, std::string_view cluster, const Extents& extents) {
  check({.spec = kernel.spec,
         .extents = extents,
         .type = kernel.type,
         .epilogue = "acc + c[m,n] + bias[n]",
         .inputs = {{"c", "mn"}, {"bias", "n"}},
         .results = {{.type = kernel.result}},
         .expected = [](const Terms& t) { return t.acc + t["c"] + t["bias"]; },
         .precision = Precision::kTf32,
         .options = concat("family=sm90,detour=0,pack=none,load=tma,", kernel.options, ",tile=", kernel.rows, "x",
                           width, ",cluster=", cluster),
         .explained = "elastic"});
}

CONFORMANCE(Elastic, EveryWidth, .variants = kKernels.size(), .emulated = 9, .cpu = false) {
  constexpr std::array kClusters{"2x1", "1x1", "2x2", "1x2"};
  const Kernel& kernel = kKernels.at(variant);
  for (int width = kernel.narrowest; width <= kernel.widest; width += 16) {
    const char* cluster = kClusters.at((width / 16 + variant) % kClusters.size());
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

CONFORMANCE(Elastic, WidestPingPongOverSeveralWaves, .variants = 1, .emulated = 1, .cpu = false) {
  for (const int width : {144, 176, 192}) {
    check({.extents = mnk(sized(300, 2100), sized(408, 2008), 136),
           .options = concat("family=sm90,detour=0,pack=none,swap=0,schedule=pingpong,depth=64,tile=128x", width,
                             ",cluster=", width == 176 ? "1x2" : "1x1"),
           .explained = "elastic up to 192"});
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

}  // namespace
}  // namespace einfuse::conformance
