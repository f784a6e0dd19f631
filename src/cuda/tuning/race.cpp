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

std::vector<std::vector<double>> run_rounds(std::size_t runners, int rounds,
                                            const std::function<double(std::size_t)>& turn,
                                            const std::function<void()>& after_round) {
  std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): the order need only vary between rounds.
  std::vector<std::size_t> order(runners);
  std::iota(order.begin(), order.end(), 0);
  std::vector<std::vector<double>> times(runners);
  for (int round = 0; round < rounds; ++round) {
    std::ranges::shuffle(order, random);
    for (const std::size_t runner : order) times[runner].push_back(turn(runner));
    if (after_round) after_round();
  }
  return times;
}

RaceResult race(std::size_t runners, const std::function<double(std::size_t)>& turn,
                const std::function<void(int, int)>& progress) {
  RaceResult result{.seconds = std::vector<double>(runners)};
  int done = 0;
  const auto run = [&](const std::vector<std::size_t>& field, int rounds) {
    auto times = run_rounds(
        field.size(), rounds, [&](std::size_t place) { return turn(field[place]); },
        [&] { progress(++done, kHeatRounds + kMainRounds + kFinalRounds); });
    for (std::size_t place = 0; place < field.size(); ++place) result.seconds[field[place]] = median_of(times[place]);
    return times;
  };
  const auto seconds_of = [&](std::size_t runner) { return result.seconds[runner]; };

  // The heats also let the GPU's clock settle.
  std::vector<std::size_t> field(runners);
  std::iota(field.begin(), field.end(), 0);
  run(field, kHeatRounds);
  const double cut_off = kCutOff * std::ranges::min(result.seconds);
  std::erase_if(field, [&](std::size_t runner) { return runner != 0 && seconds_of(runner) > cut_off; });
  run(field, kMainRounds);

  // The best of many owes part of its time to luck, so it meets the first runner afresh.
  const std::size_t challenger = std::ranges::min(field, {}, seconds_of);
  if (challenger == 0) {
    run({0}, kFinalRounds);
    return result;
  }
  const std::vector<std::vector<double>> times = run({0, challenger}, kFinalRounds);
  std::vector<double> shares(kFinalRounds);
  std::ranges::transform(times[1], times[0], shares.begin(), std::divides{});
  const auto rounds_won = std::ranges::count_if(shares, [](double share) { return share < 1; });
  if (median_of(shares) <= kWinningShare && rounds_won >= kWinningRounds) result.winner = challenger;
  return result;
}

}  // namespace einfuse::cuda
