// Stacks and sums of products. Their arrays are parts of a dense operand, each given as an argument of its own.
#include <algorithm>
#include <array>

#include "conformance/harness/case.hpp"
#include "core/types.hpp"

namespace einfuse::conformance {
namespace {

ConstView part_of(ConstView whole, int dimension, std::int64_t first, std::int64_t count) {
  whole.data = static_cast<const std::byte*>(whole.data) + first * whole.strides[dimension] * size_of(whole.type);
  whole.extents[dimension] = count;
  return whole;
}

/// The operands, with each position along the first dimension of one of them as an array.
std::vector<ConstView> unstacked(const std::vector<ConstView>& operands, std::size_t stacked) {
  std::vector<ConstView> arrays;
  for (std::size_t operand = 0; operand < operands.size(); ++operand) {
    if (operand != stacked) arrays.push_back(operands[operand]);
    for (std::int64_t i = 0; operand == stacked && i < operands[stacked].extents[0]; ++i) {
      ConstView& member = arrays.emplace_back(part_of(operands[stacked], 0, i, 1));
      member.extents.erase(member.extents.begin());
      member.strides.erase(member.strides.begin());
    }
  }
  return arrays;
}

Call einsum_of(const std::string& spec, const std::vector<ConstView>& arrays, const std::string& epilogue,
               const Views& views) {
  return Call::einsum(
      spec, arrays, {.epilogue = epilogue, .inputs = views.inputs, .settings = views.settings, .stream = views.stream});
}

struct Way {
  DType type;
  const char* options;
  const char* explained;
  Layout weights = pitched();
};

// With g reversed, the second array lies before the first.
CONFORMANCE(Stacks, Gated, .variants = 8, .emulated = 8) {
  const Way way = std::array<Way, 8>{
      {
          {kBF16, "family=sm90,pack=none", "TMA loads"},
          {kF16, "family=sm90,pack=none", "MN-major", pitched("kn")},
          {kF16, "family=sm90,pack=none", "gathers", {.offset = 1, .reversed = "g"}},
          {kF16, "family=sm80,pack=none", "2 accumulators", {.pitch_bytes = 16, .reversed = "g"}},
          {kF64, "family=sm80,pack=none", "2 accumulators"},
          {kF16, "family=sm80,pack=b", "pack B"},
          {kF32, "family=sm90", "limbs"},
          {kF32, "family=map", ""},
      }}.at(variant);
  check({.spec = "mk,gnk->mgn",
         .extents = {{'m', 70}, {'g', 2}, {'n', 75}, {'k', 72}},
         .type = way.type,
         .values = integers(-1, 1),
         .operands = {{.layout = pitched()}, {.layout = way.weights}},
         .expected = [](const Terms& t) { return relu(slice(t.acc, 'g', 0)) * slice(t.acc, 'g', 1); },
         .call =
             [](const Views& v) {
               return einsum_of("mk,[2]gnk->mgn", unstacked(v.operands, 1), "relu(acc[g=0]) * acc[g=1]", v);
             },
         .options = way.options,
         .explained = way.explained});
}

CONFORMANCE(Stacks, OnTheLeftWithNoSlice, .variants = 2, .emulated = 2) {
  const int count = variant == 0 ? 3 : 6;
  check({.spec = "gmk,nk->mgn",
         .extents = {{'m', 40}, {'g', count}, {'n', 72}, {'k', 64}},
         .call =
             [&](const Views& v) {
               return einsum_of(concat("[", count, "]gmk,nk->mgn"), unstacked(v.operands, 0), "", v);
             },
         .explained = variant == 0 ? "3 accumulators" : ""});
}

CONFORMANCE(Stacks, AlongASummedMode) {
  check({.spec = "mgk,gnk->mn", .extents = {{'m', 70}, {'g', 3}, {'n', 40}, {'k', 64}}, .call = [](const Views& v) {
           return einsum_of("mgk,[3]gnk->mn", unstacked(v.operands, 1), "", v);
         }});
}

/// A call that adds up products over ranges of k, and so equals the one product of `spec`. What lies beyond a range
/// belongs to the next one, so reading past a summand's end gives a wrong result.
auto in_ranges(std::string spec, std::vector<std::int64_t> depths, std::string epilogue) {
  return [spec = std::move(spec), depths = std::move(depths), epilogue = std::move(epilogue)](const Views& v) {
    const std::string product = spec.substr(0, spec.find('-'));
    const std::array along{product.find('k'), product.rfind('k') - product.find(',') - 1};
    std::string sum;
    std::vector<ConstView> arrays;
    std::int64_t first = 0;
    for (std::size_t range = 0; range < depths.size(); first += depths[range++]) {
      std::string renamed = product;
      std::ranges::replace(renamed, 'k', static_cast<char>('A' + range));
      sum += concat(range > 0 ? " + " : "", renamed);
      for (const int side : {0, 1})
        arrays.push_back(part_of(v.operands[side], static_cast<int>(along.at(side)), first, depths[range]));
    }
    return einsum_of(sum + spec.substr(product.size()), arrays, epilogue, v);
  };
}

CONFORMANCE(Sums, OfEachType, .variants = 6, .emulated = 6) {
  const DType type = std::array{kBF16, kF32, kF64, kI8, kE4M3, kC64}.at(variant);
  check({.extents = mnk(130, 72, 96),
         .type = type,
         .inputs = {{"c", "mn"}},
         .results = {{.type = computing_type_of(type)}},
         .expected = [](const Terms& t) { return t.acc + t["c"]; },
         .call = in_ranges("mk,nk->mn", {80, 16}, "acc + c[m,n]")});
}

struct Sharing {
  const char* spec;
  const char* options;
  bool one_tile = false;
};

constexpr std::array<Sharing, 10> kShared{{
    {"mk,nk->mn", "elastic=0,schedule=cooperative,tile=128x256,cluster=1x1,swap=0"},
    {"mk,kn->mn", "elastic=0,schedule=pingpong,tile=128x128,cluster=2x1,swap=1"},
    {"km,kn->mn", "elastic=0,schedule=cooperative,tile=256x64,cluster=1x2,depth=32"},
    {"mk,nk->mn", "schedule=cooperative,tile=128x208,cluster=2x1,swap=0"},
    {"km,kn->mn", "schedule=pingpong,tile=128x144,cluster=1x2,swap=0"},
    {"mk,nk->mn", "schedule=cooperative,tile=128x208,cluster=1x1,swap=0,stream=tail", true},
    {"mk,nk->mn", "schedule=sidebyside,tile=64x64,cluster=1x1x3", true},
    {"mk,nk->mn", "split=3"},
    {"bmk,bnk->bmn", "pack=none"},
    {"bmk,nk->bmn", "pack=none"},
}};

CONFORMANCE(Sums, ShareAnAccumulator, .variants = kShared.size(), .emulated = kShared.size()) {
  const Sharing& way = kShared.at(variant);
  Extents extents = way.one_tile ? mnk(56, 48, 1061) : mnk(sized(136, 1096), sized(216, 1032), 1061);
  if (*way.spec == 'b') extents['b'] = 2;
  check({.spec = way.spec,
         .extents = extents,
         .type = variant % 2 == 0 ? kBF16 : kF16,
         .layout = pitched(),
         .values = integers(-1, 1),
         .inputs = {{"bias", "n"}},
         .expected = [](const Terms& t) { return relu(t.acc + t["bias"]); },
         .call = in_ranges(way.spec, {16, 840, 128, 77}, "relu(acc + bias[n])"),
         .options = concat("family=sm90,", way.options),
         .explained = "4 products in one sum"});
}

CONFORMANCE(Sums, WithSlices, .variants = 2, .emulated = 2) {
  check({.spec = "mk,gnk->mgn",
         .extents = {{'m', 70}, {'g', 2}, {'n', 88}, {'k', 88}},
         .values = integers(-1, 1),
         .expected = [](const Terms& t) { return relu(slice(t.acc, 'g', 0)) * slice(t.acc, 'g', 1); },
         .call = in_ranges("mk,gnk->mgn", {72, 16}, "relu(acc[g=0]) * acc[g=1]"),
         .options = variant == 0 ? "family=sm90" : "family=sm80",
         .explained = variant == 0 ? "2 accumulators, 2 products in one sum" : "2 accumulators"});
}

CONFORMANCE(Sums, WithRowWork, .variants = 4, .emulated = 4) {
  const char* method = std::array{"narrow", "whole", "twice", "detour"}.at(variant);
  check({.extents = mnk(70, 520, 88),
         .type = kBF16,
         .values = reals(),
         .expected = [&](const Terms& t) { return rms_norm(variant == 0 ? narrowed(kBF16, t.acc, 'n') : t.acc, "n"); },
         .call = in_ranges("mk,nk->mn", {72, 16}, "rms_norm(acc, n)"),
         .options = concat("family=sm90,reduce=", method),
         .explained = "2 products in one sum"});
}

// A range that starts at an odd element, a depth of 1, more products than one kernel takes, and slabs.
CONFORMANCE(Sums, ThatShareLess, .variants = 4, .emulated = 4) {
  const std::array<std::vector<std::int64_t>, 4> depths{
      {{67, 13}, {72, 1, 7}, {8, 8, 8, 8, 8, 8, 8, 8, 8, 8}, {64, 16}}};
  check({.extents = mnk(300, 72, 80),
         .expected = [](const Terms& t) { return t.acc - max(t.acc, "n"); },
         .call = in_ranges("mk,nk->mn", depths.at(variant), "acc - max(acc, n)"),
         .options = variant == 3 ? "reduce=detour,workspace=50000" : ""});
}

}  // namespace
}  // namespace einfuse::conformance
