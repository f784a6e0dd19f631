#include "problem/formats.hpp"

#include <algorithm>
#include <array>

namespace einfuse {
namespace {

constexpr auto kFormats = std::to_array<Format>({
    {"u4", DType::kU8, Op::kDecodeU4, "Integer<4, false>", true},
    {"i4", DType::kU8, Op::kDecodeI4, "Integer<4, true>"},
    {"e2m1", DType::kU8, Op::kDecodeE2m1, "E2m1<false>"},
    {"u8", DType::kU8, std::nullopt, "Integer<8, false>", true},
    {"i8", DType::kI8, std::nullopt, "Integer<8, true>"},
    {"e4m3", DType::kE4M3, std::nullopt, "Fp8<e4m3>"},
    {"e5m2", DType::kE5M2, std::nullopt, "Fp8<e5m2>"},
    {"interleaved u4", DType::kU8, Op::kDecodeU4, "Integer<4, false>", true, true},
    {"interleaved i4", DType::kU8, Op::kDecodeI4, "Integer<4, true>", false, true},
    {"interleaved e2m1", DType::kU8, Op::kDecodeE2m1, "E2m1<false>", false, true},
    // Its scales are e8m0, and at most 2.
    {"interleaved small e2m1", DType::kU8, Op::kDecodeE2m1, "E2m1<false>", false, true, "E2m1<true>"},
});

}  // namespace

std::span<const Format> formats() { return kFormats; }

const Format* find_format(std::string_view name, DType storage) {
  const auto* found = std::ranges::find(kFormats, name.empty() ? name_of(storage) : name, &Format::name);
  return found != kFormats.end() && found->storage == storage ? found : nullptr;
}

}  // namespace einfuse
