// Quantised operands: each format, each way to a kernel, and the detours.
#include <array>
#include <cmath>

#include "conformance/harness/trial.hpp"

namespace einfuse::conformance {
namespace {

ArraySpec coded(Coded coding) { return {.coded = std::move(coding)}; }
ArraySpec u4(std::int64_t group = 128) { return coded({"u4", {{'k', group}}, kBF16, kU8}); }
ArraySpec fp8(Extents block) { return coded({"e4m3", std::move(block), kF32}); }

struct Form {
  DType type;
  Coded coding;
};

/// Each format in the arithmetic of pairs and in f32, beside both 16-bit types.
std::vector<Form> forms() {
  const auto by = [](std::int64_t group) { return Extents{{'k', group}}; };
  return {{kBF16, {"u4", by(128), kBF16, kU8}}, {kF16, {"u4", by(32), kF16, kU8}},
          {kBF16, {"e2m1", by(32), kU8}},       {kF16, {"e2m1", by(16), kE4M3}},
          {kBF16, {"i4", by(64), kBF16}},       {kBF16, {"i8", by(1000), kBF16}},
          {kBF16, {"u8", by(96), kBF16, kU8}},  {kBF16, {"e4m3", {{'n', 128}, {'k', 128}}, kF32}},
          {kBF16, {"u4", by(48), kF16, kF32}},  {kF16, {"i4", {{'n', 3}, {'k', 32}}, kF32, kI8}},
          {kF16, {"e2m1", by(32), kU8}},        {kBF16, {"e2m1", by(16), kE4M3}},
          {kF16, {"i8", by(128), kF16}},        {kF16, {"u8", by(32), kF16, kU8}},
          {kF16, {"e4m3", by(64), kF16}},       {kF16, {"e5m2", by(1000), kF16}},
          {kBF16, {"e5m2", by(128), kBF16}},    {kBF16, {"i8", by(32), kF32, kI32}}};
}

Case linear(Extents extents, std::vector<ArraySpec> operands, std::string options, std::string explained) {
  return {.extents = std::move(extents),
          .type = kBF16,
          .layout = pitched(),
          .values = integers(-2, 2),
          .operands = std::move(operands),
          .results = {{.type = kF32}},
          .options = std::move(options),
          .explained = std::move(explained)};
}

CONFORMANCE(Quantized, Formats, .variants = 36, .emulated = 24) {
  const auto [type, coding] = forms().at(variant / 2);
  Case test = linear(mnk(19, 150, 330), {{}, coded(coding)}, variant % 2 == 0 ? "family=sm90" : "family=sm80",
                     coding.format + " decoded in registers");
  test.type = type;
  check(test);
}

CONFORMANCE(Quantized, Interleaved, .variants = 16, .emulated = 12) {
  const auto [type, coding] =
      std::array<Form, 4>{{{kBF16, {"interleaved u4", {{'k', 128}}, kBF16, kU8}},
                           {kBF16, {"interleaved small e2m1", {{'k', 32}}, kU8, {}, integers(118, 128)}},
                           {kF16, {"interleaved e2m1", {{'k', 32}}, kU8}},
                           {kF16, {"interleaved i4", {{'k', 64}}, kF32}}}}
          .at(variant / 4);
  const std::string options =
      std::array{"family=sm90", "family=sm80", "family=sm90,tile=128x256", "family=map"}.at(variant % 4);
  Case test = linear(mnk(19, 150, variant < 8 ? 512 : 352), {{}, coded(coding)}, options,
                     variant % 4 < 3 ? "decoded in registers" : "");
  test.type = type;
  check(test);
}

// With one 1 in each row of x, the results are the decoded weights themselves.
CONFORMANCE(Quantized, WeightsAreRoundedOnce, .variants = 18, .emulated = 0) {
  auto [type, coding] = forms().at(variant);
  std::vector<double> identity(257);
  identity[0] = 1;
  if (coding.zeros) coding.zero_values = *coding.zeros == kU8 ? integers(0, 255) : reals(-100, 100);
  Case test = linear(mnk(256, 64, 256), {{.values = listed(identity)}, coded(coding)}, "", "decoded in registers");
  test.type = type;
  test.expected = [](const Terms& t) {
    Field weights = t.operands[1];
    weights.modes = "nm";
    return weights;
  };
  check(test);
}

CONFORMANCE(Quantized, Tiles, .variants = 15, .emulated = 11) {
  const auto [rows, options] = std::array<std::pair<std::int64_t, const char*>, 15>{
      {
          {1, "family=sm90"},
          {60, "family=sm90,tile=128x64,cluster=2x1"},
          {200, "family=sm90,tile=128x112,cluster=1x2"},
          {200, "family=sm90,tile=128x208,cluster=1x1"},
          {16, "family=sm90,tile=128x16,cluster=1x1x3"},
          {16, "family=sm90,split=2"},
          {100, "family=sm90,schedule=pingpong,tile=64x144,stages=4"},
          {40, "family=sm90,elastic=0,stages=2"},
          {20, "family=sm90,load=gather"},
          {70, "family=sm80,stages=2"},
          {8, "family=sm90,tile=128x16,stream=tail"},
          {700, "family=sm90,tile=128x256,stream=tail"},
          {300, "family=sm90,schedule=pingpong,tile=64x256"},
          {1, "family=sm80,split=3"},
          {1000, ""},
      }}.at(variant);
  check(linear(mnk(rows, variant == 4 ? 100 : 300, sized(700, 2100)), {{}, u4()}, options, "u4 decoded in registers"));
}

CONFORMANCE(Quantized, PlainBytes, .variants = 6, .emulated = 4) {
  const DType type = std::array{kI8, kE4M3, kU8}.at(variant / 2);
  check(linear(mnk(16, 200, 300), {{}, {.type = type, .values = integers(type == kU8 ? 0 : -128, 127)}},
               variant % 2 == 0 ? "family=sm90,pack=none" : "family=sm80,pack=none", "decoded in registers"));
}

CONFORMANCE(Quantized, Layouts, .variants = 9, .emulated = 9) {
  Case test = linear(mnk(21, 70, 260), {{}, u4(32)}, "", "decoded in registers");
  Coded& coding = *test.operands[1].coded;
  if (variant == 0) test.operands[1].layout = Layout{.offset = 1};
  if (variant == 1) coding.layout = {.order = "kn", .offset = 1, .reversed = "n"};
  if (variant == 2) test.operands[0].layout = pitched("km");
  if (variant == 3) test.spec = "mk,nk->nm";
  if (variant == 4) {
    test.spec = "bmk,bnk->bmn";
    test.extents['b'] = 3;
    coding.block['b'] = 2;
  }
  if (variant == 5) {
    test.spec = "mk,kn->mn";
    coding.format = "u8";
  }
  if (variant == 6) {
    test.spec = "mk,hnk->mhn";
    test.extents['h'] = 3;
  }
  if (variant == 7) std::swap(test.operands[0], test.operands[1]);
  if (variant == 8) test.extents['k'] = 2;
  check(test);
}

CONFORMANCE(Quantized, Detours, .variants = 14, .emulated = 14) {
  Case test = linear(mnk(21, 70, 260), {{}, u4(32)}, "", "decode");
  test.explained = "";
  Coded& coding = *test.operands[1].coded;
  if (variant == 0) test.spec = "mk,kn->mn";
  if (variant == 1) coding.block = {{'n', 8}, {'k', 40}};
  if (variant == 2) coding.block = {{'k', 7}};
  if (variant == 3) test.type = kF32;
  if (variant == 4) test.type = kF64;
  if (variant == 5) test.operands[1].layout = Layout{.order = "kn"};
  if (variant == 6) test.operands[0] = coded({"i8", {{'k', 64}}, kF32});
  if (variant == 7) test.spec = "mk,nk->m";
  if (variant == 8) test.spec = "mk,kk->mk";
  if (variant == 9) coding.scales = kF64;
  if (variant == 10) test.options = "family=map";
  if (variant == 11) test.spec = "nk,nk->nk";
  if (variant == 12) test.type = kC64;
  if (variant == 12) test.results[0].type = kC64;
  if (variant == 13) {
    test.spec = "mk,kn->mn";
    test.extents = mnk(21, 600, 520);
    coding.block = {{'k', 24}, {'n', 20}};
    test.options = "workspace=200000";
  }
  check(test);
}

CONFORMANCE(Quantized, Epilogues, .variants = 8, .emulated = 6) {
  Case test = linear(mnk(37, 136, 256), {{}, u4()}, variant % 2 == 0 ? "" : "family=sm80", "");
  test.extents['g'] = 2;
  test.operands[1].coded->scale_values = reals(0.002, 0.02);
  if (variant / 2 == 0) {
    test.spec = "mk,gnk->mgn";
    test.epilogue = "silu(acc[g=0]) * acc[g=1]";
    test.expected = [](const Terms& t) { return silu(slice(t.acc, 'g', 0)) * slice(t.acc, 'g', 1); };
    test.explained = "2 accumulators";
  } else if (variant / 2 == 1) {
    test.epilogue = "gelu(acc + bias[n]) + residual[m,n]";
    test.inputs = {{"bias", "n"}, {"residual", "mn"}};
    test.expected = [](const Terms& t) { return gelu(t.acc + t["bias"]) + t["residual"]; };
    test.results = {};
  } else {
    const std::string mode = variant / 2 == 2 ? "n" : "m";
    test.epilogue = "softmax(acc, " + mode + ")";
    test.expected = [=](const Terms& t) { return softmax(t.acc, mode); };
  }
  check(test);
}

/// One position along the first dimension, which has blocks of 1.
ConstView member_of(ConstView view, std::int64_t position) {
  const auto quantization = std::exchange(view.quantization, nullptr);
  view.data = static_cast<const std::byte*>(view.data) + position * view.strides[0] * bytes_of(view.type);
  view.extents.erase(view.extents.begin());
  view.strides.erase(view.strides.begin());
  if (!quantization) return view;
  const auto& [scales, zeros, block, format] = *quantization;
  return quantized(view, {member_of(scales, position), zeros ? std::optional(member_of(*zeros, position)) : zeros,
                          std::vector(block.begin() + 1, block.end()), format});
}

CONFORMANCE(Quantized, Stacks, .variants = 4, .emulated = 4) {
  Case test = linear(mnk(20, 136, 256), {{}, u4(64)}, variant == 1 ? "family=sm80" : "", "2 accumulators");
  if (variant >= 2) test.operands = {fp8({{'k', 128}}), fp8({{'n', 128}, {'k', 128}})};
  if (variant == 3) test.options = "family=sm80";
  test.spec = "mk,gnk->mgn";
  test.extents['g'] = 2;
  test.expected = [](const Terms& t) { return slice(t.acc, 'g', 1) - 2 * slice(t.acc, 'g', 0); };
  test.call = [](const Views& v) {
    return Call::einsum("mk,[2]gnk->mgn", {v.operands[0], member_of(v.operands[1], 1), member_of(v.operands[1], 0)},
                        {"acc[g=0] - 2 * acc[g=1]", {}, v.settings, v.stream});
  };
  check(test);
}

CONFORMANCE(Quantized, Experts, .variants = 10, .emulated = 8) {
  Case test = linear(mnk(301, 136, 192), {in_segments({1, 18, 18, 290, 293}), {}, coded({"e2m1", {{'k', 32}}, kU8})},
                     variant % 2 == 0 ? "" : "family=sm80", "ragged N");
  test.extents.insert({{'e', 5}, {'t', 50}, {'g', 2}});
  test.spec = "me,mk,enk->mn";
  if (variant / 2 == 1) {
    test.spec = "me,mt,tk,egnk->mgn";
    test.operands = {test.operands[0], in_one_hot(), {}, u4(64)};
    test.epilogue = "acc[g=0] - acc[g=1]";
    test.expected = [](const Terms& t) { return slice(t.acc, 'g', 0) - slice(t.acc, 'g', 1); };
  } else if (variant / 2 == 2) {
    test.epilogue = "acc + bias[e,n]";
    test.inputs = {{"bias", "en"}};
    test.expected = [](const Terms& t) { return t.acc + sum(t.operands[0] * t["bias"], "e"); };
    test.results = {};
    if (variant == 4) test.options = "family=sm90,tile=128x256";
  } else if (variant / 2 == 3) {
    test.operands = {test.operands[0], fp8({{'k', 128}}), fp8({{'n', 128}, {'k', 128}})};
    test.explained = "block scales";
  } else if (variant / 2 == 4) {
    test.spec = "me,mk,enk->nm";
  }
  check(test);
}

CONFORMANCE(Quantized, BlockScaledFp8, .variants = 13, .emulated = 9) {
  const std::string options = std::array{"family=sm90,swap=0,schedule=cooperative,tile=128x128,cluster=2x1",
                                         "family=sm90,swap=0,schedule=cooperative,tile=128x176,cluster=1x1",
                                         "family=sm90,swap=1,schedule=pingpong,tile=64x64",
                                         "family=sm90,swap=0,tile=256x128",
                                         "family=sm90,swap=0,tile=64x64,cluster=1x1x2",
                                         "family=sm80,swap=0,stages=2",
                                         "family=sm80,swap=1",
                                         "",
                                         "",
                                         "family=sm90,load=gather",
                                         "family=sm90,split=2",
                                         "",
                                         ""}
                                  .at(variant);
  Case test = linear(mnk(140, 300, 450), {fp8({{'k', 128}}), fp8({{'n', 128}, {'k', 128}})}, options, "block scales");
  if (variant == 4) test.extents = mnk(50, 100, 450);
  if (variant == 7) test.operands[0] = {.type = kE5M2};
  if (variant == 8)
    test.operands = {coded({"e5m2", {{'m', 5}, {'k', 256}}, kU8}), coded({"e4m3", {{'k', 999}}, kBF16})};
  if (variant == 11) test.extents = mnk(1500, 2100, 1030);
  if (variant == 12) test.precision = Precision::kFast;
  check(test);
}

CONFORMANCE(Quantized, StepsThatRunAhead, .variants = 12, .emulated = 8) {
  const std::string options = std::array{"schedule=cooperative,tile=128x128,cluster=1x2,elastic=0,stages=2",
                                         "schedule=pingpong,tile=64x128,elastic=0", "tile=128x96,cluster=1x1,elastic=0"}
                                  .at(variant / 4);
  check(linear(mnk(140, 300, std::array{100, 256, 300, 800}.at(variant % 4)),
               {fp8({{'k', 128}}), fp8({{'n', 128}, {'k', 128}})}, "family=sm90,swap=0," + options, "a step ahead"));
}

CONFORMANCE(Quantized, OneLoadOfScalesForFourSteps, .variants = 6, .emulated = 5) {
  const std::string options = std::array{"swap=0,tile=128x128", "swap=0,tile=128x128,split=3", "swap=1,tile=64x128",
                                         "swap=0,tile=128x64",  "swap=0,tile=128x128",         "tile=128x128"}
                                  .at(variant);
  Case test = linear(variant == 5 ? mnk(2100, 2100, 1536) : mnk(140, 150, 1000),
                     {fp8({{'k', 128}}), fp8({{'n', 128}, {'k', 128}})}, "family=sm90,elastic=0," + options,
                     "scales for 4 steps");
  if (variant == 3) test.operands[0] = {.type = kE4M3};
  if (variant == 4) {
    test.spec = "mk,gnk->mgn";
    test.extents['g'] = 2;
    test.expected = [](const Terms& t) { return slice(t.acc, 'g', 0) - 2 * slice(t.acc, 'g', 1); };
    test.epilogue = "acc[g=0] - 2 * acc[g=1]";
  }
  check(test);
}

CONFORMANCE(Quantized, CodesAndScalesForTheNextProduct, .variants = 2, .emulated = 1) {
  Case test = linear({{'m', 150}, {'g', 2}, {'b', 3}, {'n', 128}, {'k', 256}},
                     {fp8({{'k', 128}}), fp8({{'n', 128}, {'k', 128}})}, variant == 0 ? "family=sm90,reduce=whole" : "",
                     "block scales");
  test.spec = "mk,gbnk->mgbn";
  test.epilogue = "h = relu(acc[g=0]) * acc[g=1]; s = max(abs(h), n) / 448; return e4m3(h / s), s";
  test.results = {{.type = kE4M3}, {.type = kF32}};
  test.expected = [](const Terms& t) -> Results {
    const Field h = relu(slice(t.acc, 'g', 0)) * slice(t.acc, 'g', 1);
    const Field s = max(abs(h), "n") / 448;
    return {h / s, s};
  };
  check(test);
}

CONFORMANCE(Quantized, HardCases, .variants = 8, .emulated = 8) {
  const auto with = [](Coded coding, std::vector<double> codes, std::vector<double> scales) {
    coding.scale_values = listed(std::move(scales));
    return ArraySpec{.values = listed(std::move(codes)), .coded = std::move(coding)};
  };
  Case test = linear(mnk(3, 5, 32), {}, variant % 2 == 0 ? "" : "family=sm80", "");
  double expected = 0;
  if (variant / 2 == 0) {  // A short last block.
    test.extents['k'] = 192;
    test.operands = {with({"e4m3", {{'k', 128}}, kF32}, {1}, {1}),
                     with({"e4m3", {{'n', 128}, {'k', 128}}, kF32}, {1}, {2, 8})};
    expected = 768;
  } else if (variant / 2 == 1) {  // Unscaled sums would overflow f16.
    test.extents['k'] = 128;
    test.type = kF16;
    test.operands = {{.values = listed({512})}, with({"i4", {{'k', 128}}, kF16}, {0x77}, {0x1p-10})};
    expected = 448;
  } else {  // The ends of e8m0.
    test.operands = {{.values = listed({0x1p100})},
                     with({"e2m1", {{'k', 32}}, kU8}, {0x22}, {variant / 2 == 2 ? 0.0 : 255.0})};
    expected = variant / 2 == 2 ? 0x1p-22 : NAN;
  }
  test.results[0].modes = "mn";
  test.expected = [=](const Terms& t) { return Field(expected).arranged("mn", {3, t.acc.extent('n')}); };
  check(test);
}

CONFORMANCE(Quantized, Random, .variants = 60, .emulated = 12) {
  Random random(variant);
  const std::string spec =
      random.pick({"mk,nk->mn", "mk,nk->mn", "mk,nk->nm", "mk,kn->mn", "bmk,bnk->bmn", "mk,bnk->mbn", "bmk,nk->bmn",
                   "k,nk->n", "mbk,nbk->mn", "me,mk,enk->mn", "mt,tk,nk->mn"});
  const auto extent = [&](std::int64_t most) { return random.chance(0.1) ? 1 : random.integer(2, most); };
  const auto layout = [&] { return random.pick({Layout{}, pitched(), pitched(), Layout{.offset = 1}}); };
  auto [type, coding] = forms().at(random.integer(0, 17));
  coding.block = {{'k', random.pick({16, 32, 64, 128, 128, 256, 80, 5, 9999})}, {'n', random.pick({1, 1, 1, 7, 128})}};
  coding.layout = random.pick({Layout{}, Layout{.order = "kn"}, Layout{.step = 2}});
  Case test = linear({{'m', extent(sized(100, 400))},
                      {'n', 2 * extent(150)},
                      {'k', 2 * extent(300)},
                      {'b', extent(3)},
                      {'e', extent(6)},
                      {'t', extent(30)}},
                     {{.layout = layout()}, {.layout = layout(), .coded = coding}},
                     random.chance(0.3) ? "family=sm80" : "", "");
  if (coding.format == "e4m3" && random.chance(0.5)) test.operands[0] = fp8({{'k', 128}});
  if (spec.starts_with("me")) test.operands.insert(test.operands.begin(), in_segments());
  if (spec.starts_with("mt")) test.operands.insert(test.operands.begin(), in_one_hot());
  test.spec = spec;
  test.type = type;
  test.batch_invariant = random.chance(0.2);
  test.seed = random.bits();
  check(test);
}

}  // namespace
}  // namespace einfuse::conformance
