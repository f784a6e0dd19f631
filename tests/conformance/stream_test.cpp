// Stream-K. The counts of visits are primes, so that no GPU's waves divide them.
#include <array>

#include "conformance/harness/case.hpp"

namespace einfuse::conformance {
namespace {

struct Kernel {
  const char* spec;
  DType type;
  DType result;
  const char* schedule;
  int rows;
  int columns;
  int cluster_rows;
  int cluster_columns;
};

constexpr std::array<Kernel, 6> kKernels{{
    {"mk,nk->mn", kBF16, kBF16, "cooperative", 128, 208, 1, 1},
    {"km,kn->mn", kF16, kF32, "pingpong", 128, 80, 1, 1},
    {"mk,nk->mn", kI8, kI32, "pingpong", 64, 144, 1, 1},
    {"mk,nk->mn", kE4M3, kF32, "cooperative", 256, 64, 1, 1},
    {"mk,kn->mn", kBF16, kF16, "pingpong", 128, 144, 2, 1},
    {"km,nk->mn", kF16, kF16, "cooperative", 128, 256, 1, 2},
}};

/// The last tile is cut short on both sides, and the result overwrites an input.
Case streamed(const Kernel& kernel, const char* stream, std::int64_t visits, std::int64_t depth) {
  return {.spec = kernel.spec,
          .extents =
              mnk(visits * kernel.rows * kernel.cluster_rows - 48, kernel.columns * kernel.cluster_columns - 16, depth),
          .type = kernel.type,
          .values = integers(-1, 1),
          .epilogue = "acc + c[m,n]",
          .inputs = {{.name = "c", .modes = "mn", .type = kernel.result}},
          .results = {{.name = "c"}},
          .expected = [](const Terms& t) { return t.acc + t["c"]; },
          .options =
              concat("family=sm90,swap=0,pack=none,load=tma,schedule=", kernel.schedule, ",tile=", kernel.rows, "x",
                     kernel.columns, ",cluster=", kernel.cluster_rows, "x", kernel.cluster_columns, ",stream=", stream),
          .explained = "stream-K"};
}

// The segments are equal but for the last, and all but the first two are added from the workspace.
CONFORMANCE(Stream, FewTilesInManySegments, .variants = kKernels.size(), .emulated = 4, .cpu = false) {
  const Kernel& kernel = kKernels.at(variant);
  check(streamed(kernel, "tail", sized(1, 5), size_of(kernel.type) == 1 ? 6544 : 3280));
}

// A cluster's steps begin in one tile and end in the next.
CONFORMANCE(Stream, MostOfAWave, .variants = 4, .emulated = 2, .cpu = false) {
  check(streamed(kKernels.at(variant), "tail", sized(3, 97), 1168));
}

CONFORMANCE(Stream, TailBesideWholeWaves, .variants = kKernels.size(), .emulated = 5, .cpu = false) {
  check(streamed(kKernels.at(variant), "tail", sized(5, 277), 272));
}

// Some clusters also take a whole tile between their segments.
CONFORMANCE(Stream, TailAndAWave, .variants = kKernels.size(), .emulated = 6, .cpu = false) {
  check(streamed(kKernels.at(variant), "wave", sized(7, 223), 656));
}

CONFORMANCE(Stream, GatedBatches, .cpu = false) {
  check({.spec = "bmk,bgnk->bmgn",
         .extents = {{'b', sized(3, 97)}, {'m', 100}, {'g', 2}, {'n', 88}, {'k', 520}},
         .values = integers(-1, 1),
         .epilogue = "acc[g=0] - 2 * acc[g=1]",
         .expected = [](const Terms& t) { return slice(t.acc, 'g', 0) - slice(t.acc, 'g', 1) * 2; },
         .options = "family=sm90,schedule=cooperative,tile=128x96,capacity=128,cluster=1x1,stream=tail",
         .explained = "stream-K"});
}

}  // namespace
}  // namespace einfuse::conformance
