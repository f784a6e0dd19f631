#include "cli/tune.hpp"

#include <cmath>
#include <cstdio>

#include "cli/flags.hpp"
#include "core/text.hpp"

namespace einfuse::cli {
namespace {

void print_progress(std::string_view phase, int done, int total) {
  static_cast<void>(std::fputs(concat("[", done, "/", total, "] ", phase, "\n").c_str(), stderr));
}

double microseconds_of(const Tuning::Candidate& candidate) { return std::round(candidate.seconds * 1e8) / 100; }

}  // namespace

Report tune_command(const TuneFlags& flags) {
  const Device device = device_of(flags.einsum.call);
  const Tuning tuning = tune(described_call(flags.einsum, device), {},
                             {.candidates = flags.candidates, .store = !flags.dry_run, .progress = print_progress});
  std::vector<Report> candidates;
  for (const Tuning::Candidate& candidate : tuning.candidates) {
    Report& row = candidates.emplace_back();
    if (candidate.failure.empty()) row.add("microseconds", microseconds_of(candidate));
    row.add("options", candidate.options.empty() ? "none" : candidate.options);
    if (!candidate.failure.empty()) row.add("failure", candidate.failure);
  }
  const Tuning::Candidate& winner = tuning.candidates[tuning.winner];
  Report report;
  report.add("device", describe(device))
      .add("candidates", candidates)
      .add("untuned_microseconds", microseconds_of(tuning.candidates[0]))
      .add("tuned_microseconds", microseconds_of(winner))
      .add("plan", split(winner.plan, '\n'))
      .add("stored", !tuning.file.empty());
  if (!tuning.file.empty()) report.add("file", tuning.file);
  return report;
}

}  // namespace einfuse::cli
