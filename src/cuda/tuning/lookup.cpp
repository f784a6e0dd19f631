#include "cuda/tuning/lookup.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cuda {

Steps preferred_plan(Program program, const Gpu& gpu, const Options& options, const Tunings& tunings) {
  if (!options.empty() || std::ranges::any_of(program.problems, &Problem::batch_invariant)) {
    return plan(std::move(program), gpu, options);
  }
  const auto& [file, contents] = tunings;
  const TuningFile::Entries& entries = contents->entries;
  std::vector<std::string> faults = contents->faults;
  const auto found = entries.empty() ? entries.end() : entries.find(tuning_key(program, gpu));
  Steps steps;
  if (found != entries.end()) {
    const std::string& winner = found->second.options;
    try {
      steps = plan(program, gpu, Options::parse(winner));
      steps.tuning = concat(winner, ", from ", file.path());
    } catch (const Error& error) {
      faults.push_back(concat("this call's entry in the tuning file \"", file.path(), "\", ", winner,
                              ", gives no plan and is ignored. Tune the call again. The cause: ", error.what()));
    }
  }
  if (steps.tuning.empty()) steps = plan(std::move(program), gpu, {});
  steps.warnings = std::move(faults);
  return steps;
}

}  // namespace einfuse::cuda
