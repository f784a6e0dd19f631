#include "cuda/tuning/test_bed.hpp"

#include <algorithm>
#include <random>

#include "core/integers.hpp"
#include "core/views.hpp"
#include "cuda/devices.hpp"

namespace einfuse::cuda {
namespace {

constexpr std::int64_t kAlignment = Buffers::kWorkspaceAlignment;
constexpr std::int64_t kMostSets = 32;
constexpr double kMostRunsInATurn = 256;

/// From an array's lowest byte to its highest.
struct Span {
  std::int64_t before = 0;  ///< The bytes below coordinate zero.
  std::int64_t bytes = 0;
};

Span span_of(const ConstView& view) {
  if (is_empty(view.extents)) return {};
  Span span{.bytes = size_of(view.type)};
  for (std::size_t i = 0; i < view.extents.size(); ++i) {
    const std::int64_t reach = (view.extents[i] - 1) * view.strides[i] * size_of(view.type);
    span.before += std::max<std::int64_t>(-reach, 0);
    span.bytes += std::abs(reach);
  }
  return span;
}

/// Enough that a pass over them is three times L2, if memory allows. Inputs too small to fill it stay there.
std::int64_t count_sets(int device, const std::vector<ConstView>& inputs) {
  std::int64_t bytes = 1;
  for (const ConstView& input : inputs) bytes += span_of(input).bytes;
  const std::int64_t l2_bytes = describe_device(device).l2_bytes;
  if (bytes < l2_bytes / 4 / kMostSets) return 1;
  return std::clamp<std::int64_t>(std::min(ceil_div(3 * l2_bytes, bytes), memory_info(device).free_bytes / 2 / bytes),
                                  1, kMostSets);
}

/// Zeros would draw less power than real data, and so run at a higher clock. Wide integers may be classes, and stay 0.
void fill_randomly(int device, std::byte* to, std::int64_t bytes, DType type) {
  if (type == DType::kBool || type == DType::kI32 || type == DType::kI64) return fill(device, to, 0, bytes);
  const std::size_t part_bytes = size_of(type) / (type == DType::kC64 || type == DType::kC128 ? 2 : 1);
  std::vector<std::uint8_t> pattern(std::min<std::int64_t>(bytes, 1 << 20));
  std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): any values will do.
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    const auto bits = static_cast<std::uint8_t>(random() >> 8);
    // Such a top byte gives a magnitude under 2 in every floating type.
    pattern[i] = (i + 1) % part_bytes == 0 ? (bits & 0x83) | 0x3c : bits;
  }
  copy(device, to, pattern.data(), std::ssize(pattern));
  for (std::int64_t done = std::ssize(pattern); done < bytes; done *= 2) {
    copy(device, to + done, to, std::min(done, bytes - done));
  }
}

void imitate(int device, const ConstView& input, void* address) {
  const Span span = span_of(input);
  if (span.bytes == 0) return;
  std::byte* const first = static_cast<std::byte*>(address) - span.before;
  if (input.data == nullptr) return fill_randomly(device, first, span.bytes, input.type);
  copy(device, first, static_cast<const std::byte*>(input.data) - span.before, span.bytes);
}

}  // namespace

TestBed::TestBed(int device, const std::vector<ConstView>& inputs, const std::vector<ConstView>& outputs,
                 std::vector<Number> scalars, std::int64_t workspace_bytes)
    : workspace_(device, std::max(workspace_bytes, kAlignment)), scalars_(std::move(scalars)), stream_(device) {
  std::vector<void*> results;
  results.reserve(outputs.size());
  for (const ConstView& output : outputs) results.push_back(place(output));
  pointer_sets_.resize(count_sets(device, inputs));
  for (std::vector<void*>& pointers : pointer_sets_) {
    for (const ConstView& input : inputs) {
      const bool is_callers = input.data != nullptr && &pointers == pointer_sets_.data();
      // Back ends write only through the addresses of outputs.
      pointers.push_back(is_callers ? const_cast<void*>(input.data) : place(input));
      if (!is_callers) imitate(device, input, pointers.back());
    }
    pointers.insert(pointers.end(), results.begin(), results.end());
  }
}

/// Room for an array of the view's layout and alignment.
void* TestBed::place(const ConstView& view) {
  const Span span = span_of(view);
  const auto misalignment = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(view.data) % kAlignment);
  const DeviceMemory& memory = memory_.emplace_back(stream_.device(), span.bytes + 2 * kAlignment);
  return static_cast<std::byte*>(memory.data()) + round_up(span.before, kAlignment) + misalignment;
}

TestBed::Series TestBed::series_of(const Executable& executable, std::size_t passes) const {
  const std::size_t runs = passes * pointer_sets_.size();
  const auto enqueue = [&] {
    for (std::size_t run = 0; run < runs; ++run) {
      executable.run({pointer_sets_[run % pointer_sets_.size()], scalars_, workspace_.data(), stream_.handle()});
    }
  };
  return {.graph = CapturedGraph(stream_, enqueue, abi::CaptureMode::kRelaxed), .runs = runs};
}

double TestBed::time(const Series& series) const {
  // An untimed series keeps the GPU busy while the host launches the timed one.
  if (series.is_short) series.graph.launch(stream_);
  return seconds_on(stream_, [&] { series.graph.launch(stream_); });
}

std::size_t TestBed::enter(const Executable& executable, double turn_seconds) {
  const double pass_seconds = time(series_of(executable, 1));
  const double passes =
      std::min(turn_seconds / pass_seconds, kMostRunsInATurn / static_cast<double>(pointer_sets_.size()));
  entries_.push_back(series_of(executable, static_cast<std::size_t>(std::max(passes, 1.0))));
  entries_.back().is_short = pass_seconds < 4 * turn_seconds;
  return entries_.size() - 1;
}

double TestBed::turn(std::size_t entry) const {
  return time(entries_[entry]) / static_cast<double>(entries_[entry].runs);
}

}  // namespace einfuse::cuda
