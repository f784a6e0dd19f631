// Any spec is refused with an Error, or gives the right sums. The operands are made to fit it.
#include <algorithm>
#include <array>
#include <cctype>

#include "trial.hpp"

namespace {

using einfuse::fuzz::kSeedBytes;
using einfuse::fuzz::Trial;
using einfuse::reference::Shape;

std::vector<Shape> shapes_for(std::string_view spec, einfuse::reference::Random& random) {
  const bool is_huge = random.chance(0.1);
  const double share_of_ones = random.pick({0.1, 0.1, 0.5, 0.9});
  const auto draw = [&]() -> std::int64_t {
    if (random.chance(share_of_ones)) return random.chance(0.03) ? 0 : 1;
    return is_huge ? (std::int64_t{1} << random.integer(1, 28)) + random.integer(0, 1) : random.pick({2, 2, 3, 4, 9});
  };
  // The dimensions of the ellipsis take the places below the first letter's code.
  std::array<std::int64_t, 128> extents{};
  std::ranges::generate(extents, draw);
  std::vector<Shape> shapes(1);
  for (spec = spec.substr(0, spec.find('-')); !spec.empty(); spec.remove_prefix(1)) {
    const auto add = [&](std::size_t mode) {
      shapes.back().push_back(random.chance(0.05) ? random.pick({1, 1, 1, 2}) : extents.at(mode));
    };
    if (spec.starts_with("...")) {
      for (int left = random.pick({0, 1, 1, 2, 2, 3, 30}); left > 0; --left) add(left);
      spec.remove_prefix(2);
    } else if (spec[0] == ',') {
      shapes.emplace_back();
    } else if (std::isalpha(static_cast<unsigned char>(spec[0])) != 0) {
      add(spec[0]);
    }
  }
  return shapes;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size < kSeedBytes) return 0;
  Trial trial(data, size);
  std::vector<einfuse::ConstView> operands;
  for (const Shape& shape : shapes_for(trial.text(), trial.random())) {
    operands.push_back(trial.array(trial.operand_type(), shape));
  }
  trial.check(std::string(trial.text()), operands, {.settings = {.batch_invariant = trial.random().chance(0.2)}});
  return 0;
}
