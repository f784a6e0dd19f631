// Forced configurations of the Ampere product kernel and of the gather that feeds it.
#include <algorithm>
#include <array>
#include <cmath>

#include "conformance/harness/case.hpp"

namespace einfuse::conformance {
namespace {

constexpr std::array kSpecs{"bmk,bnk->bmn", "bmk,bkn->bmn", "bkm,bnk->bmn", "bkm,bkn->bmn"};

std::string forced(std::string_view options) { return concat("family=sm80,detour=0,pack=none,", options); }

/// Ragged in every mode and within a copy, with several waves, steps that wrap the ring, and fewer steps than stages.
std::vector<Extents> ragged_sizes() {
  return {{{'b', 2}, {'m', sized(261, 2197)}, {'n', sized(139, 2203)}, {'k', sized(75, 203)}},
          {{'b', 1}, {'m', 72}, {'n', 40}, {'k', sized(456, 2120)}},
          {{'b', sized(14, 900)}, {'m', 9}, {'n', 24}, {'k', 21}}};
}

struct Typed {
  DType type;
  const char* options;
  Precision precision = Precision::kHighest;
};

constexpr auto kConfigurations = std::to_array<Typed>({
    {kF16, "schedule=sidebyside,tile=256x128,depth=32"},
    {kBF16, "schedule=cooperative,tile=128x72,depth=64,stages=2"},
    {kF16, "schedule=single,tile=128x128,depth=32,blocks=1"},
    {kBF16, "schedule=single,tile=64x24,depth=16,blocks=3"},
    {kF32, "schedule=sidebyside,tile=128x64,depth=16", Precision::kTf32},
    {kF32, "schedule=single,tile=128x24,depth=32", Precision::kTf32},
    {kF32, "schedule=cooperative,tile=256x32,depth=16"},
    {kF32, "schedule=sidebyside,tile=64x48,depth=8,stages=3"},
    {kF64, "schedule=sidebyside,tile=128x64,depth=16"},
    {kF64, "schedule=single,tile=128x64,depth=8,slice=4"},
    {kF64, "schedule=single,tile=128x24,depth=24"},
});

CONFORMANCE(Ampere, Configurations, .variants = 4 * kConfigurations.size(), .emulated = 2 * kConfigurations.size(),
            .cpu = false) {
  const int row = variant % kConfigurations.size();
  const int round = variant / kConfigurations.size();
  const Typed& typed = kConfigurations.at(row);
  for (const Extents& extents : ragged_sizes()) {
    check({.spec = kSpecs.at((row % 4) ^ std::array{0, 3, 1, 2}.at(round)),
           .extents = extents,
           .type = typed.type,
           .layout = pitched(),
           .epilogue = "acc + bias[n]",
           .inputs = {{"bias", "n"}},
           .expected = [](const Terms& t) { return t.acc + t["bias"]; },
           .precision = typed.precision,
           .options = forced(concat("swap=0,", typed.options)),
           .explained = "product: sm80"});
  }
}

CONFORMANCE(Ampere, EightBitOperands, .variants = 6, .emulated = 6, .cpu = false) {
  const auto [a, b] =
      std::array<std::pair<DType, DType>, 6>{
          {{kI8, kI8}, {kU8, kI8}, {kI8, kU8}, {kE4M3, kE4M3}, {kE5M2, kE4M3}, {kE5M2, kE5M2}}}
          .at(variant);
  const auto values = [](DType type) {
    return type == kU8 ? integers(0, 255) : type == kI8 ? integers(-128, 127) : Values{};
  };
  for (const Extents& extents : ragged_sizes()) {
    check({.spec = kSpecs[0],
           .extents = extents,
           .layout = pitched(),
           .operands = {{.type = a, .values = values(a)}, {.type = b, .values = values(b)}},
           .results = {{.type = variant < 3 ? kI32 : kF32}},
           .options = forced(variant % 2 == 0 ? "swap=0" : "swap=1"),
           .explained = "product: sm80"});
  }
}

struct Strided {
  DType type;
  Layout layout;
  const char* explained;
};

CONFORMANCE(Ampere, GathersAnyStrides, .variants = 8, .emulated = 8, .cpu = false) {
  const Strided strided = std::array<Strided, 8>{
      {
          {kF16, {.pitch_bytes = 8, .offset = 4}, "8-byte copies"},
          {kF16, {.pitch_bytes = 4, .offset = 2}, "4-byte copies"},
          {kF16, {.offset = 1}, "2-byte copies"},
          {kBF16, {.pitch_bytes = 16, .reversed = "bm"}, "16-byte copies"},
          {kF32, {.reversed = "kn"}, "4-byte copies"},
          {kF64, {.step = 3}, "8-byte copies"},
          {kF64, {.repeated = "k"}, "8-byte copies"},
          {kI8, {.offset = 1}, "1-byte copies"},
      }}.at(variant);
  check({.spec = kSpecs.at(variant % 4),
         .extents = {{'b', 3}, {'m', sized(75, 1075)}, {'n', sized(43, 643)}, {'k', 131}},
         .type = strided.type,
         .operands = {{.layout = strided.layout}, {.layout = strided.layout}},
         .options = forced("swap=0"),
         .explained = strided.explained});
}

CONFORMANCE(Ampere, SeveralAccumulators, .variants = 4, .emulated = 4, .cpu = false) {
  check({.spec = variant % 2 == 0 ? "mk,gnk->mgn" : "km,gkn->mgn",
         .extents = {{'m', 136}, {'g', 2}, {'n', 104}, {'k', 72}},
         .type = variant < 2 ? kF16 : kF64,
         .epilogue = "acc[g=0] - 2 * acc[g=1]",
         .expected = [](const Terms& t) { return slice(t.acc, 'g', 0) - 2 * slice(t.acc, 'g', 1); },
         .options = forced(variant % 3 == 0 ? "schedule=sidebyside,tile=64x48" : "schedule=sidebyside,tile=128x32"),
         .explained = "2 accumulators"});
}

// Tiles over several modes, more modes than TMA has dimensions, and operands contiguous along different K modes.
constexpr std::array kContractions{"aebd,ce->dcba", "bged,cafg->fedcba", "dac,bcd->ba", "afbgce,dg->efdcba",
                                   "fbea,cedf->dcba"};

CONFORMANCE(Ampere, TilesOverSeveralModes, .variants = 2 * kContractions.size(), .emulated = 2 * kContractions.size(),
            .cpu = false) {
  check({.spec = kContractions.at(variant / 2),
         .extents = {{'a', 24}, {'b', 5}, {'c', 6}, {'d', 12}, {'e', 8}, {'f', 3}, {'g', 24}},
         .type = variant % 2 == 0 ? kF64 : kF16,
         .epilogue = "acc + bias[b] + index(a)",
         .inputs = {{"bias", "b"}},
         .expected = [](const Terms& t) { return t.acc + t["bias"] + t.index('a'); },
         .options = forced(concat("swap=", variant / 2 % 2)),
         .explained = "product: sm80"});
}

CONFORMANCE(Ampere, ReducesRows, .variants = 4, .emulated = 4, .cpu = false) {
  const bool whole = variant % 2 == 0;
  check({.extents = mnk(sized(300, 30000), whole ? 100 : 333, 40),
         .type = variant < 2 ? kF16 : kF64,
         .values = reals(),
         .epilogue = whole ? "layer_norm(acc, n)" : "logsumexp(acc, n)",
         .expected = [&](const Terms& t) { return whole ? layer_norm(t.acc, "n") : logsumexp(t.acc, "n"); },
         .options = whole ? "family=sm80,reduce=whole,tile=64x128,schedule=sidebyside" : "family=sm80,reduce=parts",
         .explained = whole ? "whole in a block" : "merge parts"});
}

// A wrong widening would change some number, or lose a NaN.
CONFORMANCE(Ampere, MultipliesEveryFp8Number, .variants = 2, .emulated = 2, .cpu = false) {
  const DType type = variant == 0 ? kE4M3 : kE5M2;
  const int fraction_bits = variant == 0 ? 3 : 2;
  const double smallest = variant == 0 ? 0x1p-9 : 0x1p-16;
  std::vector<double> numbers{std::nan("")};
  for (double number = 0; number <= (variant == 0 ? 448 : 57344);) {
    numbers.insert(numbers.end(), {number, -number});
    number += number == 0 ? smallest : std::max(smallest, std::ldexp(1, std::ilogb(number) - fraction_bits));
  }
  // Each row has one number, at one of four places in a register.
  std::vector<double> rows(numbers.size() * 16);
  for (std::size_t row = 0; row < numbers.size(); ++row) rows[16 * row + row / 2 % 16] = numbers[row];
  check({.extents = mnk(std::ssize(numbers), 8, 16),
         .type = type,
         .operands = {{.values = listed(rows)}, {.values = listed({1})}},
         .results = {{.type = kF32}},
         .options = forced("swap=0")});
}

CONFORMANCE(Ampere, SplitsK, .variants = 2, .emulated = 2, .cpu = false) {
  check({.extents = mnk(70, 50, 1000),
         .type = variant == 0 ? kF16 : kF64,
         .epilogue = "relu(acc)",
         .expected = [](const Terms& t) { return relu(t.acc); },
         .options = "family=sm80,split=3",
         .explained = "K split 3 ways"});
}

}  // namespace
}  // namespace einfuse::conformance
