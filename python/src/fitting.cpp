#include "fitting.hpp"

#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "api/prepared.hpp"
#include "cuda/devices.hpp"
#include "cuda/jit/system.hpp"
#include "cuda/plan/cost/model.hpp"
#include "cuda/plan/search/planner.hpp"
#include "interpreter.hpp"

namespace einfuse::python {
namespace {

namespace nb = nanobind;
using cuda::Gpu;

cuda::Steps plan_of(const Gpu& gpu, const api::Job& job, std::string_view options) {
  return cuda::plan(api::program_of(job.call, job.outputs), gpu, cuda::Options::parse(options));
}

std::vector<std::pair<std::string, double>> candidates_of(const Gpu& gpu, const api::Job& job, std::string_view options,
                                                          bool wide, double slack) {
  std::vector<std::pair<std::string, double>> listed;
  for (const cuda::Candidate& candidate :
       cuda::survey(api::program_of(job.call, job.outputs), gpu, cuda::Options::parse(options),
                    wide ? cuda::Breadth::kWide : cuda::Breadth::kMenu, slack)) {
    listed.emplace_back(candidate.options.text(), candidate.seconds);
  }
  return listed;
}

double seconds_of(const Gpu& gpu, const api::Job& job) { return plan_of(gpu, job, "").estimated_seconds; }

std::vector<std::string> kernels_of(const Gpu& gpu, const api::Job& job, std::string_view options) {
  std::vector<std::string> digests;
  for (const cuda::Step& step : plan_of(gpu, job, options).steps) digests.push_back(cuda::checksum(step.source));
  return digests;
}

class Ledger {
 public:
  void add(const Gpu& gpu, const api::Job& job, std::string_view options) {
    plans_.emplace_back(gpu, plan_of(gpu, job, options).work);
  }

  [[nodiscard]] std::vector<double> estimates(
      const std::array<double, sizeof(cuda::Rates) / sizeof(double)>& values) const {
    const auto rates = std::bit_cast<cuda::Rates>(values);
    std::vector<double> seconds;
    seconds.reserve(plans_.size());
    for (const auto& [gpu, work] : plans_) seconds.push_back(cuda::Model(gpu, rates).seconds(work));
    return seconds;
  }

 private:
  std::vector<std::pair<Gpu, std::vector<cuda::Work>>> plans_;
};

}  // namespace

void define_fitting(nb::module_& module) {
  const nb::call_guard<Unlocked> unlocked;
  nb::class_<Gpu>(module, "Card")
      .def(nb::init())
      .def_static("of_device", cuda::describe_device, unlocked)
      .def_static("of_model", cuda::named_gpu)
      .def_rw("name", &Gpu::name)
      .def_rw("capability", &Gpu::capability)
      .def_rw("multiprocessors", &Gpu::multiprocessors)
      .def_rw("shared_bytes_per_block", &Gpu::shared_bytes_per_block)
      .def_rw("l2_bytes", &Gpu::l2_bytes)
      .def_rw("memory_bytes_per_second", &Gpu::memory_bytes_per_second)
      .def_rw("clock_hertz", &Gpu::clock_hertz)
      .def_rw("resident_clusters", &Gpu::resident_clusters)
      .def("candidates", candidates_of, unlocked)
      .def("seconds", seconds_of, unlocked)
      .def("kernels", kernels_of, unlocked);
  nb::class_<Ledger>(module, "Ledger")
      .def(nb::init())
      .def("add", &Ledger::add)
      .def("estimates", &Ledger::estimates, unlocked);
  module.def("time_plans", api::time_plans, unlocked);
}

}  // namespace einfuse::python
