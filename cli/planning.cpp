// `einfuse explain`, `prepare` and `tune`: calls whose arrays are only described.
#include <cmath>
#include <cstdio>
#include <map>
#include <set>

#include "api/prepared.hpp"
#include "cli/files.hpp"
#include "cli/flags.hpp"
#include "core/text.hpp"
#include "cuda/backend.hpp"
#include "cuda/devices.hpp"
#include "cuda/jit/disk_cache.hpp"
#include "cuda/precompile.hpp"
#include "cuda/tuning/lookup.hpp"
#include "einfuse/error.hpp"

namespace einfuse::cli {
namespace {

using reference::Shape;

constexpr std::int64_t kMostProblems = 1'000'000;

/// Makes calls from arrays without data, in whose extents names may stand for numbers.
class Describer {
 public:
  Describer(const EinsumFlags& flags, Device device) : flags_(with_epilogue_read(flags)), device_(device) {}

  Call call(const std::map<std::string, std::int64_t>& variables = {}) {
    return call_of(flags_, [&](const std::string& argument) { return view(argument, variables); });
  }
  [[nodiscard]] bool has_used(const std::string& variable) const { return used_.contains(variable); }

 private:
  /// "f16:4096x768", "f16:4096x768/1,4096" with strides, or a file.
  ConstView view(const std::string& argument, const std::map<std::string, std::int64_t>& variables) {
    const std::size_t colon = argument.find(':');
    if (colon == std::string::npos || argument.find_first_of("./") < colon) return file_view(argument);
    const auto numbers = [&](std::string_view list, char separator) {
      Shape shape;
      // An unset shell variable leaves a gap, which must not pass for an array of lower rank.
      for (const std::string& item : list_items(list, separator)) {
        const auto variable = variables.find(item);
        if (variable != variables.end()) used_.insert(item);
        shape.push_back(variable != variables.end() ? variable->second
                                                    : parse_count(item, concat("an extent or stride of ", argument)));
      }
      return shape;
    };
    const std::string_view sizes = std::string_view(argument).substr(colon + 1);
    const std::size_t slash = std::min(sizes.find('/'), sizes.size());
    return {.type = parse_type(argument.substr(0, colon)),
            .device = device_,
            .extents = numbers(sizes.substr(0, slash), 'x'),
            .strides = numbers(sizes.substr(std::min(slash + 1, sizes.size())), ',')};
  }

  ConstView file_view(const std::string& argument) {
    if (!files_.contains(argument)) {
      const reference::Array array = load_array(argument);
      files_[argument] = {nullptr, array.type, device_, array.extents, array.strides};
    }
    return files_[argument];
  }

