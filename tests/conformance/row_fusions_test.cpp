// Each way in which a product's kernel runs reductions, forced, so that none goes untested.
#include <array>
#include <limits>

#include "conformance/harness/case.hpp"
#include "conformance/harness/trial.hpp"

namespace einfuse::conformance {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Forced {
  std::int64_t columns;
  const char* options;
  const char* explained;
};

// The causal mask empties whole parts, the others whole rows. Several waves reuse each mailbox.
CONFORMANCE(RowFusions, MaskedSoftmax, .variants = 11, .emulated = 6) {
  const Forced forced = std::array<Forced, 11>{
      {
          {150, "family=sm90,reduce=whole,schedule=pingpong,tile=64x32", "whole in a cluster"},
          {104, "reduce=whole,schedule=sidebyside,tile=64x128", "whole in a block"},
          {2100, "reduce=rescale,part=128", "rescale"},
          {200, "reduce=twice,part=64", "in parts of 64"},
          {50, "reduce=whole,schedule=cooperative,tile=128x64", "whole in a warpgroup"},
          {90, "family=sm80,reduce=whole,schedule=sidebyside,tile=128x128", "whole in a block"},
          {512, "family=sm90,reduce=whole,schedule=pingpong,tile=64x256", "whole in a cluster"},
          {1000, "family=sm90,reduce=whole,schedule=pingpong,tile=128x128", "whole in a cluster"},
          {2048, "family=sm90,reduce=whole,schedule=cooperative,tile=128x256", "whole in a cluster"},
          {500, "family=sm90,reduce=whole,schedule=sidebyside,tile=64x512", "whole in a block"},
          {4099, "family=sm90,reduce=rescale,part=256", "rescale"},
      }}.at(variant);
  const std::int64_t batches = forced.columns > 2048 ? 3 : sized(7, 40);
  std::vector<double> keep(batches * forced.columns, 1);
  for (std::int64_t i = 1; i < std::ssize(keep); ++i) keep[i] = i / forced.columns != 1 && i % 7 != 3 ? 1 : 0;
  check(
      {.spec = "bmk,bnk->bmn",
       .extents =
           {{'b', batches}, {'m', forced.columns > 2048 ? 20 : sized(140, 300)}, {'n', forced.columns}, {'k', 16}},
       .values = reals(),
       .epilogue = "x = where(keep[b,n] & index(n) <= 20 * index(m), acc - 50, -inf); return softmax(x, n), max(x, n)",
       .inputs = {{.name = "keep", .modes = "bn", .type = kBool, .values = listed(keep)}},
       .results = {{}, {.type = kF32}},
       .expected =
           [&](const Terms& t) {
             const Field x = where(t["keep"] & (t.index('n') <= t.index('m') * 20), t.acc - 50, -kInfinity);
             return Results{stored_softmax(kF16, x, "n"), max(x, "n")};
           },
       .options = forced.options,
       .explained = forced.explained});
}

// The mean is a hundred times the deviation, and the result overwrites the residual.
CONFORMANCE(RowFusions, LayerNormInPlace, .variants = 6, .emulated = 2) {
  const Forced forced = std::array<Forced, 6>{
      {
          {168, "family=sm90,reduce=whole,schedule=cooperative,tile=128x64", "whole in a cluster"},
          {168, "reduce=twice,part=64", "in parts of 64"},
          {768, "family=sm90,reduce=whole,schedule=cooperative,tile=128x192", "whole in a cluster"},
          {1024, "family=sm90,reduce=whole,schedule=pingpong,tile=64x256", "whole in a cluster"},
          {776, "family=sm90,reduce=whole,schedule=pingpong,tile=128x128", "whole in a cluster"},
          {300, "family=sm90,reduce=whole,schedule=sidebyside", "whole in a block"},
      }}.at(variant);
  check({.extents = mnk(sized(270, 9000), forced.columns, 24),
         .values = reals(),
         .epilogue = "h = acc + c[m,n] + 160; return layer_norm(h, n) * gamma[n], mean(h, n)",
         .inputs = {{"c", "mn"}, {"gamma", "n"}},
         .results = {{"c"}, {.type = kF32}},
         .expected =
             [](const Terms& t) {
               const Field h = t.acc + t["c"] + 160;
               return Results{layer_norm(h, "n") * t["gamma"], mean(h, "n")};
             },
         .options = forced.options,
         .explained = forced.explained});
}

// Two exchanges, an integer reduction, more live values than there are sums, and a row result in its input's place.
CONFORMANCE(RowFusions, ReductionsOfReductions, .variants = 2) {
  check({.spec = variant == 0 ? "mk,hnk->mhn" : "hnk,mk->hnm",
         .extents = {{'h', 2}, {'m', sized(72, 2000)}, {'n', 88}, {'k', 24}},
         .epilogue = "x = relu(acc - min(acc, n) - 20); return x * sum(x > 3, n) + acc, max(x, n) + r[m,h]",
         .inputs = {{.name = "r", .modes = "mh", .type = kF32}},
         .results = {{.type = kF32}, variant == 0 ? ArraySpec{"r"} : ArraySpec{.type = kF32}},
         .expected =
             [](const Terms& t) {
               const Field x = relu(t.acc - min(t.acc, "n") - 20);
               return Results{x * sum(x > 3, "n") + t.acc, max(x, "n") + t["r"]};
             },
         .options = "family=sm90,reduce=whole,part=32",
         .explained = "whole in a cluster"});
}

// Rows start at every alignment, and the logits overwrite an input that the later passes must do without.
CONFORMANCE(RowFusions, Rescaling, .variants = 4, .emulated = 2) {
  std::vector<double> mask(2101, -kInfinity);
  std::fill(mask.begin() + 300, mask.end(), 0.5);
  const DType type = variant < 2 ? kF16 : variant == 2 ? kBF16 : kF32;
  check({.extents = mnk(sized(9, 300), std::ssize(mask), 16),
         .type = type,
         .layout = {.padding = 2, .offset = 1},
         .values = reals(-2, 2),
         .epilogue = concat("x = acc + c[m,n]; return softmax(x, n", variant == 1 ? ", empty=0" : "", "), x"),
         .inputs = {{.name = "c", .modes = "mn", .values = listed(mask)}},
         .results = {{}, {"c"}},
         .expected = [&](const Terms& t) { return Results{stored_softmax(type, t.acc + t["c"], "n"), t.acc + t["c"]}; },
         .precision = Precision::kTf32,
         .options = type == kF32 ? "reduce=rescale,part=64" : "reduce=rescale,part=192",
         .explained = variant == 1 ? "rescale: pointwise" : "in place"});
}

CONFORMANCE(RowFusions, StatisticsOnly, .variants = 3) {
  check({.extents = mnk(sized(70, 700), sized(300, 5001), 24),
         .values = reals(),
         .epilogue = "x = acc + bias[n] - 30; logsumexp(x, n) - sum(where(index(n) == t[m], x, 0), n)",
         .inputs =
             {{"bias", "n"},
              {.name = "t", .modes = "m", .type = kI64, .values = listed({0, 299, -1, 64, 0x1p32 + 5, -0x1p63, 63})}},
         .results = {{.type = kF32}},
         .expected =
             [](const Terms& t) {
               const Field x = t.acc + t["bias"] - 30;
               return logsumexp(x, "n") - sum(where(equal(t.index('n'), t["t"]), x, 0), "n");
             },
         .options =
             std::array{"family=sm90,reduce=parts,part=64,cluster=1x2", "family=sm90,reduce=parts,part=256,cluster=2x1",
                        "family=sm90,reduce=parts,part=128,schedule=pingpong"}
                 .at(variant),
         .explained = "merge parts"});
}

// The parts' maxima lie far apart, and far from 0.
CONFORMANCE(RowFusions, SoftmaxWeightedSums, .variants = 3, .emulated = 3) {
  const std::string entropy =
      std::array{"-sum(softmax(x, n) * log_softmax(x, n), n)", "l = x - logsumexp(x, n); sum(-l * exp(l), n)",
                 "e = exp(x - max(x, n)); sum(-log_softmax(x, n) * (e / sum(e, n)), n)"}
          .at(variant);
  const std::size_t last = entropy.rfind(';') + 1;
  check({.extents = mnk(sized(70, 700), sized(300, 5001), 24),
         .values = reals(),
         .epilogue = concat("x = acc + bias[n] + 90;", entropy.substr(0, last), entropy.substr(last),
                            ", sum(softmax(x, n) * v[m,n], n)"),
         .inputs = {{.name = "bias", .modes = "n", .values = reals(-20, 20)}, {"v", "mn"}},
         .results = {{.type = kF32}, {.type = kF32}},
         .expected =
             [](const Terms& t) {
               const Field x = t.acc + t["bias"] + 90;
               return Results{-sum(softmax(x, "n") * log_softmax(x, "n"), "n"), sum(softmax(x, "n") * t["v"], "n")};
             },
         .options = variant == 1 ? "family=sm80,reduce=parts,part=64" : "reduce=parts,part=128",
         .explained = "merge parts"});
}

// Small whole numbers tie often, within a part and between parts.
CONFORMANCE(RowFusions, Positions, .variants = 3, .emulated = 3) {
  const std::int64_t columns = variant == 2 ? 120 : sized(300, 5001);
  std::vector<double> poison(3 * columns);
  poison[columns - 1] = poison[columns - 40] = std::numeric_limits<double>::quiet_NaN();
  check({.extents = mnk(sized(70, 700), columns, 8),
         .values = integers(-1, 1),
         .epilogue = "x = acc + c[m,n]; return argmax(x, n), argmin(x, n)",
         .inputs = {{.name = "c", .modes = "mn", .values = listed(poison)}},
         .results = {{.type = kI64}, {.type = kI64}},
         .expected =
             [&](const Terms& t) {
               const Field x = where(equal(t["c"], 0), t.acc, 0);
               const auto first = [&](const Field& extremum) {
                 const Field wins = where(equal(sum(t["c"], "n"), 0), equal(x, extremum), ~equal(t["c"], 0));
                 return min(where(wins, t.index('n'), static_cast<int>(columns)), "n");
               };
               return Results{first(max(x, "n")), first(min(x, "n"))};
             },
         .options = std::array{"reduce=parts,part=64", "family=sm80,reduce=parts", "reduce=whole"}.at(variant),
         .explained = variant == 2 ? "whole" : "merge parts"});
}

// The mask leaves whole parts empty, and the last rows have no target.
CONFORMANCE(RowFusions, MaskedAndAddedSoftmaxWeightedSums) {
  check({.extents = mnk(210, 200, 8),
         .values = reals(),
         .epilogue = "keeps = index(n) <= index(m); x = where(keeps, acc, -inf); p = softmax(x, n)\n"
                     "return sum(where(keeps, p * log(p), 0), n), sum(where(index(n) == index(m), log(p), 0), n), "
                     "sum(p * acc - p * index(n), n)",
         .results = {{.type = kF32}, {.type = kF32}, {.type = kF32}},
         .expected =
             [](const Terms& t) {
               const Field keeps = t.index('n') <= t.index('m');
               const Field x = where(keeps, t.acc, -kInfinity);
               const Field p = softmax(x, "n");
               return Results{sum(where(keeps, p * log_softmax(x, "n"), 0), "n"),
                              sum(where(equal(t.index('n'), t.index('m')), log_softmax(x, "n"), 0), "n"),
                              sum(p * t.acc - p * t.index('n'), "n")};
             },
         .options = "reduce=parts,part=64",
         .explained = "merge parts"});
}

CONFORMANCE(RowFusions, ColumnSumsAndMaximumBesideTheResult) {
  check({.spec = "bmk,nk->bmn",
         .extents = {{'b', 2}, {'m', sized(150, 700)}, {'n', 72}, {'k', 24}},
         .epilogue = "y = acc + bias[n]; return y, sum(y, m), max(abs(y), b, m, n)",
         .inputs = {{"bias", "n"}},
         .results = {{}, {.type = kF32}, {.type = kF32}},
         .expected =
             [](const Terms& t) {
               const Field y = t.acc + t["bias"];
               return Results{y, sum(y, "m"), max(abs(y), "bmn")};
             },
         .options = "reduce=parts,part=64",
         .explained = "reduces m in parts"});
}

// The lengths call for each method in turn.
CONFORMANCE(RowFusions, BatchInvariance, .variants = 4) {
  Case test{
      .extents = mnk(0, std::array{300, 2100, 2100, 2100}.at(variant), 24),
      .values = reals(),
      .epilogue = std::array{"softmax(acc, n)", "logsumexp(acc, n)", "softmax(acc, n)", "rms_norm(acc, n)"}.at(variant),
      .results = {{.type = kF32}},
      .expected =
          [&](const Terms& t) {
            if (variant == 1) return logsumexp(t.acc, "n");
            return variant == 3 ? rms_norm(t.acc, "n", 1e-5) : stored_softmax(kF32, t.acc, "n");
          },
      .batch_invariant = true};
  check_rows_keep_their_bits(test, {1, 9, sized(130, 3000)});
}

}  // namespace
}  // namespace einfuse::conformance
