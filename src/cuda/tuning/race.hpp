// Decides from noisy timings whether any runner is faster than the first.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

namespace einfuse::cuda {

struct RaceResult {
  std::vector<double> seconds;  ///< Each runner's median.
  std::size_t winner = 0;       ///< 0 unless another beats it by more than noise.
};

/// The runners take turns in shuffled rounds; `turn` times one of them. `progress` is called after each round.
RaceResult race(std::size_t runners, const std::function<double(std::size_t runner)>& turn,
                const std::function<void(int done, int total)>& progress);

}  // namespace einfuse::cuda
