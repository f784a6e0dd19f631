#include "cuda/tuning/race.hpp"

#include <algorithm>
#include <numeric>
#include <random>

namespace einfuse::cuda {
namespace {

constexpr int kHeatRounds = 3;
constexpr int kMainRounds = 11;
constexpr int kFinalRounds = 15;
/// Runners that take this much longer than the best in the heats go no further.
constexpr double kCutOff = 1.25;
/// A challenger must take at most this share of the first runner's time in the median of the final rounds,
constexpr double kWinningShare = 0.98;
/// and be ahead in so many of them. Equal runners get that far in 2% of races.
constexpr int kWinningRounds = 12;

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace

RaceResult race(std::size_t runners, const std::function<double(std::size_t)>& turn,
                const std::function<void(int, int)>& progress) {
  RaceResult result{.seconds = std::vector<double>(runners)};
  std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): the order need only vary between rounds.
  int done = 0;
  const auto run_rounds = [&](std::vector<std::size_t> field, int rounds) {
    std::vector<std::vector<double>> times(runners);
    for (int round = 0; round < rounds; ++round) {
      std::ranges::shuffle(field, random);
      for (const std::size_t runner : field) times[runner].push_back(turn(runner));
      progress(++done, kHeatRounds + kMainRounds + kFinalRounds);
    }
    for (const std::size_t runner : field) result.seconds[runner] = median_of(times[runner]);
    return times;
  };
  const auto seconds_of = [&](std::size_t runner) { return result.seconds[runner]; };

  // The heats also let the GPU's clock settle.
  std::vector<std::size_t> field(runners);
  std::iota(field.begin(), field.end(), 0);
  run_rounds(field, kHeatRounds);
  const double cut_off = kCutOff * std::ranges::min(result.seconds);
  std::erase_if(field, [&](std::size_t runner) { return runner != 0 && seconds_of(runner) > cut_off; });
  run_rounds(field, kMainRounds);

  // The best of many owes part of its time to luck, so it meets the first runner afresh.
  const std::size_t challenger = std::ranges::min(field, {}, seconds_of);
  if (challenger == 0) {
    run_rounds({0}, kFinalRounds);
    return result;
  }
  const std::vector<std::vector<double>> times = run_rounds({0, challenger}, kFinalRounds);
  std::vector<double> shares(kFinalRounds);
  std::ranges::transform(times[challenger], times[0], shares.begin(), std::divides{});
  const auto rounds_won = std::ranges::count_if(shares, [](double share) { return share < 1; });
  if (median_of(shares) <= kWinningShare && rounds_won >= kWinningRounds) result.winner = challenger;
  return result;
}

}  // namespace einfuse::cuda
