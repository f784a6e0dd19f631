// Decides from noisy timings whether any runner is faster than the first.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

namespace einfuse::cuda {

/// Each runner's time in each round. They take their turns in a new order every round.
std::vector<std::vector<double>> run_rounds(std::size_t runners, int rounds,
                                            const std::function<double(std::size_t)>& turn,
                                            const std::function<void()>& after_round = {});

struct RaceResult {
  std::vector<double> seconds;  ///< Each runner's median.
  std::size_t winner = 0;       ///< 0 unless another beats it by more than noise.
};

/// The runners take turns in shuffled rounds; `turn` times one of them. `progress` is called after each round.
RaceResult race(std::size_t runners, const std::function<double(std::size_t runner)>& turn,
                const std::function<void(int done, int total)>& progress);

}  // namespace einfuse::cuda
