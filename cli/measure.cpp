#include "cli/measure.hpp"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "cli/flags.hpp"
#include "core/text.hpp"
#include "cuda/driver/stream.hpp"
#include "einfuse/error.hpp"
#include "reference/compare.hpp"
#include "reference/contraction.hpp"
#include "reference/functions.hpp"

namespace einfuse::cli {
namespace {

using reference::Array;
using reference::Field;
using reference::Shape;

// The reference takes a few seconds and some hundreds of megabytes at these limits.
constexpr double kMostVerifiedMultiplyAdds = 0x1p30;
constexpr std::int64_t kMostFieldElements = std::int64_t{1} << 21;

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

Shape all_coordinates(std::int64_t extent) {
  Shape coordinates(extent);
  std::iota(coordinates.begin(), coordinates.end(), 0);
  return coordinates;
}

/// One from each of `count` equal stretches, with both edges among them.
Shape sampled_coordinates(std::int64_t extent, std::int64_t count, reference::Random& random) {
  Shape coordinates;
  for (std::int64_t i = 0; i < count; ++i)
    coordinates.push_back(random.integer(i * extent / count, (i + 1) * extent / count - 1));
  coordinates.front() = 0;
  coordinates.back() = extent - 1;
  return coordinates;
}

Field with_tolerance(Field expected, double tolerance) {
  for (auto* part : {&expected.real, &expected.imaginary}) {
    for (reference::Interval& element : *part) element = {element.middle(), element.middle()};
  }
  return within(tolerance, 1, expected);
}

}  // namespace

Measurement::Measurement(const MeasureFlags& flags, std::map<char, std::int64_t> extents)
    : flags_(flags),
      extents_(std::move(extents)),
      type_(parse_type(flags.type)),
      settings_(settings_of(flags.call)),
      device_(device_of(flags.call)),
      seeds_(flags.seed) {
  if (flags.tolerance.value_or(0) < 0)
    throw ValueError(concat("--tolerance is ", *flags.tolerance, ", but cannot be negative."));
}

DType Measurement::addend_type() const {
  if (reference::is_integer(type_)) return DType::kI32;
  return reference::is_fp8(type_) ? DType::kBF16 : type_;
}

Array Measurement::allocate(DType type, const std::string& modes, const std::string& order) const {
  const std::string& slowest_first = order.empty() ? modes : order;
  Shape extents;
  for (const char mode : slowest_first) extents.push_back(extents_.at(mode));
  Array array = cli::allocate(type, extents);
  const Shape strides = array.strides;
  for (std::size_t i = 0; i < order.size(); ++i) {
    array.extents[i] = extents_.at(modes[i]);
    array.strides[i] = strides[order.find(modes[i])];
  }
  return array;
}

Operand& Measurement::random(DType type, const std::string& modes, const std::string& order, double scale) {
  Array array = allocate(type, modes, order);
  const bool whole = reference::is_integer(type);
  const double high = whole ? 8 : scale;
  array.randomize(seeds_.bits(), type == DType::kU8 ? 0 : -high, high, whole);
  return arrays_.emplace_back(Operand{modes, {std::move(array), device_}});
}

Field Measurement::field(Operand& operand) const {
  return operand.array.host().field(operand.modes, accuracy_, sample_);
}

Field Measurement::product(const Field& a, Operand& b, const std::string& modes) const {
  const Array& array = b.array.host();
  const auto own = std::ranges::find_if(b.modes, [&](char mode) {
    return modes.find(mode) != std::string::npos && a.modes.find(mode) == std::string::npos && !sample_.contains(mode);
  });
  const std::int64_t elements = reference::count_of(array.extents);
  if (own == b.modes.end() || elements <= kMostFieldElements)
    return contract(a, field(b), modes, summed_as_, settings_.precision);

  // A large B is read in stretches of a mode of its own, whose products are joined with that mode slowest.
  const std::string joined_modes = *own + std::string(modes).erase(modes.find(*own), 1);
  const Shape coordinates = all_coordinates(extents_.at(*own));
  const std::int64_t extent = std::ssize(coordinates);
  const std::int64_t stretch = std::max<std::int64_t>(kMostFieldElements / (elements / extent), 1);
  Field joined;
  for (std::int64_t first = 0; first < extent; first += stretch) {
    reference::Selection selection = sample_;
    selection[*own].assign(coordinates.begin() + first, coordinates.begin() + std::min(first + stretch, extent));
    Field part = contract(a, array.field(b.modes, accuracy_, selection), joined_modes, summed_as_, settings_.precision);
    if (first == 0) {
      joined = std::move(part);
      continue;
    }
    joined.real.insert(joined.real.end(), part.real.begin(), part.real.end());
    joined.imaginary.insert(joined.imaginary.end(), part.imaginary.begin(), part.imaginary.end());
  }
  joined.extents[0] = extent;
  return joined.arranged(modes);
}

void Measurement::choose_sample(const Job& job) {
  std::map<char, std::int64_t> kept = extents_;
  // Halves the longest of these modes that may be sampled, and returns whether there was one.
  const auto thin_out = [&](const std::string& modes) {
    std::int64_t* longest = nullptr;
    for (const char mode : modes) {
      if (job.sampled_modes.find(mode) == std::string::npos || kept[mode] < 4) continue;
      if (longest == nullptr || kept[mode] > *longest) longest = &kept[mode];
    }
    if (longest != nullptr) *longest /= 2;
    return longest != nullptr;
  };
  const auto count = [](const std::string& modes, const std::map<char, std::int64_t>& extents) {
    double product = 1;
    for (const char mode : modes) product *= static_cast<double>(extents.at(mode));
    return product;
  };
  for (const Operand& operand : arrays_) {
    while (count(operand.modes, kept) > kMostFieldElements && thin_out(operand.modes)) {
    }
  }
  const double whole = count(job.sampled_modes, extents_);
  while (job.multiply_adds * count(job.sampled_modes, kept) > kMostVerifiedMultiplyAdds * whole &&
         thin_out(job.sampled_modes)) {
  }
  for (const auto& [mode, extent] : extents_) {
    if (kept[mode] < extent) sample_[mode] = sampled_coordinates(extent, kept[mode], seeds_);
  }
}

std::vector<Field> Measurement::expected(const Job& job, DType operands, DType result) {
  summed_as_ = operands;
  accuracy_ = reference::accuracy_of(operands, result);
  return job.expected();
}

void Measurement::verify(const Job& job, std::vector<Operand*>& results, Report& report) {
  choose_sample(job);
  // The middle of a wide interval is not the true value, so errors are measured against a pass with f64's bounds.
  const std::vector<Field> exact = expected(job, reference::is_integer(type_) ? type_ : DType::kF64, DType::kF64);
  std::vector<Field> allowed = flags_.tolerance ? exact : expected(job, type_, results.front()->array.host().type);
  std::int64_t elements = 0;
  reference::Verdict total;
  Report::Lines examples;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Array& result = results[i]->array.download();
    if (flags_.tolerance) allowed.at(i) = with_tolerance(exact.at(i), *flags_.tolerance);
    const reference::Verdict verdict = compare(result, results[i]->modes, allowed.at(i), sample_);
    const double error = compare(result, results[i]->modes, exact.at(i), sample_).largest_error;
    elements += reference::count_of(result.extents) * (reference::is_complex(result.type) ? 2 : 1);
    total.checked += verdict.checked;
    total.wrong += verdict.wrong;
    total.largest_error = std::max(total.largest_error, error);
    for (const std::string& line : lines_of(verdict.examples)) examples.push_back(concat("result ", i, line));
  }
  report.add("values", elements)
      .add("values_checked", total.checked)
      .add("values_wrong", total.wrong)
      .add("largest_error", total.largest_error);
  if (!examples.empty()) report.add("first_wrong", examples);
  report.passed = total.wrong == 0;
}

