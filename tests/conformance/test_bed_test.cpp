// The linear combination alpha * acc + beta * c, compared exactly on one tile and on tiles cut short, in every type.
#include <array>

#include "conformance/harness/case.hpp"

namespace einfuse::conformance {
namespace {

struct Types {
  DType operands;
  DType result;
};

constexpr auto kTypes = std::to_array<Types>({{kF16, kF16},
                                              {kF16, kI8},
                                              {kF32, kF32},
                                              {kI8, kI8},
                                              {kF64, kF64},
                                              {kC64, kC64},
                                              {kF16, kF32},
                                              {kBF16, kBF16},
                                              {kI8, kI32},
                                              {kU8, kU8},
                                              {kE4M3, kE4M3},
                                              {kE5M2, kF16},
                                              {kC128, kC128}});

/// The bytes that hold the saturated values, two along n in each.
Field packed(const Field& values, int lowest) {
  const Field codes = clamp(round(values), lowest, lowest + 15);
  Field pairs = where(codes < 0, codes + 16, codes).arranged("mn");
  pairs.modes = "mnp";
  pairs.extents = {pairs.extents[0], pairs.extents[1] / 2, 2};
  return slice(pairs, 'p', 0) + 16 * slice(pairs, 'p', 1);
}

/// With `cast`, the result has 4 bits.
void run_bed(DType operands, DType result, const std::string& cast = "") {
  const std::int64_t tile = sized(64, 128);
  const std::int64_t vector = cast.empty() ? 16 / bytes_of(result) : 32;
  const Layout layout{.pitch_bytes = static_cast<int>(tile) * bytes_of(result)};
  int turn = 0;
  for (const std::int64_t rows : {tile, tile - 3, tile - 6}) {
    for (const std::int64_t columns : {tile, tile - vector, tile - 2 * vector, cast.empty() ? tile - 5 : tile - 6}) {
      for (const double alpha : {1.0, 0.0, 2.25}) {
        for (const double beta : {0.0, 1.0, -1.25}) {
          if (backend().emulated && ++turn % 10 != 0) continue;
          check({.extents = mnk(rows, columns, 16),
                 .type = operands,
                 .values = cast.empty() ? integers(-20, 20) : integers(-4, 4),
                 .operands = {{}, {.values = integers(-1, 1)}},
                 .epilogue = cast + "(alpha * acc + beta * c[m,n])",
                 .inputs = {{"c", "mn", cast.empty() ? result : kI8, layout}},
                 .scalars = {{"alpha", alpha}, {"beta", beta}},
                 .results = {{.type = result, .layout = layout}},
                 .expected = [&](const Terms& t) {
                   const Field values = t["alpha"] * t.acc + t["beta"] * t["c"];
                   return cast.empty() ? values : packed(values, cast == "i4" ? -8 : 0);
                 }});
        }
      }
    }
  }
}

CONFORMANCE(TestBed, LinearCombination, .variants = kTypes.size(), .emulated = 2) {
  run_bed(kTypes.at(variant).operands, kTypes.at(variant).result);
}

CONFORMANCE(TestBed, FourBits, .variants = 2, .emulated = 1) {
  run_bed(variant == 0 ? kI8 : kF16, kU8, variant == 0 ? "i4" : "u4");
}

}  // namespace
}  // namespace einfuse::conformance
