// Stacks and sums of products. Their arrays are parts of a dense operand, each given as an argument of its own.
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
      spec, arrays,
      {.epilogue = epilogue, .inputs = views.inputs, .settings = views.settings, .stream = views.stream});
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
         .call = [&](const Views& v) { return einsum_of(concat("[", count, "]gmk,nk->mgn"), unstacked(v.operands, 0), "", v); },
         .explained = variant == 0 ? "3 accumulators" : ""});
}

CONFORMANCE(Stacks, AlongASummedMode) {
  check({.spec = "mgk,gnk->mn",
         .extents = {{'m', 70}, {'g', 3}, {'n', 40}, {'k', 64}},
         .call = [](const Views& v) { return einsum_of("mgk,[3]gnk->mn", unstacked(v.operands, 1), "", v); }});
}

CONFORMANCE(Sums, OfTwoRangesOfOneProduct, .variants = 4, .emulated = 4) {
  const DType type = std::array{kBF16, kF32, kF64, kI8}.at(variant);
  check({.extents = mnk(130, 72, 96),
         .type = type,
         .inputs = {{"c", "mn"}},
         .results = {{.type = computing_type_of(type)}},
         .expected = [](const Terms& t) { return t.acc + t["c"]; },
         .call = [](const Views& v) {
           const auto& [x, w] = std::tie(v.operands[0], v.operands[1]);
           return einsum_of("mk,nk + mr,nr -> mn",
                            {part_of(x, 1, 0, 80), part_of(w, 1, 0, 80), part_of(x, 1, 80, 16), part_of(w, 1, 80, 16)},
                            "acc + c[m,n]", v);
         }});
}

}  // namespace
}  // namespace einfuse::conformance