  EinsumFlags flags_;
  Device device_;
  std::map<std::string, ConstView> files_;
  std::set<std::string> used_;
};

/// The numbers of "1..8192", "8..512:8" or a list of such ranges and single numbers.
Shape parse_range(const std::string& text) {
  Shape values;
  for (const std::string& item : list_items(text, ',')) {
    const std::size_t dots = item.find("..");
    const std::size_t colon = item.find(':');
    const std::int64_t first = parse_count(item.substr(0, dots), "the start of a range");
    const std::int64_t last =
        dots == std::string::npos ? first : parse_count(item.substr(0, colon).substr(dots + 2), "the end of a range");
    const std::int64_t step =
        colon == std::string::npos ? 1 : parse_count(item.substr(colon + 1), "the step of a range");
    if (last < first || step == 0 || (last - first) / step >= kMostProblems) {
      throw ValueError(concat("the range ", item, " must hold from 1 to ", kMostProblems, " extents."));
    }
    for (std::int64_t i = 0; i <= (last - first) / step; ++i) values.push_back(first + i * step);
  }
  return values;
}

std::map<std::string, Shape> parse_ranges(const std::vector<std::string>& arguments) {
  std::map<std::string, Shape> ranges;
  std::int64_t problems = 1;
  for (const std::string& argument : arguments) {
    const std::size_t equals = argument.find('=');
    const std::string name = argument.substr(0, equals);
    const Shape values = equals == std::string::npos ? Shape{} : parse_range(argument.substr(equals + 1));
    if (values.empty() || !ranges.emplace(name, values).second) {
      throw ValueError(concat("--range is \"", argument, "\", but must give a new name its extents, as in M=1..8192."));
    }
    problems *= std::ssize(values);
    if (problems > kMostProblems)
      throw ValueError(concat("the ranges make over ", kMostProblems, " problems. Give them steps."));
  }
  return ranges;
}

Program program_of(const Call& call) { return api::program_of(call, api::dense_outputs(call)); }

Device planned_device(const PlanningFlags& flags) {
  return flags.gpu.empty() ? device_of(flags.einsum.call) : Device::cuda();
}

cuda::Gpu planned_gpu(const PlanningFlags& flags, Device device) {
  return flags.gpu.empty() ? cuda::describe_device(device.index) : cuda::named_gpu(flags.gpu);
}

void print_progress(std::string_view phase, int done, int total) {
  static_cast<void>(std::fputs(concat("[", done, "/", total, "] ", phase, "\n").c_str(), stderr));
}

double microseconds_of(const Tuning::Candidate& candidate) { return std::round(candidate.seconds * 1e8) / 100; }

}  // namespace

Report explain_command(const PlanningFlags& flags) {
  const Device device = planned_device(flags);
  const Call call = Describer(flags.einsum, device).call();
  const Report::Lines warnings = api::warnings_of(call);
  warn(warnings);
  Report::Lines results;
  for (const ResultType& result : call.results()) results.push_back(describe(result.type, result.extents));
  const auto report = [&](const std::string& where, const std::string& plan, std::int64_t workspace_bytes) {
    return Report()
        .add("device", where)
        .add("results", results)
        .add("plan", lines_of(plan))
        .add("workspace_bytes", workspace_bytes);
  };
  if (device.kind == Device::Kind::kCpu) {
    const Plan plan(call, api::dense_outputs(call));
    return report(describe(device), plan.explain(), plan.workspace_bytes());
  }
  const cuda::Gpu gpu = planned_gpu(flags, device);
  const cuda::Steps steps =
      cuda::preferred_plan(program_of(call), gpu, api::parse_overrides(flags.einsum.call.options));
  warn(steps.warnings);
  return report(flags.gpu.empty() ? describe(device) : gpu.name, warning_lines(warnings) + cuda::explain(steps),
                steps.buffers.workspace_bytes());
}

Report prepare_command(const PlanningFlags& flags) {
  const Device device = planned_device(flags);
  if (device.kind == Device::Kind::kCpu) {
    throw ValueError(
        concat("only GPUs have kernels to prepare. Name a model with --gpu: ", join(cuda::gpu_models(), ", "), "."));
  }
  const cuda::Gpu gpu = planned_gpu(flags, device);
  const std::map<std::string, Shape> ranges = parse_ranges(flags.ranges);
  std::int64_t problems = 1;
  for (const auto& [name, values] : ranges) problems *= std::ssize(values);

  Describer describer(flags.einsum, device);
  cuda::Precompiler precompiler(gpu);
  const cuda::Overrides overrides = api::parse_overrides(flags.einsum.call.options);
  for (std::int64_t problem = 0; problem < problems; ++problem) {
    std::map<std::string, std::int64_t> variables;
    std::int64_t rest = problem;
    for (const auto& [name, values] : ranges) {
      variables[name] = values[rest % std::ssize(values)];
      rest /= std::ssize(values);
    }
    const Call call = describer.call(variables);
    for (const auto& [name, values] : ranges) {
      if (!describer.has_used(name)) throw ValueError(concat("no array has the extent ", name, " that --range gives."));
    }
    if (problem == 0) warn(api::warnings_of(call));
    precompiler.add(program_of(call), overrides);
  }
  warn({precompiler.warnings().begin(), precompiler.warnings().end()});
  const int compiled = precompiler.compile(
      [](int done, int total, const cuda::KernelSource& kernel) { print_progress(kernel.name, done, total); });
  return Report()
      .add("device", gpu.name)
      .add("problems", problems)
      .add("kernels", precompiler.kernel_count())
      .add("compiled", compiled)
      .add("directory", cuda::DiskCache::from_environment().directory());
}

Report tune_command(const TuneFlags& flags) {
  const Device device = device_of(flags.einsum.call);
  const Call call = Describer(flags.einsum, device).call();
  warn(api::warnings_of(call));
  const Tuning tuning =
      tune(call, {}, {.candidates = flags.candidates, .store = !flags.dry_run, .progress = print_progress});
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
      .add("plan", lines_of(winner.plan))
      .add("stored", !tuning.file.empty());
  if (!tuning.file.empty()) report.add("file", tuning.file);
  return report;
}

}  // namespace einfuse::cli
