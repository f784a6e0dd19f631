#include "einfuse/tune.hpp"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "api/analysis.hpp"
#include "api/prepared.hpp"
#include "core/text.hpp"
#include "cuda/backend.hpp"
#include "cuda/devices.hpp"
#include "cuda/jit/jit.hpp"
#include "cuda/jit/parallel.hpp"
#include "cuda/tuning/contenders.hpp"
#include "cuda/tuning/lookup.hpp"
#include "cuda/tuning/race.hpp"
#include "cuda/tuning/test_bed.hpp"

namespace einfuse {
namespace {

void require_tunable(const api::Description& call, const TuneOptions& options) {
  if (options.candidates < 1) {
    throw ValueError(concat("tune: candidates is ", options.candidates, " but must be at least 1."));
  }
  if (call.device.kind == Device::Kind::kCpu) {
    throw ValueError("tune: the call is on the CPU, which has no plans to choose from. Give it arrays on a GPU.");
  }
  if (call.settings.batch_invariant) {
    throw ValueError("tune: calls with batch_invariant ignore tuning, which would change their bits. Leave it out.");
  }
  if (!cuda::Options::parse(call.settings.options).empty()) {
    throw ValueError("tune: calls with planner options of their own ignore tuning. Leave the options out.");
  }
}

/// Such as "linear bf16:16x4096 bf16:4096x4096, 14.1 us against 15.3".
std::string note_of(const api::Description& call, const Tuning& tuning) {
  std::string note = call.is_named_call ? call.name : call.stages.at(0).spec;
  for (const Input& argument : call.arguments) {
    if (const ConstView* array = argument.value.array())
      note += concat(" ", array->type, ":", join(array->extents, "x"));
  }
  const auto microseconds = [&](std::size_t index) { return std::round(tuning.candidates[index].seconds * 1e8) / 100; };
  return concat(note, ", ", microseconds(tuning.winner), " us against ", microseconds(0));
}

cuda::TestBed test_bed_for(const Call& call, const std::vector<View>& outputs, std::int64_t workspace_bytes) {
  std::vector<ConstView> inputs;
  for (const Input& argument : call.description().arguments) {
    if (const ConstView* array = argument.value.array()) inputs.push_back(*array);
  }
  return {call.description().device.index, inputs, api::normalized_outputs(outputs),
          api::program_scalars(api::raw_arguments(call, outputs).scalars), workspace_bytes};
}

class Tuner {
 public:
  Tuner(const Call& call, const std::vector<cuda::Contender>& candidates, const TuneOptions& options)
      : call_(call),
        device_(call.description().device.index),
        candidates_(candidates),
        options_(options),
        executables_(candidates.size()) {
    for (const cuda::Contender& candidate : candidates) {
      tuning_.candidates.push_back({candidate.options.text(), cuda::explain(candidate.steps)});
    }
  }

  Tuning run(const std::vector<View>& outputs) {
    compile();
    time(outputs);
    return std::move(tuning_);
  }

 private:
  void report(std::string_view phase, int done, int total) const {
    if (options_.progress) options_.progress(phase, done, total);
  }

  void load(std::size_t index, std::int64_t spare_bytes) {
    const cuda::Steps& steps = candidates_[index].steps;
    std::string& failure = tuning_.candidates[index].failure;
    if (index > 0 && steps.buffers.workspace_bytes() > spare_bytes) {
      failure = concat("its workspace of ", steps.buffers.workspace_bytes(), " bytes is over half the free memory");
      return;
    }
    try {
      executables_[index] = cuda::load(steps, device_);
    } catch (const DeviceError& error) {
      if (index == 0) throw;
      failure = error.what();
    }
  }

  void compile() {
    const std::int64_t spare_bytes = cuda::memory_info(device_).free_bytes / 2;
    const int total = static_cast<int>(candidates_.size());
    std::mutex mutex;
    int done = 0;
    report("compiling", done, total);
    cuda::for_each_in_parallel(candidates_.size(), [&](std::size_t index) {
      load(index, spare_bytes);
      const std::scoped_lock lock(mutex);
      report("compiling", ++done, total);
    });
  }

