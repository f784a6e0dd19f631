// Plans with the options that tuning has stored.
#pragma once

#include "cuda/plan/search/planner.hpp"
#include "cuda/tuning/key.hpp"

namespace einfuse::cuda {

/// The tuning file as it is now. Each look at it takes a system call, so the plans of one pass share one.
struct Tunings {
  TuningFile file = TuningFile::from_environment();
  std::shared_ptr<const TuningFile::Contents> contents = file.current();
};

/// The plan of the program's entry in the tuning file. It is the planner's own if there are options, if the program
/// is batch invariant, or if there is no entry that can be used. Faults of the file fail no call: they are warnings.
Steps preferred_plan(Program program, const Gpu& gpu, const Options& options, const Tunings& tunings = {});

}  // namespace einfuse::cuda
