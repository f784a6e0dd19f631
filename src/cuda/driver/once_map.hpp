// A thread-safe map whose values are expensive to make and are never dropped.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include "core/fork_guard.hpp"

namespace einfuse::cuda {

template <class Key, class Value>
class OnceMap {
 public:
  /// The key's value, from `make` the first time. Only threads that ask for the same key wait for `make`; if it
  /// throws, the next of them tries again.
  template <class Make>
  Value& get(const Key& key, Make make) {
    const ForkGuard guard;
    Slot& slot = slot_of(key);
    const std::scoped_lock lock(slot.mutex);
    if (slot.value == nullptr) {
      slot.value.reset(new Value(make()));
      slot.made = true;
    }
    return *slot.value;
  }

  /// Null unless the key has its value. Never waits for `make`. The key is anything that compares with keys.
  template <class Comparable>
  Value* find(const Comparable& key) {
    const ForkGuard guard;
    const std::scoped_lock lock(mutex_);
    const auto found = slots_.find(key);
    return found != slots_.end() && found->second.made ? found->second.value.get() : nullptr;
  }

  bool contains(const Key& key) { return find(key) != nullptr; }

 private:
  struct Slot {
    std::mutex mutex;
    std::unique_ptr<Value> value;
    std::atomic<bool> made = false;
  };

  Slot& slot_of(const Key& key) {
    const std::scoped_lock lock(mutex_);
    return slots_[key];
  }

  std::mutex mutex_;
  std::map<Key, Slot, std::less<>> slots_;
};

}  // namespace einfuse::cuda
