// topk and argtopk, within a product's kernel and as a pass.
#include <array>
#include <limits>

#include "conformance/harness/case.hpp"

namespace einfuse::conformance {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Results ranks_of(const Field& x, char mode, int count) { return {topk(x, mode, count), argtopk(x, mode, count)}; }

struct Way {
  std::int64_t columns;
  int count;
  const char* options;
  const char* explained;
};

// Small integers tie often. Some rows have NaN in two parts, and some are all -inf, as are the columns past their end.
CONFORMANCE(Selection, TiesAndSpecialValues, .variants = 9, .emulated = 7) {
  const Way way = std::array<Way, 9>{
      {
          {197, 8, "family=sm90,reduce=parts,part=64", "selects along n"},
          {133, 32, "family=sm80,reduce=parts,part=32", "selects along n"},
          {260, 3, "reduce=parts,schedule=sidebyside,part=64", "selects along n"},
          {300, 5, "reduce=parts,schedule=pingpong,tile=128x128", "selects along n"},
          {70, 70, "", "select 70 of 70"},
          {2100, 9, "reduce=detour", "256 threads a row"},
          {333, 2, "family=map,map=40", "select 2 of 40"},
          {50257, 8, "", "select 8"},
          {3000, 1000, "", "select 1000 of 3000"},
      }}.at(variant);
  std::vector<double> special(5 * way.columns, 0);
  std::fill_n(special.begin() + way.columns, way.columns, -kInfinity);
  special[3 * way.columns - 1] = special[3 * way.columns - 66] = kNan;
  special[3 * way.columns + 7] = kInfinity;
  check({.extents = mnk(way.columns > 2000 ? sized(7, 70) : 70, way.columns, 8),
         .values = integers(-1, 1),
         .epilogue =
             concat("x = acc + c[m,n] - 20; return topk(x, n, k=", way.count, "), argtopk(x, n, k=", way.count, ")"),
         .inputs = {{.name = "c", .modes = "mn", .values = listed(special)}},
         .results = {{}, {.type = kI64}},
         .expected = [&](const Terms& t) { return ranks_of(t.acc + t["c"] - 20, 'n', way.count); },
         .options = way.options,
         .explained = way.explained});
}

CONFORMANCE(Selection, OfNanAndTies) {
  check({.spec = "mn->mn",
         .extents = {{'m', 3}, {'n', 6}},
         .type = kF32,
         .values = listed({kNan, kNan, kNan, kNan, kNan, kNan, -kInfinity, -kInfinity, -kInfinity, -kInfinity,
                           -kInfinity, -kInfinity, 1, 5, 5, 2, 5, 0}),
         .epilogue = "argtopk(acc, n, k=3)",
         .results = {{.type = kI64}},
         .expected = [](const Terms&) {
           return where(coordinates('m', 3) < 2, coordinates('n', 3),
                        coordinates('n', 3) + where(coordinates('n', 3) < 2, 1, 2));
         }});
}

CONFORMANCE(Selection, OfEachType, .variants = 4, .emulated = 4) {
  const DType type = std::array{kI8, kF64, kI64, kF32}.at(variant);
  check({.spec = "bmk,nk->bmn",
         .extents = {{'b', 2}, {'m', 41}, {'n', 9}, {'k', 16}},
         .type = type,
         .epilogue = "topk(acc, m, k=4), argtopk(acc, m, k=4)",
         .results = {{.type = variant == 0 ? kI32 : type}, {.type = kI64}},
         .expected = [](const Terms& t) { return ranks_of(t.acc, 'm', 4); }});
}

CONFORMANCE(Selection, AlongRowsOfTheFirstOperandBesideOtherReductions) {
  check({.extents = mnk(150, 40, 16),
         .type = kI8,
         .epilogue = "x = acc * 0.5; return topk(x, m, k=6) - logsumexp(x, m), argtopk(x, m, k=6), sum(x, m)",
         .results = {{.type = kF32}, {.type = kI64}, {.type = kF32}},
         .expected =
             [](const Terms& t) {
               const Field x = t.acc * 0.5;
               return Results{topk(x, 'm', 6) - logsumexp(x, "m"), argtopk(x, 'm', 6), sum(x, "m")};
             },
         .options = "reduce=parts",
         .explained = "selects along m"});
}

CONFORMANCE(Selection, Router) {
  check({.extents = mnk(sized(70, 1000), 128, 32),
         .values = reals(),
         .epilogue = "p = softmax(acc, n); w = topk(p, n, k=8); return w / sum(w, n), argtopk(p, n, k=8)",
         .results = {{}, {.type = kI64}},
         .expected = [](const Terms& t) {
           const Field p = softmax(t.acc, "n");
           return Results{topk(p, 'n', 8) / sum(topk(p, 'n', 8), "n"), argtopk(p, 'n', 8)};
         }});
}

// The product runs again for the first result, and must give the same bits.
CONFORMANCE(Selection, AsAThresholdAndSliced) {
  check({.extents = mnk(37, 150, 24),
         .epilogue = "t = topk(acc, n, k=5); return where(acc >= min(t, n), acc, -inf), t[n=0] - t[n=1]",
         .expected = [](const Terms& t) {
           const Field top = topk(t.acc, 'n', 5);
           return Results{where(t.acc >= min(top, "n"), t.acc, -kInfinity), slice(top, 'n', 0) - slice(top, 'n', 1)};
         }});
}

}  // namespace
}  // namespace einfuse::conformance