Report Measurement::run(const Job& job, Report report) {
  std::optional<cuda::Stream> stream;
  if (device_.kind == Device::Kind::kCuda) stream.emplace(device_.index);
  const Call call = job.call(stream ? stream->handle() : nullptr);

  std::vector<Operand*> results;
  std::vector<View> outputs;
  for (const ResultType& type : call.results()) {
    const std::string& modes = job.result_modes.at(results.size());
    Array array = allocate(type.type, modes, results.empty() ? job.result_order : "");
    array.dirty();
    results.push_back(&arrays_.emplace_back(Operand{modes, {std::move(array), device_}}));
    outputs.push_back(results.back()->array.view());
  }

  std::optional<Plan> plan;
  const double planning_seconds = seconds_of([&] { plan.emplace(call, outputs); });
  reference::Workspace memory(plan->workspace_bytes(), device_);
  void* const workspace = memory.data();
  plan->run(call, outputs, workspace);
  if (stream) stream->synchronize();

  report.add("device", describe(device_))
      .add("plan", lines_of(plan->explain()))
      .add("planning_seconds", planning_seconds);
  if (flags_.iterations > 0) {
    const auto iterate = [&] {
      for (int i = 0; i < flags_.iterations; ++i) plan->run(call, outputs, workspace);
    };
    const double seconds = (stream ? cuda::seconds_on(*stream, iterate) : seconds_of(iterate)) / flags_.iterations;
    const double operations = job.multiply_adds * (reference::is_complex(type_) ? 8 : 2);
    report.add("milliseconds_per_iteration", seconds * 1e3).add("gflop_per_second", operations / seconds * 1e-9);
  }
  if (flags_.verify) verify(job, results, report);
  return report;
}

}  // namespace einfuse::cli
