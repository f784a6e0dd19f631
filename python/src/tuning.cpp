#include "tuning.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "api/description.hpp"
#include "api/prepared.hpp"
#include "cuda/devices.hpp"
#include "cuda/jit/system.hpp"
#include "cuda/tuning/contenders.hpp"
#include "cuda/tuning/file.hpp"
#include "einfuse/tune.hpp"
#include "interpreter.hpp"

namespace einfuse::python {

nb::tuple tuning_of(const api::Job& job, int candidates, bool store, nb::handle progress) {
  Tuning tuning;
  {
    const Unlocked unlocked;
    tuning = tune(job.call, job.outputs, {.candidates = candidates, .store = store, .progress = reporter(progress)});
  }
  nb::list timed;
  for (const Tuning::Candidate& candidate : tuning.candidates) {
    timed.append(nb::make_tuple(candidate.options, candidate.plan, candidate.seconds, candidate.failure));
  }
  return nb::make_tuple(timed, tuning.winner, nb::bytes(tuning.file.data(), tuning.file.size()));
}

nb::list candidates_of(const api::Job& job, int count) {
  const Call& call = job.call;
  std::vector<cuda::Contender> candidates;
  {
    const Unlocked unlocked;
    const cuda::Gpu gpu = cuda::describe_device(call.description().device.index);
    candidates = cuda::contenders_of(api::program_of(call, api::dense_outputs(call)), gpu, count);
  }
  nb::list listed;
  for (const cuda::Contender& candidate : candidates) {
    nb::list kernels;
    for (const cuda::Step& step : candidate.steps.steps) kernels.append(cuda::checksum(step.source));
    listed.append(nb::make_tuple(candidate.options.text(), kernels));
  }
  return listed;
}

}  // namespace einfuse::python
