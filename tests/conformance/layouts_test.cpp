// Bare products over operand layouts, edges, batches and strides, compared exactly.
#include <array>

#include "conformance/harness/case.hpp"

namespace einfuse::conformance {
namespace {

constexpr std::array kSpecs{"mk,nk->mn", "mk,kn->mn", "km,nk->mn", "km,kn->mn"};

CONFORMANCE(Layouts, OperandOrders, .variants = 16, .emulated = 4) {
  const DType type = std::array{kF16, kBF16, kF32, kF32}.at(variant / 4);
  std::vector<Extents> shapes{mnk(131, 139, 77), mnk(129, 140, 330)};
  if (!backend().emulated) shapes.push_back(mnk(1100, 900, 136));
  if (!on_gpu()) shapes.insert(shapes.end(), {mnk(128, 128, 64), mnk(255, 257, 8)});
  for (const Extents& extents : shapes) {
    check({.spec = kSpecs.at(variant % 4),
           .extents = extents,
           .type = type,
           .layout = pitched(),
           .precision = variant / 4 == 2 ? Precision::kTf32 : Precision::kHighest});
  }
}

CONFORMANCE(Layouts, Tf32, .variants = 2, .emulated = 2) {
  check({.spec = kSpecs.at(variant),
         .extents = mnk(sized(70, 300), sized(72, 264), sized(100, 516)),
         .type = kF32,
         .values = reals(),
         .precision = Precision::kTf32});
}

CONFORMANCE(Layouts, ColumnMajorResult, .variants = 4) {
  for (const Extents& extents : {mnk(136, 72, 40), mnk(sized(131, 517), sized(77, 263), 72)}) {
    check(
        {.spec = kSpecs.at(variant), .extents = extents, .layout = pitched(), .results = {{.layout = pitched("nm")}}});
  }
}

// Each extent in turn lies just under, on and just over the sizes that tiles have.
CONFORMANCE(Layouts, RaggedEdges, .variants = 3, .emulated = 3) {
  const char mode = std::array{'k', 'm', 'n'}.at(variant);
  for (const std::int64_t edge : {8, 16, 32, 64, 128, 192, 256}) {
    if (backend().emulated && edge != 64 && edge != 128) continue;
    for (const std::int64_t extent : {edge - 1, edge, edge + 1}) {
      Extents extents = mnk(72, 88, 40);
      extents[mode] = extent;
      check({.extents = extents, .layout = pitched()});
    }
  }
}

// More tiles than multiprocessors, so that persistent blocks come round again and rings wrap.
CONFORMANCE(Layouts, ManyWaves, .variants = 3) {
  const Extents extents =
      std::array{mnk(sized(520, 2312), sized(264, 2056), 72), mnk(40000, 72, 40), mnk(72, 40000, 40)}.at(variant);
  check({.extents = extents});
}

CONFORMANCE(Layouts, LongContraction, .variants = 4, .emulated = 2) {
  for (const std::int64_t k : {sized(2048, 16384), sized(1531, 20011)}) {
    check({.spec = kSpecs.at(3 * (variant % 2)),
           .extents = mnk(72, 40, k),
           .type = variant < 2 ? kF16 : kF32,
           .layout = pitched(),
           .results = {{.type = kF32}}});
  }
}

constexpr std::array kBatchedSpecs{"bmk,bnk->bmn", "bhmk,bhkn->bmhn", "mbk,nk->bmn",     "mkb,nkb->mnb",
                                   "bmk,kn->bmn",  "mk,bnk->bmn",     "bmhk,bnhk->bhmn", "mhk,knh->mn"};

CONFORMANCE(Layouts, Batches, .variants = kBatchedSpecs.size(), .emulated = 2) {
  for (const std::int64_t batches : {sized(2, 3), sized(5, 37)}) {
    check({.spec = kBatchedSpecs.at(variant),
           .extents = {{'b', batches}, {'h', 3}, {'m', sized(40, 136)}, {'n', 72}, {'k', 40}}});
  }
}

CONFORMANCE(Layouts, OddStrides, .variants = 6, .emulated = 2) {
  const Layout layout = std::array<Layout, 6>{{{},
                                               {.step = 2, .reversed = "mk"},
                                               {.order = "knm", .padding = 3, .offset = 1},
                                               {.pitch_bytes = 16, .reversed = "mn"},
                                               {.padding = 1, .pitch_bytes = 8},
                                               {.offset = 4, .step = 3, .reversed = "n"}}}
                            .at(variant);
  for (const Extents& extents : {mnk(67, 35, 45), mnk(sized(69, 517), sized(37, 263), 131)}) {
    check({.extents = extents,
           .layout = layout,
           .epilogue = "acc + c[m,n]",
           .inputs = {{"c", "mn"}},
           .expected = [](const Terms& t) { return t.acc + t["c"]; }});
  }
}

CONFORMANCE(Layouts, OverlappingAndRepeatedOperands, .variants = 3, .emulated = 0) {
  const Layout window{.strides = {std::array{1, 8, -3}.at(variant), 1}};
  check({.extents = mnk(70, 40, 48),
         .operands = {{.layout = window}, {.layout = Layout{.repeated = std::array{"", "n", "k"}.at(variant)}}}});
}

constexpr std::array kDegenerateSpecs{"mk,k->m",      "m,n->mn", "k,k->",    "mn,mn->mn",
                                      "bij,bjl->bil", "k,kn->n", "mk,mk->m", "km,km->m"};

CONFORMANCE(Layouts, DegenerateProducts, .variants = kDegenerateSpecs.size(), .emulated = 0) {
  for (const std::int64_t scale : {std::int64_t{1}, sized(2, 20)}) {
    check({.spec = kDegenerateSpecs.at(variant),
           .extents = {{'m', 37 * scale + 1 - scale % 2},
                       {'n', 72 * scale},
                       {'k', 136 * scale},
                       {'b', 150 * scale},
                       {'i', 3},
                       {'j', 4},
                       {'l', 5}},
           .results = {{.type = kF32}}});
  }
}

// Contractions from chemistry and from tensor-times-matrix, where no operand is in matrix order.
constexpr std::array kTensorSpecs{"dbea,ec->abcd", "aebf,dfce->abcd", "dega,gfbc->abcdef", "bda,dc->abc",
                                  "cad,dcb->ab",   "aecd,be->abcd",   "gdbc,efga->abcdef", "acd,dbc->ab"};

CONFORMANCE(Layouts, TensorContractions, .variants = 2 * kTensorSpecs.size()) {
  const std::string spec = kTensorSpecs.at(variant % kTensorSpecs.size());
  const bool six_modes = spec.ends_with("abcdef");
  Extents extents;
  for (const char mode : std::string_view("abcdefg")) {
    const bool wide = six_modes ? mode == 'a' || mode == 'g' : mode % 2 == 1;
    extents[mode] = (wide ? sized(8, 24) : sized(4, 8)) - variant / kTensorSpecs.size();
  }
  if (six_modes) extents['d'] = 3;
  check({.spec = spec, .extents = extents});
}

// Rows of an odd length start at every offset within 16 bytes, and these lengths end them at every one.
CONFORMANCE(Layouts, OddRowsOfResults, .variants = 3, .emulated = 3) {
  const auto [type, options] =
      std::array<std::pair<DType, const char*>, 3>{
          {{kBF16, "swap=0,tile=128x128"}, {kF32, "swap=0,tile=128x128"}, {kF16, "swap=1,tile=128x128"}}}
          .at(variant);
  for (const std::int64_t columns : {3, 65, 71, 133, 191}) {
    check({.extents = mnk(70, columns, 64),
           .results = {{.type = type}},
           .options = concat("detour=0,pack=none,schedule=cooperative,cluster=1x1,depth=64,", options)});
  }
}

}  // namespace
}  // namespace einfuse::conformance
