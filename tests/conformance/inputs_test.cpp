// How a product's kernel reads the epilogue's inputs: in pieces that lanes trade, and without masks.
#include <array>
#include <utility>

#include "conformance/harness/case.hpp"

namespace einfuse::conformance {
namespace {

// The rows end within the pieces of a quad.
CONFORMANCE(Inputs, InPieces, .variants = 3, .emulated = 3, .cpu = false) {
  const auto [type, options] = std::array<std::pair<DType, const char*>, 3>{
      {
          {kBF16, "family=sm90,schedule=pingpong,tile=64x112"},
          {kF16, "family=sm90,schedule=cooperative,tile=128x64,elastic=0"},
          {kF16, "family=sm80,tile=64x64"},
      }}.at(variant);
  for (const Layout& layout : {Layout{}, Layout{.padding = 8, .reversed = "m"}}) {
    check({.extents = mnk(sized(75, 1003), sized(136, 1304), 24),
           .epilogue = "acc + c[m,n]",
           .inputs = {{.name = "c", .modes = "mn", .type = type, .layout = layout, .values = integers(-100, 100)}},
           .results = {{.type = kF32}},
           .expected = [](const Terms& t) { return t.acc + t["c"]; },
           .options = concat(options, ",swap=0,detour=0")});
  }
}

CONFORMANCE(Inputs, ColumnsOfSeveralModes, .variants = 2, .emulated = 2, .cpu = false) {
  const auto [length, columns] = std::array{std::pair{32, "32x4"}, std::pair{16, "16x8"}}.at(variant);
  check({.spec = "mk,pnk->pmn",
         .extents = {{'m', 70}, {'n', length}, {'p', 11}, {'k', 24}},
         .epilogue = "acc + c[p,m,n]",
         .inputs = {{.name = "c", .modes = "pmn", .values = integers(-100, 100)}},
         .expected = [](const Terms& t) { return t.acc + t["c"]; },
         .options = concat("family=sm90,swap=0,detour=0,pack=none,tile=64x128,columns=", columns)});
}

// Rows of whole tiles have no mask, though the last tile has too few rows and a cluster's last has no columns.
CONFORMANCE(Inputs, RowsOfWholeTiles, .variants = 3, .emulated = 3, .cpu = false) {
  const char* options =
      std::array{"family=sm90,reduce=whole,schedule=cooperative,tile=128x64",
                 "family=sm90,reduce=twice,part=64,tile=64x64,cluster=1x2", "family=sm80,reduce=twice,part=64"}
          .at(variant);
  check({.extents = mnk(sized(75, 1003), 192, 24),
         .type = kBF16,
         .values = reals(),
         .epilogue = "layer_norm(acc + c[m,n] + d[n,m] * s[m], n) * gamma[n]",
         .inputs = {{.name = "c", .modes = "mn", .layout = Layout{.reversed = "m"}},
                    {"d", "nm"},
                    {"s", "m"},
                    {.name = "gamma", .modes = "n", .layout = Layout{.reversed = "n"}}},
         .expected = [](const Terms& t) { return layer_norm(t.acc + t["c"] + t["d"] * t["s"], "n") * t["gamma"]; },
         .options = options});
}

}  // namespace
}  // namespace einfuse::conformance
