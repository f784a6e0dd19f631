// The most recently used plans, found by everything that a plan fixes.
#include <list>
#include <mutex>
#include <unordered_map>

#include "api/analysis.hpp"
#include "api/prepared.hpp"
#include "core/fork_guard.hpp"
#include "core/views.hpp"
#include "cuda/tuning/file.hpp"

namespace einfuse::api {
namespace {

/// Bytes that are equal only for equal sequences of parts: each list is preceded by its length.
class Key {
 public:
  template <class Part>
    requires std::is_scalar_v<Part>
  void add(Part part) {
    bytes_.append(reinterpret_cast<const char*>(&part), sizeof(part));
  }

  template <std::ranges::contiguous_range List>
  void add(const List& list) {
    add(list.size());
    if (!list.empty()) bytes_.append(reinterpret_cast<const char*>(list.data()), list.size() * sizeof(list[0]));
  }

  void add(const ConstView& view) {
    add_all(view.type, view.device.kind, view.device.index, alignment_class(view.data), view.extents, view.strides);
  }

  template <class... Parts>
  void add_all(const Parts&... parts) {
    (add(parts), ...);
  }

  std::string take() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

std::string key_of(const Description& call, const std::vector<ConstView>& outputs) {
  const Settings& settings = call.settings;
  Key key;
  key.add_all(call.name, settings.precision, settings.batch_invariant, settings.out_types, settings.options,
              call.stages.size(), call.arguments.size(), cuda::tuning_updates());
  for (const Stage& stage : call.stages) key.add_all(stage.spec, stage.operands, stage.epilogue, stage.inputs);
  for (const Input& argument : call.arguments) {
    key.add_all(argument.name, argument.value.array() != nullptr);
    if (const ConstView* array = argument.value.array()) key.add(*array);
    if (const HostScalar* scalar = argument.value.scalar()) key.add(scalar->kind);
  }
  for (const ConstView& output : outputs) key.add(output);
  return key.take();
}

class PlanCache {
 public:
  std::shared_ptr<const Prepared> find(std::string_view key) {
    const std::scoped_lock lock(mutex_);
    const auto found = places_.find(key);
    if (found == places_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->plan;
  }

  void insert(std::string key, std::shared_ptr<const Prepared> plan) {
    const std::scoped_lock lock(mutex_);
    if (places_.contains(key)) return;
    entries_.push_front({std::move(key), std::move(plan)});
    places_.emplace(entries_.front().key, entries_.begin());
    if (entries_.size() > kCapacity) {
      places_.erase(entries_.back().key);
      entries_.pop_back();
    }
  }

 private:
  static constexpr std::size_t kCapacity = 1024;

  struct Entry {
    std::string key;
    std::shared_ptr<const Prepared> plan;
  };

  std::mutex mutex_;
  std::list<Entry> entries_;  ///< The most recently used first.
  std::unordered_map<std::string_view, std::list<Entry>::iterator> places_;
};

}  // namespace

std::shared_ptr<const Prepared> cached_plan(const Call& call, const std::vector<View>& outputs) {
  const ForkGuard guard;
  // Never destroyed: other threads and other static objects may still make calls while the process exits.
  static PlanCache& cache = *new PlanCache;
  const Description& description = call.description();
  std::string key = in_call(description.name, [&] { return key_of(description, normalized_outputs(outputs)); });
  if (std::shared_ptr<const Prepared> plan = cache.find(key)) return plan;
  // No lock is held here, so a thread that has its plan never waits for one that compiles.
  auto plan = std::make_shared<const Prepared>(call, outputs);
  cache.insert(std::move(key), plan);
  return plan;
}

}  // namespace einfuse::api
