#include "reference/random.hpp"

#include <array>

#include "reference/functions.hpp"

namespace einfuse::reference {
namespace {

using Words = std::array<std::uint32_t, 2>;

Words philox(Words words, std::uint32_t key, int rounds) {
  if (rounds == 0) return words;
  const std::uint64_t product = std::uint64_t{0xD256D193} * words[0];
  const auto high = static_cast<std::uint32_t>(product >> 32U);
  return philox({high ^ key ^ words[1], static_cast<std::uint32_t>(product)}, key + 0x9E3779B9, rounds - 1);
}

}  // namespace

Field uniform(const Field& like, std::string_view output, std::int64_t seed) {
  std::vector<Interval> numbers;
  for (std::int64_t place = 0; place < count_of(like.extents); ++place) {
    const auto coordinate = [&](char mode) -> std::uint64_t {
      const std::size_t axis = like.modes.find(mode);
      return axis == std::string::npos ? 0 : place / dense_strides(like.extents)[axis] % like.extents[axis];
    };
    std::uint64_t counter = 0;
    for (const char mode : output.substr(0, output.size() - 1))
      counter = (counter + coordinate(mode)) * 6364136223846793005U;
    const std::uint64_t column = coordinate(output.back());
    counter += column / 2 + (static_cast<std::uint64_t>(seed) >> 32U) * 0x9E3779B97F4A7C15U;
    const Words words = philox({static_cast<std::uint32_t>(counter), static_cast<std::uint32_t>(counter >> 32U)},
                               static_cast<std::uint32_t>(seed), 10);
    const double number = (words.at(column % 2) >> 8U) * 0x1p-24;
    numbers.push_back({number, number});
  }
  return like.with(std::move(numbers));
}

Field dropout(const Field& x, std::string_view output, double probability, std::int64_t seed) {
  // The factor is rounded before it is used.
  const Field factor = within(4 * x.accuracy.rounding, 0, 1 / (1 - probability));
  return where(uniform(x, output, seed) < probability, 0, x * factor);
}

}  // namespace einfuse::reference
