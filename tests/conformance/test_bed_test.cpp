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

CONFORMANCE(TestBed, LinearCombination, .variants = kTypes.size(), .emulated = 2) {
  const auto [operands, result] = kTypes.at(variant);
  const std::int64_t tile = sized(64, 128);
  const std::int64_t vector = 16 / bytes_of(result);
  const Layout layout{.pitch_bytes = static_cast<int>(tile) * bytes_of(result)};
  int turn = 0;
  for (const std::int64_t rows : {tile, tile - 3, tile - 6}) {
    for (const std::int64_t columns : {tile, tile - vector, tile - 2 * vector, tile - 5}) {
      for (const double alpha : {1.0, 0.0, 2.25}) {
        for (const double beta : {0.0, 1.0, -1.25}) {
          if (backend().emulated && ++turn % 10 != 0) continue;
          check({.extents = mnk(rows, columns, 16),
                 .type = operands,
                 .values = integers(-20, 20),
                 .operands = {{}, {.values = integers(-1, 1)}},
                 .epilogue = "alpha * acc + beta * c[m,n]",
                 .inputs = {{"c", "mn", result, layout}},
                 .scalars = {{"alpha", alpha}, {"beta", beta}},
                 .results = {{.type = result, .layout = layout}},
                 .expected = [](const Terms& t) { return t["alpha"] * t.acc + t["beta"] * t["c"]; }});
        }
      }
    }
  }
}

}  // namespace
}  // namespace einfuse::conformance
