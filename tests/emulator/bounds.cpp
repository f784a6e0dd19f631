#include "bounds.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "cuda/backend.hpp"
#include "problem/addends.hpp"

namespace einfuse::emulator {
namespace {

constexpr std::size_t kLargestDirtiedBytes = 64 << 20;

struct Allocations {
  std::mutex mutex;
  std::map<void*, std::size_t> sizes;
  std::size_t total = 0;
};

Allocations& allocations() {
  static auto& all = *new Allocations;
  return all;
}

thread_local std::shared_ptr<const GlobalMemory> bounds_of_run;

/// A view whose address counts from the start of a buffer.
struct BufferView {
  int buffer = 0;
  View view;
};

BufferView view_of(const Problem& problem, const Tensor& tensor, bool writable) {
  const i64 size = size_of(tensor.type);
  View view{static_cast<GlobalAddress>(tensor.offset * size), size, {}, writable};
  for (int mode = 0; mode < problem.rank(); ++mode) {
    view.dimensions.push_back({problem.extents[mode], tensor.strides[mode] * size});
  }
  return {tensor.buffer, view};
}

void add_views_of(const Sorting& sorting, std::vector<BufferView>& views) {
  const auto add = [&](Tensor tensor, i64 length, i64 step, bool writable) {
    tensor.strides = {step};
    views.push_back(view_of({.extents = {length}}, tensor, writable));
  };
  add(sorting.keys, sorting.length, sorting.step, false);
  add(sorting.order, sorting.length, 1, true);
  add(sorting.ends, sorting.count, 1, true);
  for (const std::optional<Tensor>& result : {sorting.places, sorting.quotients}) {
    if (result) add(*result, sorting.length, 1, true);
  }
}

BufferView view_of(const Problem& problem, Tensor operand, const std::optional<Lookup>& lookup) {
  if (lookup) operand.strides = lookup->strides;
  BufferView found = view_of(problem, operand, false);
  if (lookup) found.view.dimensions.push_back({lookup->count, lookup->step * size_of(operand.type)});
  return found;
}

void add_views_of(Problem problem, const Tensor& codes, const Coding& coding, std::vector<BufferView>& views) {
  const std::vector<std::int64_t> extents = problem.extents;
  for (int mode = 0; mode < problem.rank(); ++mode) problem.extents[mode] = coding.elements_along(mode, extents[mode]);
  views.push_back(view_of(problem, codes, false));
  for (int mode = 0; mode < problem.rank(); ++mode)
    problem.extents[mode] = coding.block_at(mode, extents[mode] - 1) + 1;
  for (const Tensor& table : coding.tables) views.push_back(view_of(problem, table, false));
}

std::vector<BufferView> views_of(const Program& program, const Buffers& buffers) {
  std::vector<BufferView> views;
  for (const Problem& problem : program.problems) {
    for (const Tensor& input : problem.inputs) views.push_back(view_of(problem, input, false));
    for (const Tensor& output : problem.outputs) views.push_back(view_of(problem, output, true));
    if (problem.sorting) add_views_of(*problem.sorting, views);
    if (!problem.product) continue;
    const auto& lookups = problem.product->lookups;
    if (problem.product->groups) views.push_back(view_of(problem, problem.product->groups->ends, false));
    for (const std::optional<Lookup>& lookup : lookups) {
      if (lookup) views.push_back(view_of(problem, lookup->index, false));
    }
    for (const Problem& summand : summands_of(problem)) {
      for (const Accumulator& accumulator : summand.product->accumulators) {
        for (const int side : {0, 1}) {
          const Plane& plane = side == 0 ? accumulator.a : accumulator.b;
          const Tensor operand = plane.of(side == 0 ? summand.product->a : summand.product->b);
          if (const std::optional<Coding>& coding = summand.product->codings.at(side)) {
            add_views_of(summand, operand, plane.of(*coding), views);
          } else {
            views.push_back(view_of(summand, operand, lookups.at(side)));
          }
        }
      }
    }
  }
  std::erase_if(views, [&](const BufferView& view) { return buffers[view.buffer].argument < 0; });
  for (int buffer = 0; buffer < buffers.size(); ++buffer) {
    if (buffers[buffer].argument < 0) views.push_back({buffer, {0, buffers[buffer].bytes, {}, true}});
  }
  return views;
}

class Confined final : public Executable {
 public:
  Confined(const Program& program, cuda::Steps steps, int device)
      : buffers_(steps.buffers), views_(views_of(program, buffers_)), steps_(cuda::load(std::move(steps), device)) {}

  [[nodiscard]] std::int64_t workspace_bytes() const override { return steps_->workspace_bytes(); }
  [[nodiscard]] std::string explain() const override { return steps_->explain(); }

  void run(const Arguments& arguments) const override {
    std::vector<View> views;
    for (const auto& [buffer, view] : views_) {
      views.emplace_back(view).address += global_address(arguments.address_of(buffers_[buffer]));
    }
    bounds_of_run = std::make_shared<GlobalMemory>(views);
    const std::shared_ptr<void> at_exit(nullptr, [](void* /*unused*/) { bounds_of_run.reset(); });
    steps_->run(arguments);
  }

 private:
  Buffers buffers_;
  std::vector<BufferView> views_;
  std::unique_ptr<Executable> steps_;
};

}  // namespace

void* allocate(std::size_t bytes) {
  Allocations& all = allocations();
  const std::scoped_lock lock(all.mutex);
  void* pointer = nullptr;
  if (bytes > kMemoryBytes - all.total || posix_memalign(&pointer, 256, bytes) != 0) return nullptr;
  if (bytes <= kLargestDirtiedBytes) std::memset(pointer, 0xFF, bytes);
  all.sizes[pointer] = bytes;
  all.total += bytes;
  return pointer;
}

bool release(void* pointer) {
  Allocations& all = allocations();
  const std::scoped_lock lock(all.mutex);
  const auto entry = all.sizes.extract(pointer);
  if (entry.empty()) return false;
  all.total -= entry.mapped();
  std::free(pointer);
  return true;
}

std::size_t allocated_bytes() {
  const std::scoped_lock lock(allocations().mutex);
  return allocations().total;
}

std::unique_ptr<Executable> load_confined(const Program& program, cuda::Steps steps, int device) {
  return std::make_unique<Confined>(program, std::move(steps), device);
}

std::shared_ptr<const GlobalMemory> current_bounds() {
  if (bounds_of_run) return bounds_of_run;
  const std::scoped_lock lock(allocations().mutex);
  std::vector<View> views;
  for (const auto& [pointer, bytes] : allocations().sizes) {
    views.push_back({global_address(pointer), static_cast<i64>(bytes), {}, true});
  }
  return std::make_shared<GlobalMemory>(views);
}

}  // namespace einfuse::emulator
