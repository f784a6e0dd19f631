// Measures which plan is fastest for a call, and keeps it for later calls. docs/tuning.md describes the file.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "einfuse/plan.hpp"

namespace einfuse {

struct TuneOptions {
  /// The most plans to try, the planner's own choice included.
  int candidates = 24;
  /// If false, the tuning file is neither read nor written.
  bool store = true;
  /// `phase` is "compiling", then "timing". One thread at a time calls it; an exception from it ends the tuning.
  std::function<void(std::string_view phase, int done, int total)> progress{};
};

struct Tuning {
  struct Candidate {
    std::string options;    ///< As Settings::options takes them.
    std::string plan;       ///< One line per step.
    double seconds = 0;     ///< The median time of a run, unless there is a failure.
    std::string failure{};  ///< Why it could not be timed.
  };

  std::vector<Candidate> candidates;  ///< The first is the planner's own choice.
  std::size_t winner = 0;             ///< 0 unless another beats that by more than noise.
  std::string file{};                 ///< The tuning file, if the winner was stored in it.
};

/// Times candidate plans on the call's GPU, and stores the winner for later plans of the same structure and sizes.
/// It waits for the call's stream, only reads the inputs, and writes no output: those count only for their layout and
/// alignment, and none means dense, aligned ones. An input with a null address stands for random values.
Tuning tune(const Call& call, const std::vector<View>& outputs = {}, const TuneOptions& options = {});

}  // namespace einfuse