  void time(const std::vector<View>& outputs) {
    std::vector<std::size_t> runners;
    std::int64_t workspace_bytes = 0;
    for (std::size_t index = 0; index < executables_.size(); ++index) {
      if (!executables_[index]) continue;
      runners.push_back(index);
      workspace_bytes = std::max(workspace_bytes, executables_[index]->workspace_bytes());
    }
    cuda::TestBed bed = test_bed_for(call_, outputs, workspace_bytes);
    for (const std::size_t index : runners) bed.enter(*executables_[index]);
    const cuda::RaceResult result = cuda::race(
        runners.size(), [&](std::size_t runner) { return bed.turn(runner); },
        [&](int done, int total) { report("timing", done, total); });
    for (std::size_t runner = 0; runner < runners.size(); ++runner) {
      tuning_.candidates[runners[runner]].seconds = result.seconds[runner];
    }
    tuning_.winner = runners[result.winner];
  }

  const Call& call_;
  int device_;
  const std::vector<cuda::Contender>& candidates_;
  const TuneOptions& options_;
  std::vector<std::unique_ptr<Executable>> executables_;  ///< Null where a candidate has failed.
  Tuning tuning_;
};

}  // namespace

std::vector<std::vector<double>> api::time_plans(const Job& job, const std::vector<std::string>& options, int rounds,
                                                 double turn_seconds) {
  const int device = job.call.description().device.index;
  const cuda::Gpu gpu = cuda::describe_device(device);
  const Program program = program_of(job.call, job.outputs);
  std::vector<std::unique_ptr<Executable>> executables(options.size());
  cuda::for_each_in_parallel(options.size(), [&](std::size_t index) {
    executables[index] = cuda::load(cuda::plan(program, gpu, cuda::Options::parse(options[index])), device);
  });
  std::int64_t workspace_bytes = 0;
  for (const auto& executable : executables) workspace_bytes = std::max(workspace_bytes, executable->workspace_bytes());
  cuda::synchronize(device, job.call.description().stream);
  cuda::TestBed bed = test_bed_for(job.call, job.outputs, workspace_bytes);
  for (const auto& executable : executables) bed.enter(*executable, turn_seconds);
  return cuda::run_rounds(options.size(), rounds, [&](std::size_t runner) { return bed.turn(runner); });
}

Tuning tune(const Call& call, const std::vector<View>& outputs, const TuneOptions& options) {
  const api::Description& description = call.description();
  require_tunable(description, options);
  const std::vector<View> results = outputs.empty() ? api::dense_outputs(call) : outputs;
  const Program program = api::program_of(call, results);
  if (program.problems.empty()) throw ValueError("tune: every result is empty, so there is nothing to time.");
  const cuda::TuningFile file = cuda::TuningFile::from_environment();
  if (options.store) file.require_updatable();
  if (!cuda::compiling_allowed()) {
    throw DeviceError("tune: compiling is forbidden, but the candidates need kernels. Unset EINFUSE_COMPILE.");
  }
  const cuda::Gpu gpu = cuda::describe_device(description.device.index);
  cuda::require_supported(gpu);
  cuda::synchronize(description.device.index, description.stream);

  const std::vector<cuda::Contender> candidates = cuda::contenders_of(program, gpu, options.candidates);
  Tuning tuning = Tuner(call, candidates, options).run(results);
  if (!options.store) return tuning;
  // When the planner's own choice wins, an earlier winner goes.
  std::optional<cuda::TuningFile::Entry> entry;
  if (tuning.winner != 0) entry = {candidates[tuning.winner].options.text(), note_of(description, tuning)};
  file.update(cuda::tuning_key(program, gpu), entry);
  if (entry) tuning.file = file.path();
  return tuning;
}

}  // namespace einfuse
