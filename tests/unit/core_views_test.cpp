#include <random>
#include <set>

#include "api_support.hpp"
#include "core/overlap.hpp"
#include "core/types.hpp"
#include "core/views.hpp"

namespace einfuse::test {
namespace {

using enum DType;
using testing::HasSubstr;

TEST(Promotion, GivesTheWiderOrTheFloatingType) {
  const std::vector<std::array<DType, 3>> rows{{kF16, kBF16, kF32},  {kF16, kF32, kF32},  {kI8, kF16, kF16},
                                               {kI32, kBF16, kBF16}, {kI8, kI32, kI32},   {kE4M3, kF16, kF16},
                                               {kU8, kE5M2, kBF16},  {kF64, kC64, kC128}, {kF16, kC64, kC64},
                                               {kC64, kC128, kC128}, {kI32, kC64, kC64}};
  for (const auto& [first, second, expected] : rows) {
    EXPECT_EQ(promote(first, second), expected) << name_of(first) << " with " << name_of(second);
    EXPECT_EQ(promote(second, first), expected) << name_of(second) << " with " << name_of(first);
  }
  EXPECT_EQ(promote(kI8, kU8), kI8);
  EXPECT_EQ(promote(kE5M2, kE4M3), kE5M2);
}

TEST(Views, WritesOutStridesAndZeroesThoseThatCannotMatter) {
  EXPECT_EQ(normalized(shaped({2, 1, 3, 4}), "x").strides, (Extents{12, 0, 4, 1}));
  EXPECT_EQ(normalized({.extents = {1, 3}, .strides = {INT64_MIN, -2}}, "x").strides, (Extents{0, -2}));
  EXPECT_EQ(normalized({.extents = {0, 3}, .strides = {5, INT64_MAX}}, "x").strides, (Extents{0, 0}));
}

TEST(Views, RefusesWhatIsNoArray) {
  const auto message = [](const ConstView& view) { return error_of([&] { normalized(view, "x"); }); };
  EXPECT_THAT(message(shaped({2, -1})), HasSubstr("x has a negative extent"));
  EXPECT_THAT(message(shaped(Extents(65, 1))), HasSubstr("65 dimensions; the limit is 64"));
  EXPECT_THAT(message({.extents = {2, 3}, .strides = {1}}), HasSubstr("2 extents but 1 stride."));
  EXPECT_THAT(message(shaped({1LL << 32, 1LL << 32})), HasSubstr("too large"));
  EXPECT_THAT(message(shaped({0, 1LL << 32, 1LL << 32})), HasSubstr("too large"));
  EXPECT_THAT(message({.extents = {3}, .strides = {INT64_MIN}}), HasSubstr("too large"));
  alignas(4) const std::array<char, 8> bytes{};
  EXPECT_THAT(message({.data = &bytes[2], .extents = {1}}), HasSubstr("not a multiple of 4 bytes"));
}

std::set<std::int64_t> offsets_of(const Extents& extents, const Extents& strides, std::int64_t start) {
  std::set<std::int64_t> offsets{start};
  for (std::size_t i = 0; i < extents.size(); ++i) {
    for (const std::int64_t offset : std::set(offsets)) {
      for (std::int64_t step = 1; step < extents[i]; ++step) offsets.insert(offset + step * strides[i]);
    }
  }
  return offsets;
}

TEST(Overlap, AgreesWithCountingOnSlicesOfOneArray) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  std::vector<float> memory(7 * 6 * 9);
  int disjoint = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::array<ConstView, 2> views;
    std::array<std::set<std::int64_t>, 2> offsets;
    for (std::size_t side = 0; side < 2; ++side) {
      std::int64_t start = 0;
      for (const auto& [extent, stride] : {std::pair{7, 54}, {6, 9}, {9, 1}}) {
        const int first = static_cast<int>(random() % extent);
        const int step = static_cast<int>(1 + random() % 3) * (random() % 2 == 0 ? 1 : -1);
        views[side].extents.push_back(1 + (step > 0 ? extent - 1 - first : first) / std::abs(step));
        views[side].strides.push_back(std::int64_t{step} * stride);
        start += std::int64_t{first} * stride;
      }
      views[side].data = &memory[start];
      offsets[side] = offsets_of(views[side].extents, views[side].strides, start);
      ASSERT_FALSE(Footprint(views[side]).may_overlap_itself());
    }
    const bool shared =
        std::ranges::any_of(offsets[0], [&](std::int64_t offset) { return offsets[1].contains(offset); });
    ASSERT_EQ(Footprint(views[0]).may_overlap(views[0].data, Footprint(views[1]), views[1].data), shared) << trial;
    disjoint += shared ? 0 : 1;
  }
  EXPECT_GT(disjoint, 300);
  EXPECT_LT(disjoint, 2900);
}

TEST(Overlap, SettlesLargeInterleavedArrays) {
  const std::array<float, 4> memory{};
  const Footprint even({.extents = {1 << 20, 1 << 20}, .strides = {1LL << 22, 2}});
  const Footprint fourth({.extents = {1 << 19, 1 << 19}, .strides = {1LL << 23, 4}});
  EXPECT_FALSE(even.may_overlap(memory.data(), fourth, &memory[1]));
  EXPECT_TRUE(even.may_overlap(memory.data(), fourth, &memory[2]));
}

TEST(Overlap, SeesPartsOfElementsAndArraysThatMeetThemselves) {
  const std::array<char, 16> bytes{};
  const Footprint wide({.type = kF64});
  const Footprint narrow({.type = kU8});
  EXPECT_TRUE(wide.may_overlap(bytes.data(), narrow, &bytes[7]));
  EXPECT_FALSE(wide.may_overlap(bytes.data(), narrow, &bytes[8]));
  EXPECT_TRUE(Footprint({.extents = {2, 3}, .strides = {0, 1}}).may_overlap_itself());
  EXPECT_TRUE(Footprint({.extents = {2, 3}, .strides = {-2, 1}}).may_overlap_itself());
}

}  // namespace
}  // namespace einfuse::test
